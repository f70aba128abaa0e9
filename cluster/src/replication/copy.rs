//! What every copy of a shard has, whatever its role: a log, and its way to the journal and on
//! into the table.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use pawl_proto::copy_header::Contents;
use pawl_proto::record::Kind;
use pawl_proto::{
    AppliedSummary, CopyEntries, CopyHeader, CopyId, CopyStats, Incarnation, LogQuery, LogReport,
    PartitionId, PreviousStore, RowChange, SeqNo, StoreId, Term, TermStart,
};
use rand::RngExt;

use super::StoredCopy;
use crate::consensus::is_salvage_between;
use crate::counters::Counter;
use crate::env::{Env, SearchEvent};
use crate::log::{AppliedState, Log, term_history};
use crate::storage::{self, JournalTicket, RowValue, Store, TableTicket, catch_damage, key};
use crate::timing::MAX_APPLY_DELAY;

/// One feed takes at most this many times `apply_batch_bytes` of the log.
const MAX_APPLY_BATCHES: usize = 4;
/// The log that a feed should take for each outcome in its summary.
const APPLY_BYTES_PER_OUTCOME: usize = 512;

/// One copy of a shard. Its points are in this order: `log.applied() <= settled.applied <=
/// durable <= log.end()`, and `settled.applied <= commit`.
#[derive(Debug)]
pub(super) struct ShardCopy {
    pub header: CopyHeader,
    pub log: Log,
    /// What has been handed to the table.
    pub applied_state: AppliedState,
    /// The highest commit point that this copy has heard of.
    pub commit: SeqNo,
    /// The journal has every entry below this.
    pub durable: SeqNo,
    /// Some copy may still need the entries from here on.
    pub retain_from: SeqNo,
    /// A search or a rebuild waits for the table to come this far.
    pub apply_target: SeqNo,
    /// Whether it is known to have lost nothing in a restart: it was made in this run, or has since
    /// held every committed entry.
    pub is_verified: bool,
    /// Whether a rebuild has yet to bring some of its rows.
    pub is_partial: bool,
    /// Whether the finder was last told that this copy leads, if it was told in this term.
    announced_is_primary: Option<bool>,
    header_ticket: JournalTicket,
    /// Where the log's first gap will be on disk once each ticket is synced.
    syncing: VecDeque<(JournalTicket, SeqNo)>,
    /// With the documents among the rows.
    applying: Option<(TableTicket, Vec<RowChange>)>,
}

impl ShardCopy {
    /// A copy that the journal does not have. `is_new` says that it was assigned during this run.
    /// Any other may have existed before and been forgotten, so its store is looked for.
    pub fn create(
        copy: CopyId,
        partition: PartitionId,
        is_new: bool,
        env: &mut Env,
    ) -> storage::Result<Self> {
        let header =
            CopyHeader { copy, partition, store: StoreId(copy.0), ..CopyHeader::default() };
        let mut copy = if is_new {
            clear_unreadable_ranges(header.store, env);
            Self { is_verified: true, ..Self::new(header, Log::default(), AppliedState::default()) }
        } else {
            Self::open(StoredCopy { header, entries: BTreeMap::new() }, env)?
        };
        copy.journal_header(env);
        Ok(copy)
    }

    /// Puts a copy together from the journal and the table, and checks each against the other.
    pub fn open(stored: StoredCopy, env: &mut Env) -> storage::Result<Self> {
        let StoredCopy { mut header, mut entries } = stored;
        let summary = catch_damage(Store::new(&env.table, header.store).summary())?;
        let is_unreadable = summary.is_err();
        let summary = summary.unwrap_or_default().unwrap_or_default();

        // If the table has entries of a term that the history lacks, the journal has lost its end.
        let last_term = term_history::term_below(&header.history, summary.applied);
        let unknown_term = summary.last_term.filter(|term| Some(*term) != last_term);
        if let Some(term) = unknown_term {
            entries.clear();
            // A salvage must go on without the true history. This one disowns every entry of another
            // term, so no other copy keeps an entry that this one may lack.
            if header.is_salvaged() {
                header.history = vec![TermStart { term, start: SeqNo(0) }];
                (header.term, header.rebuild) = (header.term.max(term), 0);
            }
        }

        let mut copy =
            Self::new(header, Log::new(summary.applied, entries), AppliedState::from(&summary));
        let has_lost_data = is_unreadable
            || unknown_term.is_some()
            || summary.is_partial()
            || copy.log.end() < copy.header.watermark;
        let is_damaged = copy.is_complete() && has_lost_data && !copy.header.is_salvaged();
        if is_damaged {
            tracing::error!(copy = %copy.header.copy, "a shard copy has lost data, and must be rebuilt");
            env.counters.increment(Counter::CopiesLost);
        }
        // Nobody knows how far an unfinished rebuild had come.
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
            announced_is_primary: None,
            log,
            applied_state,
            header_ticket: JournalTicket::default(),
            syncing: VecDeque::new(),
            applying: None,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.header.contents() == Contents::Complete
    }

