//! Executes the items of one transaction in the workspaces, and can undo them.

use std::collections::BTreeMap;

use bytes::Bytes;
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{
    Conflict, Document, DocumentChange, Empty, Index, IndexId, InferredField, Operation, Outcome,
    PartitionId, RowChange, Stamp, Transaction, TransactionRef, UnreadableRow, Written,
};
use pawl_search::Mapping;

use super::footprint::replayed_key;
use super::{Failure, TransactionContext, Workspace, needed_rows, too_large};
use crate::document::write::STEPS_PER_FIELD;
use crate::document::{
    self, ExecResult, Initiator, OperationContext, PartitionKind, STEPS_PER_OPERATION,
};
use crate::limits::{MAX_TRANSACTION_BYTES, MAX_TRANSACTION_STEPS};
use crate::log::{Log, Overlay};
use crate::storage::{checksum, key};

/// A row as it was before the transaction first changed it.
type OriginalRows = BTreeMap<(PartitionId, Bytes), Option<Bytes>>;

/// A transaction in progress.
pub(super) struct Attempt<'a> {
    transaction: &'a Transaction,
    pub context: TransactionContext<'a>,
    /// The value of `context.steps` when the transaction began.
    first_step: u64,
    original_rows: OriginalRows,
    /// The `next_stamp` and `docs_delta` of each workspace before the transaction's first write.
    original_counts: BTreeMap<PartitionId, (Stamp, i32)>,
    /// For each index that lacks fields: those fields, and its mapping as it would be with them.
    new_fields: BTreeMap<IndexId, (Vec<InferredField>, Mapping)>,
    /// The size of each document that has been written, and their total.
    written: BTreeMap<(PartitionId, Bytes), usize>,
    written_bytes: usize,
    /// The size of the sources that the updates have returned.
    returned_bytes: usize,
    /// Every write of a document, in order, with its shard.
    writes: Vec<(PartitionId, RowChange)>,
}

impl<'a> Attempt<'a> {
    pub fn new(transaction: &'a Transaction, context: TransactionContext<'a>) -> Self {
        Self {
            transaction,
            first_step: *context.steps,
            context,
            original_rows: BTreeMap::new(),
            original_counts: BTreeMap::new(),
            new_fields: BTreeMap::new(),
            written: BTreeMap::new(),
            written_bytes: 0,
            returned_bytes: 0,
            writes: Vec::new(),
        }
    }

    /// Returns the workspace of the item at `position`.
    pub fn workspace(&self, position: usize) -> &Workspace {
        &self.context.workspaces[&self.transaction.items[position].partition]
    }

    /// Returns the index of the item at `position`, with its mapping.
    pub fn index(&self, position: usize) -> (&'a Index, &'a Mapping) {
        (self.context.indices)(self.transaction.items[position].partition.index)
            .expect("the caller has checked that the indices exist")
    }

    /// Executes an operation on the document of the item at `position`.
    ///
    /// If the document has new fields, the operation continues as if the mapping had them. They
    /// are proposed only if the whole transaction succeeds, so a rejected one sets no field's type.
    pub fn execute(&mut self, position: usize, operation: &Operation) -> Result<Outcome, Failure> {
        let fail = |reason| Failure::of_item(position, reason);
        let stores = matches!(operation.action, Some(Action::Index(_) | Action::Update(_)));
        if stores && self.workspace(position).is_disk_full {
            return Err(fail(Reason::DiskFull(Empty {})));
        }

        let mut result = self.execute_once(position, operation)?;
        while !result.missing_fields.is_empty() {
            self.assume_fields(position, result.missing_fields);
            result = self.execute_once(position, operation)?;
        }

        let ExecResult { outcome, changes, docs_delta, .. } = result;
        let partition = self.transaction.items[position].partition;
        let workspace = workspace_mut(&mut self.context, partition);
        workspace.needs_refresh |= operation.refresh();
        let document = changes.iter().find(|it| key::is_document(&it.key)).cloned();
        if document.is_some() {
            let counts = (workspace.next_stamp, workspace.docs_delta);
            self.original_counts.entry(partition).or_insert(counts);
            // Every write has its own stamp, so that a condition on an earlier one cannot match.
            workspace.next_stamp.seq_no = workspace.next_stamp.seq_no.next();
            workspace.docs_delta += docs_delta;
        }
        self.change_rows(position, changes);
        self.check_output_limits(position, document.as_ref().map(|it| it.key.clone()), &outcome)?;
        self.writes.extend(document.map(|write| (partition, write)));

        Failure::if_rejected(position, outcome)
            .map_err(|failure| fail(self.without_undone_stamp(partition, failure.reason)))
    }

