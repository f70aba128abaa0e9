//! The state that a copy of a shard has in every role: its header, its log, and its progress
//! through the journal and into the table.
//!
//! An entry is inserted in the log, synced to the journal, committed by the primary, and finally
//! applied to the table. [`ShardCopy`] has a point for each stage. The header holds the copy's term
//! and term history, and names its store. It is journalled whenever it changes.
//!
//! The table has no write-ahead log of its own. Each write to it includes a *summary* with the
//! applied point, so after a restart the copy resumes from there with the entries in the journal.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;
use pawl_proto::copy_header::Contents;
use pawl_proto::record::Kind;
use pawl_proto::{
    AppliedSummary, CopyEntries, CopyHeader, CopyId, CopyStats, Incarnation, LogEnd, LogQuery,
    LogReport, PartitionId, PreviousStore, SeqNo, StoreId, Term, TermStart,
};
use prost::Message;
use rand::RngExt;

use super::StoredCopy;
use super::children::ChildStores;
use crate::counters::Counter;
use crate::env::{
    AppliedChange, ChildCopy, Env, IndexProgress, Inheritance, PendingRead, SearchEvent,
};
use crate::log::{AppliedState, Log, is_salvage_between, term_history};
use crate::storage::{
    self, JournalTicket, RowValue, Store, StoreWrite, TableJob, TableTicket, catch_damage,
};

/// One copy of a shard. Its points are always in this order:
///
/// ```text
/// log.applied() <= applied_state.applied <= durable <= log.end()
///                  applied_state.applied <= commit
/// ```
///
/// The first two differ only while a write to the table is in progress. On a replica, `commit` can
/// be beyond the end of the log.
#[derive(Debug)]
pub(super) struct ShardCopy {
    pub header: CopyHeader,
    pub log: Log,
    /// The state after all the entries that have been submitted to the table.
    pub applied_state: AppliedState,
    /// The highest commit point that this copy knows of.
    pub commit: SeqNo,
    /// Every entry below this is synced to the journal.
    pub durable: SeqNo,
    /// Applied entries from here on stay in memory, because another copy may still need them.
    pub retain_from: SeqNo,
    /// A search or a rebuild is waiting for the table to reach this point.
    pub apply_target: SeqNo,
    /// Whether the copy is known to have lost nothing in a restart: it was created in this
    /// incarnation, or has held every committed entry since the restart.
    pub is_verified: bool,
    /// Whether a rebuild has yet to deliver some of the copy's rows.
    pub is_partial: bool,
    /// The shards that the copy is being split into.
    pub children: Option<ChildStores>,
    /// The role last reported to the search service in this term, if any.
    pub announced_is_primary: Option<bool>,
    pub index_progress: Arc<IndexProgress>,
    /// The journal write of the latest header.
    header_ticket: JournalTicket,
    /// Journal writes in progress, each with the durable point that its sync will establish.
    syncing: VecDeque<(JournalTicket, SeqNo)>,
    /// The table write in progress, and the document rows in it, for the search service.
    pub applying: Option<(TableTicket, Vec<AppliedChange>)>,
    /// The old rows that the children need for the next such write.
    pub apply_read: PendingRead,
}

impl ShardCopy {
    /// Creates a copy that the catalog assigns to this node, but that the journal does not have.
    ///
    /// `is_new` means that it was assigned during this incarnation. Otherwise the journal may have
    /// lost it, so it starts unverified, with whatever its store holds.
    pub fn create(
        copy: CopyId,
        partition: PartitionId,
        is_new: bool,
        env: &mut Env,
    ) -> storage::Result<Self> {
        let header =
            CopyHeader { copy, partition, store: StoreId(copy.0), ..CopyHeader::default() };
        let mut copy = if is_new {
            env.disk.queue_table_job(TableJob::Create(header.store));
            Self { is_verified: true, ..Self::new(header, Log::default(), AppliedState::default()) }
        } else {
            Self::open(StoredCopy { header, entries: BTreeMap::new() }, env)?
        };
        copy.journal_header(env);
        Ok(copy)
    }

    /// Creates a copy with a [`header_after_split`].
    pub fn create_after_split(
        child: ChildCopy,
        start: LogEnd,
        env: &mut Env,
    ) -> storage::Result<Self> {
        let header = header_after_split(child, start);
        let mut copy = match child.inheritance {
            Some(Inheritance { is_verified, .. }) => Self {
                is_verified,
                ..Self::open(StoredCopy { header, entries: BTreeMap::new() }, env)?
            },
            None => Self::new(header, Log::default(), AppliedState::default()),
        };
        env.disk.queue_table_job(TableJob::Claim(copy.header.store));
        copy.journal_header(env);
        Ok(copy)
    }