    /// Whether it has all that it knows to be committed.
    pub fn has_all_committed(&self) -> bool {
        self.is_complete() && self.commit <= self.log.end()
    }

    /// What a candidate is told of this copy.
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

    /// Whether taking a history would drop committed entries without a salvage. Then more than one
    /// disk has failed, and this copy may have the last of some acknowledged writes.
    pub fn diverges_from(&self, term: Term, history: &[TermStart]) -> bool {
        self.is_complete()
            && self.differs_below(self.commit.min(self.log.end()), history)
            && !is_salvage_between(self.header.term, term)
    }

    fn differs_below(&self, point: SeqNo, history: &[TermStart]) -> bool {
        term_history::term_below(&self.header.history, point)
            != term_history::term_below(history, point)
    }

    /// Takes a new term and its history, and drops the entries that the history disowns.
    ///
    /// Entries above the commit point that it owns must stay. This copy's idea of that point may
    /// be behind, and if the new primary fails too they may be the last of an acknowledged write.
    ///
    /// Only after a salvage can it disown what the table has. Then the copy must be rebuilt.
    pub fn enter_term(&mut self, term: Term, history: Vec<TermStart>, env: &mut Env) {
        assert!(term > self.header.term, "a copy's term only rises");
        assert!(!self.diverges_from(term, &history), "no committed entry is dropped");
        if self.differs_below(self.applied_state.applied, &history) {
            tracing::warn!(copy = %self.header.copy, "applied entries conflict with the new primary's history");
            self.reset(0, &AppliedSummary::default(), env);
        } else if is_salvage_between(self.header.term, term) {
            self.commit = self.applied_state.applied;
        }
        let dropped = self.log.truncate(|stamp| term_history::contains(&history, stamp));
        env.counters.add(Counter::EntriesTruncated, dropped);
        let end = self.log.end();
        self.durable = self.durable.min(end);
        self.syncing.iter_mut().for_each(|(_, point)| *point = end.min(*point));
        (self.header.term, self.header.history, self.header.rebuild) = (term, history, 0);
        self.announced_is_primary = None;
        self.journal_header(env);
    }

    /// Starts from an empty store, to be rebuilt from `base`. The old store stays until the rebuild
    /// is done, for repairs and for a salvage.
    pub fn reset(&mut self, rebuild: u64, base: &AppliedSummary, env: &mut Env) {
        env.notify_search_service(SearchEvent::CopyClosed(self.header.partition));
        // Copy ids, which name first stores, never reach the upper half.
        let store = StoreId(env.rng.random_range(1 << 63..=u64::MAX));
        clear_unreadable_ranges(store, env);
        let old = self.header.clone();
        let mut header =
            CopyHeader { store, rebuild, watermark: SeqNo(0), is_salvaged: None, ..old.clone() };
        header.set_contents(Contents::Rebuilding);
        header.previous.get_or_insert(PreviousStore { store: old.store, history: old.history });
        *self =
            Self::new(header, Log::new(base.applied, BTreeMap::new()), AppliedState::from(base));
        self.is_partial = true;
        self.journal_header(env);
        // The old store is then that of an earlier attempt.
        if old.previous.is_some() {
            env.disk.purge_when_synced(old.store);
        }
    }

    /// Journals the header without the store from before the rebuild, and purges that.
    pub fn drop_previous_store(&mut self, env: &mut Env) {
        let previous = self.header.previous.take();
        self.journal_header(env);
        previous.into_iter().for_each(|previous| env.disk.purge_when_synced(previous.store));
    }

    /// The stores that it keeps rows in.
    pub fn stores(&self) -> impl Iterator<Item = StoreId> {
        self.header.previous.iter().map(|previous| previous.store).chain([self.header.store])
    }

    pub fn assert_consistent(&self) {
        let applied = self.applied_state.applied;
        assert!(self.log.applied() <= applied, "the log forgets only what the table was given");
        assert!(
            applied <= self.durable && applied <= self.commit,
            "only durable, committed entries are applied"
        );
        assert!(self.durable <= self.log.end(), "only entries of the log are durable");
        assert!(!self.is_complete() || !self.is_partial, "a whole copy has all its rows");
    }

    pub fn journal_header(&mut self, env: &mut Env) {
        self.header_ticket = env.disk.journal(Kind::CopyHeader(self.header.clone()));
    }

    /// Until this holds, the copy must say nothing in its term: a crash would take it back.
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

    /// Tells the finder of a whole copy, and of each change of its role or term.
    pub fn announce_role(&mut self, is_primary: bool, env: &mut Env) {
        if self.is_complete() && self.announced_is_primary.replace(is_primary) != Some(is_primary) {
            let CopyHeader { partition, store, .. } = self.header;
            let pending = self.log.applied()..self.log.end();
            let term_history = self.header.history.clone();
            env.notify_search_service(SearchEvent::CopyReady {
                partition,
                store,
                pending,
                term_history,
                is_primary,
            });
            env.notify_search_service(SearchEvent::Applying {
                partition,
                point: self.applied_state.applied,
            });
        }
    }