    /// Counts what an operation has written and returned. The limits apply after each operation, so
    /// that they also bound the time and memory of a transaction that exceeds them.
    fn check_output_limits(
        &mut self,
        position: usize,
        written: Option<Bytes>,
        outcome: &Outcome,
    ) -> Result<(), Failure> {
        if let Some(key) = written {
            let bytes = self.source_bytes(position, &key)?;
            let address = (self.transaction.items[position].partition, key);
            self.written_bytes += bytes;

            // A write replaces the document's previous one, unless the change feed needs both.
            let previous_bytes = self.written.insert(address, bytes).unwrap_or_default();
            if self.workspace(position).writes.is_none() {
                self.written_bytes -= previous_bytes;
            }
        }
        if let Some(Kind::Written(Written { source: Some(source), .. })) = &outcome.kind {
            self.returned_bytes += source.len();
        }

        if self.written_bytes > MAX_TRANSACTION_BYTES {
            Err(too_large("writes").into())
        } else if self.returned_bytes > MAX_TRANSACTION_BYTES {
            Err(too_large("returns").into())
        } else {
            Ok(())
        }
    }

    fn execute_once(
        &mut self,
        position: usize,
        operation: &Operation,
    ) -> Result<ExecResult, Failure> {
        *self.context.steps += STEPS_PER_OPERATION;
        if *self.context.steps - self.first_step > MAX_TRANSACTION_STEPS {
            return Err(Failure::from(Reason::Malformed(format!(
                "the transaction's scripts and updates exceed the limit of \
                 {MAX_TRANSACTION_STEPS} steps"
            ))));
        }

        // Each item gets its own random numbers.
        let mut inputs = self.context.inputs;
        inputs.seed.iter_mut().zip(position.to_le_bytes()).for_each(|(byte, it)| *byte ^= it);

        let (index, mapping) = self.index(position);
        let workspace = &self.context.workspaces[&self.transaction.items[position].partition];
        let mut context = OperationContext {
            index,
            mapping: self.new_fields.get(&index.id).map_or(mapping, |(_, mapping)| mapping),
            stamp: workspace.next_stamp,
            initiator: Initiator::Client,
            now_ms: inputs.now_ms,
            ttl_start_ms: self.context.ttl_start_ms,
            retention_ms: workspace.retention_ms,
            kind: PartitionKind::Shard,
            max_source_bytes: self.context.max_source_bytes,
            scripts: self.context.scripts,
            inputs,
            steps: self.context.steps,
            counters: self.context.counters,
        };
        let log = Log::default();
        Ok(document::execute(operation, &mut Overlay::new(&log, &workspace.rows), &mut context)?)
    }

    fn assume_fields(&mut self, position: usize, fields: Vec<InferredField>) {
        let (index, mapping) = self.index(position);
        let (all_fields, mapping) = self.new_fields.entry(index.id).or_insert_with(|| {
            *self.context.steps += STEPS_PER_FIELD * mapping.field_count() as u64;
            (Vec::new(), mapping.clone())
        });
        fields.iter().for_each(|field| mapping.add_inferred(field));
        all_fields.extend(fields);
    }

    /// Removes the stamp from a conflict with an earlier item's write. That write will be undone,
    /// and a different one may then get its stamp.
    fn without_undone_stamp(&self, partition: PartitionId, mut reason: Reason) -> Reason {
        if let Reason::Conflict(Conflict { current: Some(current) }) = &mut reason
            && self.original_counts.get(&partition).is_some_and(|it| current.stamp >= it.0)
        {
            current.stamp = Stamp::default();
        }
        reason
    }