    /// Restores a copy from the journal and the table, and checks each against the other. A copy
    /// that has lost data is marked as lost, and waits to be rebuilt.
    pub fn open(stored: StoredCopy, env: &mut Env) -> storage::Result<Self> {
        let StoredCopy { mut header, mut entries } = stored;
        let summary = catch_damage(Store::new(&env.table, header.store).summary())?;
        let is_unreadable = summary.is_err();
        let summary = summary.unwrap_or_default().unwrap_or_default();

        // If the table has applied entries of a term that the history lacks, the journal has lost
        // its tail, and its entries cannot be trusted.
        let last_term = term_history::term_below(&header.history, summary.applied);
        let unknown_term = summary.last_term.filter(|term| Some(*term) != last_term);
        if let Some(term) = unknown_term {
            entries.clear();
            // A salvage must proceed without the true history. This substitute excludes every entry
            // of another term, so no other copy keeps an entry that this copy may lack.
            if header.is_salvaged() {
                header.history = vec![TermStart { term, start: SeqNo(0) }];
                (header.term, header.rebuild) = (header.term.max(term), 0);
            }
        }

        let mut copy =
            Self::new(header, Log::new(summary.applied, entries), AppliedState::from(&summary));

        copy.children = summary.split.clone().map(|it| ChildStores::new(copy.header.partition, it));
        copy.stores().for_each(|store| env.disk.queue_table_job(TableJob::Claim(store)));

        // The copy once held everything below its watermark, so a shorter log shows a loss.
        let has_lost_data = is_unreadable
            || unknown_term.is_some()
            || summary.is_partial()
            || copy.log.end() < copy.header.watermark;
        let is_damaged = copy.is_complete() && has_lost_data && !copy.header.is_salvaged();
        if is_damaged {
            tracing::error!(copy = %copy.header.copy, "a shard copy has lost data, and must be rebuilt");
            env.counters.increment(Counter::CopiesLost);
        }

        // An interrupted rebuild cannot resume, because its progress was not persisted.
        if is_damaged || copy.header.contents() == Contents::Rebuilding {
            copy.header.set_contents(Contents::Lost);
            copy.journal_header(env);
        } else if copy.header.is_salvaged() {
            copy.journal_header(env);
            copy.write_rows(Vec::new(), env);
        }
        Ok(copy)
    }

    fn new(header: CopyHeader, log: Log, applied_state: AppliedState) -> Self {
        Self {
            header,
            commit: applied_state.applied,
            durable: log.end(),
            retain_from: SeqNo(0),
            apply_target: SeqNo(0),
            is_verified: false,
            is_partial: false,
            children: None,
            announced_is_primary: None,
            log,
            applied_state,
            header_ticket: JournalTicket::default(),
            syncing: VecDeque::new(),
            applying: None,
            apply_read: PendingRead::default(),
            index_progress: Arc::default(),
        }
    }

    /// Whether the store holds a true prefix of the log: it is neither lost nor being rebuilt.
    pub fn is_complete(&self) -> bool {
        self.header.contents() == Contents::Complete
    }

    /// Whether the copy has every entry that it knows to be committed.
    pub fn has_all_committed(&self) -> bool {
        self.is_complete() && self.commit <= self.log.end()
    }

    /// Describes this copy's log to a candidate.
    pub fn log_report(&self, query: LogQuery, incarnation: Incarnation) -> LogReport {
        LogReport {
            query,
            incarnation,
            log_term: term_history::log_term(&self.header.history, self.log.end()),
            end: self.log.end(),
            commit: self.commit.max(self.header.watermark),
            has_all_committed: self.has_all_committed(),
            is_verified: self.is_verified,
        }
    }

    /// Whether adopting `history` would drop committed entries, with no salvage to justify it. If
    /// so, more than one disk has failed, and this may be the last copy of some acknowledged
    /// writes.
    pub fn diverges_from(&self, term: Term, history: &[TermStart]) -> bool {
        self.is_complete()
            && self.differs_below(self.commit.min(self.log.end()), history)
            && !is_salvage_between(self.header.term, term)
    }

    /// Whether this copy's history and `history` disagree about any entry below `point`.
    fn differs_below(&self, point: SeqNo, history: &[TermStart]) -> bool {
        term_history::term_below(&self.header.history, point)
            != term_history::term_below(history, point)
    }