    /// Takes note of what the journal and the table have finished.
    pub fn poll_disk(&mut self, env: &mut Env) {
        while let Some((_, point)) = self.syncing.pop_front_if(|(it, _)| env.disk.is_synced(*it)) {
            self.durable = self.durable.max(point);
        }
        if let Some((_, changes)) =
            self.applying.take_if(|(ticket, _)| env.disk.is_written(*ticket))
        {
            let (partition, point) = (self.header.partition, self.applied_state.applied);
            self.log.mark_applied(point);
            env.notify_search_service(SearchEvent::Applied { partition, changes, point });
        }
        self.log.trim(self.retain_from, usize::MAX);
    }

    /// Whether the journal or the table still owes this copy an answer.
    pub fn awaits_disk(&self, env: &Env) -> bool {
        !self.syncing.is_empty() || self.applying.is_some() || !self.is_header_durable(env)
    }

    /// Whether committed entries wait for the table.
    pub fn has_entries_to_apply(&self) -> bool {
        self.log.applied() < self.commit.min(self.durable)
    }

    /// Hands the next committed entries to the table.
    pub fn apply_committed(&mut self, env: &mut Env) {
        if self.applying.is_some() || !self.has_entries_to_apply() || !self.should_apply_now(env) {
            return;
        }
        let mut rows: IndexMap<&Bytes, &RowChange, RandomState> = IndexMap::default();
        let positions = self.applied_state.applied..self.commit.min(self.durable);
        for logged in
            self.log.range_limited(positions, MAX_APPLY_BATCHES * env.sizes.apply_batch_bytes)
        {
            self.applied_state.apply(&logged.entry);
            rows.extend(logged.entry.changes.iter().map(|change| (&change.key, change)));
        }
        let documents = rows.values().filter(|row| key::is_document(&row.key));
        let documents = documents.map(|row| (*row).clone()).collect();
        let rows =
            rows.into_values().map(|row| (row.key.clone(), row.value.clone().into())).collect();
        env.notify_search_service(SearchEvent::Applying {
            partition: self.header.partition,
            point: self.applied_state.applied,
        });
        self.applying = Some((self.write_rows(rows, env), documents));
    }

    /// A small backlog waits for the next tick, so that a hot document is written once for many of
    /// its states. It waits longer while many requests are open, since each feed writes all their
    /// outcomes, and its cost would grow with the number of clients. One that is awaited goes now.
    fn should_apply_now(&self, env: &Env) -> bool {
        let (bytes, apply_batch_bytes) = (self.log.backlog_bytes(), env.sizes.apply_batch_bytes);
        let outweighs_summary = || {
            self.applied_state.sessions.outcome_count() * APPLY_BYTES_PER_OUTCOME
                <= apply_batch_bytes / 4 + bytes
        };
        self.applied_state.applied < self.apply_target
            || bytes >= MAX_APPLY_BATCHES * apply_batch_bytes
            || (env.is_tick && env.now.is_multiple_of(MAX_APPLY_DELAY))
            || ((env.is_tick || bytes >= apply_batch_bytes) && outweighs_summary())
    }

    pub fn write_rows(&self, rows: Vec<(Bytes, RowValue)>, env: &mut Env) -> TableTicket {
        let summary = AppliedSummary {
            is_partial: self.is_partial.then_some(true),
            ..self.applied_state.summary()
        };
        env.disk.write_rows(self.header.store, rows, summary)
    }

    /// Writes the summary again from memory, if a hole hides it. The next start needs it.
    pub fn repair_summary(&self, env: &mut Env) -> storage::Result<()> {
        if catch_damage(Store::new(&env.table, self.header.store).summary())?.is_err()
            && self.is_complete()
        {
            self.write_rows(Vec::new(), env);
        }
        Ok(())
    }

    /// Writes again all that the journal has for this copy and the table does not.
    pub fn checkpoint(&mut self, env: &mut Env) {
        if self.is_complete() {
            self.header.watermark = self.header.watermark.max(self.log.applied());
            // The checkpoint flushes the summary that a salvaged copy wrote at its start.
            self.header.is_salvaged = None;
        }
        let entries =
            self.log.entries_from(self.log.applied()).map(|it| it.encoded.clone()).collect();
        env.disk.journal(Kind::CopyHeader(self.header.clone()));
        env.disk.journal(Kind::CopyEntries(CopyEntries { copy: self.header.copy, entries }));
    }

    pub fn stats(&self) -> CopyStats {
        let pending = self.log.range(self.applied_state.applied..self.log.end());
        let delta = pending.map(|logged| i64::from(logged.entry.docs_delta)).sum();
        let docs = self.applied_state.docs.saturating_add_signed(delta);
        let (copy, durable, commit) = (self.header.copy, self.durable, self.commit);
        CopyStats { copy, docs, durable, commit, lags: Vec::new() }
    }
}

/// A hole in the table may span the keys of a new store, and must not count as the store's.
fn clear_unreadable_ranges(store: StoreId, env: &mut Env) {
    if env.table.has_damage() {
        env.disk.purge(store);
    }
}