    /// Changes rows on the shard of the item at `position`.
    pub fn change_rows(&mut self, position: usize, changes: Vec<RowChange>) {
        let partition = self.transaction.items[position].partition;
        let workspace = workspace_mut(&mut self.context, partition);
        for change in changes {
            let RowChange { key, value } = workspace.replace(change);
            self.original_rows.entry((partition, key)).or_insert(value);
        }
    }

    /// Fails for good if a row is lost, and for now if one is being repaired.
    pub fn check_no_row_is_damaged(&self) -> Result<(), Failure> {
        for (position, item) in self.transaction.items.iter().enumerate() {
            let is_needed = |key| needed_rows(self.transaction, item).any(|row| row.key == key);
            match self.workspace(position).damaged.iter().find(|it| is_needed(&it.key)) {
                Some(UnreadableRow { description, is_lost: true, .. }) => {
                    return Err(Failure::of_item(position, Reason::Damaged(description.clone())));
                }
                Some(_) => return Err(Reason::ShardUnavailable(Empty {}).into()),
                None => {}
            }
        }
        Ok(())
    }

    pub fn check_read_limit(&self) -> Result<(), Failure> {
        let mut sizes = BTreeMap::new();
        let items = self.transaction.items.iter().enumerate();
        for (position, item) in items.filter(|(_, it)| replayed_key(self.transaction, it).is_none())
        {
            let key = key::document(&item.operation.doc_type, &item.operation.id);
            let bytes = self.source_bytes(position, &key)?;
            sizes.insert((item.partition, key), bytes);
        }
        let is_allowed = sizes.values().sum::<usize>() <= MAX_TRANSACTION_BYTES;
        is_allowed.then_some(()).ok_or_else(|| too_large("reads").into())
    }

    /// Returns the current size of a document on the shard of the item at `position`.
    fn source_bytes(&self, position: usize, key: &[u8]) -> Result<usize, Failure> {
        let document = self.workspace(position).get_decoded::<Document>(key)?;
        Ok(document.map_or(0, |it| it.source().len()))
    }

    pub fn lacks_fields(&self) -> bool {
        !self.new_fields.is_empty()
    }

    /// Undoes every change, and returns the fields that each index lacks.
    pub fn into_new_fields(mut self) -> BTreeMap<IndexId, Vec<InferredField>> {
        self.undo(|_| true);
        self.new_fields.into_iter().map(|(index, (fields, _))| (index, fields)).collect()
    }

    pub fn undo_all_but_fences(&mut self) {
        self.undo(|key| !key::is_fence(key));
    }

    fn undo(&mut self, is_undone: impl Fn(&[u8]) -> bool) {
        self.writes.clear();
        for ((partition, key), value) in self.original_rows.extract_if(.., |it, _| is_undone(&it.1))
        {
            workspace_mut(&mut self.context, partition).replace(RowChange { key, value });
        }
        for (partition, counts) in std::mem::take(&mut self.original_counts) {
            let workspace = workspace_mut(&mut self.context, partition);
            (workspace.next_stamp, workspace.docs_delta) = counts;
        }
    }

    /// Makes the remaining changes final, and returns their size.
    pub fn keep_changes(mut self) -> usize {
        let mut bytes = 0;
        for (partition, key) in self.original_rows.into_keys() {
            let workspace = workspace_mut(&mut self.context, partition);
            bytes += key.len() + workspace.rows.get(&key).map_or(0, Bytes::len);
            workspace.changed.insert(key);
        }

        let id = checksum(&self.context.inputs.seed);
        let transaction = Some(TransactionRef { id, writes: self.writes.len() as u32 });
        for (partition, RowChange { key, value }) in self.writes {
            let Workspace { writes, rows, .. } = workspace_mut(&mut self.context, partition);
            if let Some((writes, document)) = writes.as_mut().zip(value) {
                bytes +=
                    key.len() + if rows.get(&key) == Some(&document) { 0 } else { document.len() };
                writes.push(DocumentChange { key, document, transaction, is_snapshot: None });
            }
        }
        bytes
    }
}

fn workspace_mut<'w>(
    context: &'w mut TransactionContext<'_>,
    partition: PartitionId,
) -> &'w mut Workspace {
    context.workspaces.get_mut(&partition).expect("every shard of a transaction has a workspace")
}