    /// Adopts a new term and its history, and truncates the entries that conflict with the history.
    ///
    /// Entries that match the history must stay, even above this copy's commit point. That point
    /// may be out of date, and if the new primary fails too, this may be the last copy of an
    /// acknowledged write.
    pub fn enter_term(&mut self, term: Term, history: Vec<TermStart>, env: &mut Env) {
        assert!(term > self.header.term, "a copy's term only increases");
        assert!(!self.diverges_from(term, &history), "no committed entry is dropped");

        // Applied entries cannot be undone, so a copy whose table conflicts with the history must
        // be rebuilt. For a complete copy, that can happen only after a salvage. A salvage can also
        // discard committed entries, so it invalidates the commit point.
        if self.differs_below(self.applied_state.applied, &history) {
            tracing::warn!(copy = %self.header.copy, "applied entries conflict with the new primary's history");
            self.reset(0, &AppliedSummary::default(), env);
        } else if is_salvage_between(self.header.term, term) {
            self.commit = self.applied_state.applied;
        }

        let dropped = self.log.truncate(|stamp| term_history::contains(&history, stamp));
        env.counters.add(Counter::EntriesTruncated, dropped);

        // The truncated positions will be reused, so no sync, past or pending, may vouch for them.
        let end = self.log.end();
        self.durable = self.durable.min(end);
        self.syncing.iter_mut().for_each(|(_, point)| *point = end.min(*point));

        // One journal record makes the term, the history and the truncation durable together:
        // replaying a header drops the entries that conflict with its history.
        self.header.term = term;
        self.header.history = history;
        self.header.rebuild = 0;
        self.announced_is_primary = None;
        self.journal_header(env);
    }

    /// Switches to an empty store, to be rebuilt from `base`. The old store is kept until the
    /// rebuild finishes, because a repair or a salvage may need its rows.
    pub fn reset(&mut self, rebuild: u64, base: &AppliedSummary, env: &mut Env) {
        env.notify_search_service(SearchEvent::CopyClosed(self.header.partition));
        self.discard_children(env);

        // A copy's first store is named after the copy's id, which never reaches the upper half.
        let store = StoreId(env.rng.random_range(1 << 63..=u64::MAX));
        env.disk.queue_table_job(TableJob::Create(store));
        let old = self.header.clone();
        let mut header =
            CopyHeader { store, rebuild, watermark: SeqNo(0), is_salvaged: None, ..old.clone() };
        header.set_contents(Contents::Rebuilding);
        header.previous.get_or_insert(PreviousStore { store: old.store, history: old.history });
        *self =
            Self::new(header, Log::new(base.applied, BTreeMap::new()), AppliedState::from(base));
        self.is_partial = true;
        self.journal_header(env);

        // If an earlier rebuild was interrupted, keep the store from before it, and purge the
        // partial store that it left.
        if old.previous.is_some() {
            env.disk.purge_when_synced(old.store);
        }
    }

    /// Removes the store from before the rebuild: first from the header, and then from the table.
    pub fn drop_previous_store(&mut self, env: &mut Env) {
        let previous = self.header.previous.take();
        self.journal_header(env);
        previous.into_iter().for_each(|previous| env.disk.purge_when_synced(previous.store));
    }

    /// Returns the stores that this copy owns.
    pub fn stores(&self) -> impl Iterator<Item = StoreId> {
        let previous = self.header.previous.iter().map(|previous| previous.store);
        let children = self.children.iter().flat_map(ChildStores::iter).map(|(_, store)| store);
        previous.chain([self.header.store]).chain(children)
    }

    /// Returns the partitions for which the search service may index this copy's stores.
    pub fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        let children = self.children.iter().flat_map(ChildStores::iter).map(|(child, _)| child);
        children.chain([self.header.partition])
    }

    pub fn create_children(&mut self, old_shards: u32, new_shards: u32, env: &mut Env) {
        let children = ChildStores::create(self.header.partition, old_shards, new_shards, env);
        children.iter().for_each(|(_, store)| env.disk.queue_table_job(TableJob::Create(store)));
        self.children = Some(children);
    }

    /// Removes the children. The summary must durably stop naming them first, or a crash would
    /// bring them back without their rows.
    pub fn discard_children(&mut self, env: &mut Env) {
        let Some(children) = self.children.take() else { return };
        self.write_rows(Vec::new(), env);
        env.disk.purge_when_flushed(children.iter().map(|(_, store)| store));
        for (partition, _) in children.iter() {
            env.notify_search_service(SearchEvent::CopyClosed(partition));
        }
    }

    /// Where the entries that have gone to the table end.
    pub fn applied_end(&self) -> LogEnd {
        let point = self.applied_state.applied;
        LogEnd { point, last_term: term_history::term_below(&self.header.history, point) }
    }

    pub fn assert_consistent(&self) {
        let applied = self.applied_state.applied;
        assert!(self.log.applied() <= applied, "only entries sent to the table count as applied");
        assert!(
            applied <= self.durable && applied <= self.commit,
            "only durable, committed entries are applied"
        );
        assert!(self.durable <= self.log.end(), "only entries of the log are durable");
        assert!(!self.is_complete() || !self.is_partial, "a complete copy has all its rows");
    }

    pub fn journal_header(&mut self, env: &mut Env) {
        self.header_ticket = env.disk.journal(Kind::CopyHeader(self.header.clone()));
    }

    /// Whether the latest header is synced. Until it is, the copy must not acknowledge or commit
    /// anything in its term, because a crash would take it back to the previous one.
    pub fn is_header_durable(&self, env: &Env) -> bool {
        env.disk.is_synced(self.header_ticket)
    }

    /// Journals entries that were just added to the log.
    pub fn journal_entries(&mut self, entries: Vec<Bytes>, env: &mut Env) {
        if !entries.is_empty() {
            let record = Kind::CopyEntries(CopyEntries { copy: self.header.copy, entries });
            self.syncing.push_back((env.disk.journal(record), self.log.end()));
        }
    }

    /// Advances the durable and applied points past the writes that the disk has finished.
    pub fn poll_disk(&mut self, env: &mut Env) {
        while let Some((_, point)) = self.syncing.pop_front_if(|(it, _)| env.disk.is_synced(*it)) {
            self.durable = self.durable.max(point);
        }
        if let Some((_, changes)) =
            self.applying.take_if(|(ticket, _)| env.disk.is_written(*ticket))
        {
            let point = self.applied_state.applied;
            self.log.mark_applied(point);
            let children = self.children.as_mut().map(|it| it.iter().zip(take(&mut it.applying)));
            let children = children.into_iter().flatten().map(|((child, _), it)| (child, it));
            for (partition, changes) in children.chain([(self.header.partition, changes)]) {
                env.notify_search_service(SearchEvent::Applied { partition, changes, point });
            }
        }

        self.log.trim(self.retain_from, usize::MAX);
    }

    /// Whether this copy has a journal or table write in progress.
    pub fn awaits_disk(&self, env: &Env) -> bool {
        !self.syncing.is_empty() || self.applying.is_some() || !self.is_header_durable(env)
    }

    /// Writes `rows` to the store, together with the current summary.
    pub fn write_rows(&self, rows: Vec<(Bytes, RowValue)>, env: &mut Env) -> TableTicket {
        env.disk.write_rows(vec![self.store_write(rows)])
    }

    pub fn store_write(&self, rows: Vec<(Bytes, RowValue)>) -> StoreWrite {
        let summary = AppliedSummary {
            is_partial: self.is_partial.then_some(true),
            split: self.children.as_ref().map(|children| children.progress.clone()),
            ..self.applied_state.summary()
        };
        StoreWrite { store: self.header.store, rows, summary: Some(summary) }
    }

    /// Journals the header and the unapplied entries again, so that older journal segments can be
    /// removed. Returns the size of those records.
    pub fn checkpoint(&mut self, env: &mut Env) -> u64 {
        if self.is_complete() {
            // The journal is about to lose the applied entries. Record how far they reached, so
            // that the next start notices if the table has lost them too.
            self.header.watermark = self.header.watermark.max(self.log.applied());
            // The checkpoint flushes the summary that a salvaged copy wrote when it was opened, so
            // the usual checks apply again.
            self.header.is_salvaged = None;
        }

        let entries =
            self.log.entries_from(self.log.applied()).map(|it| it.encoded.clone()).collect();
        let entries = CopyEntries { copy: self.header.copy, entries };
        let bytes = self.header.encoded_len() + entries.encoded_len();
        env.disk.journal(Kind::CopyHeader(self.header.clone()));
        env.disk.journal(Kind::CopyEntries(entries));
        bytes as u64
    }

    pub fn stats(&self) -> CopyStats {
        let pending = self.log.range(self.applied_state.applied..self.log.end());
        let delta = pending.map(|logged| i64::from(logged.entry.docs_delta)).sum();
        let docs = self.applied_state.docs.saturating_add_signed(delta);
        let copy = self.header.copy;
        let durable = self.durable;
        let commit = self.commit;
        let split_docs = self.children.as_ref().map(|it| it.progress.docs.iter().sum());
        CopyStats { copy, docs, durable, commit, lags: Vec::new(), split_docs }
    }
}

/// Returns the first header of a copy of a shard that came from a split, and whose log begins at
/// `start`. Without a store that this node built for it, the copy waits to be rebuilt.
pub(super) fn header_after_split(child: ChildCopy, start: LogEnd) -> CopyHeader {
    let ChildCopy { partition, copy, inheritance } = child;
    let mut header =
        CopyHeader { copy, partition, store: StoreId(copy.0), ..CopyHeader::default() };
    let Some(Inheritance { store, term, .. }) = inheritance else {
        header.set_contents(Contents::Lost);
        return header;
    };
    let history = Vec::from_iter(start.last_term.map(|term| TermStart { term, start: SeqNo(0) }));
    CopyHeader { store, term, history, watermark: start.point, ..header }
}
