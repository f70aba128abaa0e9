//! What every copy of a shard has, whatever its role: a log, and its way to the journal and on
//! into the table.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use pawl_proto::copy_header::Contents;
use pawl_proto::record::Kind;
use pawl_proto::{
    Change, CopyEntries, CopyHeader, CopyId, CopyStats, Lane, SeqNo, StoreId, Summary, Term,
    TermStart,
};
use rand::RngExt;

use super::{StoredCopy, history};
use crate::counters::Counter;
use crate::document::key;
use crate::finder::Notice;
use crate::ledger::{Log, Settled};
use crate::machine::Env;
use crate::storage::{self, Store, TableTicket, Ticket};
use crate::timing::FEED_PATIENCE;

/// One feed takes at most this many times `feed_bytes` of the log.
const FEED_BATCHES: usize = 4;
/// The log that a feed should take for each outcome in its summary.
const FEED_BYTES_PER_OUTCOME: usize = 512;

/// One copy of a shard. Its points are in this order: `log.applied() <= settled.applied <=
/// durable <= log.end()`, and `settled.applied <= commit`.
#[derive(Debug)]
pub(super) struct ShardCopy {
    pub header: CopyHeader,
    pub log: Log,
    /// What has been handed to the table.
    pub settled: Settled,
    /// The highest commit point that this copy has heard of.
    pub commit: SeqNo,
    /// The journal has every entry below this.
    pub durable: SeqNo,
    /// Some copy may still need the entries from here on.
    pub retain_from: SeqNo,
    /// A search or a rebuild waits for the table to come this far.
    pub awaited: SeqNo,
    /// Whether the finder was last told that this copy leads, if it was told in this term.
    announced: Option<bool>,
    header_ticket: Ticket,
    /// Where the log's first gap will be on disk once each ticket is synced.
    syncing: VecDeque<(Ticket, SeqNo)>,
    /// With the documents among the rows.
    feeding: Option<(TableTicket, Vec<Change>)>,
}

impl ShardCopy {
    /// A new, empty copy.
    pub fn create(copy: CopyId, lane: Lane, env: &mut Env) -> Self {
        let store = StoreId(env.rng.random());
        let header = CopyHeader { copy, lane, store, ..CopyHeader::default() };
        let mut copy = Self::new(header, Log::default(), Settled::default());
        copy.write_header(env);
        copy
    }

    /// Puts a copy together from the journal and the table.
    pub fn open(stored: StoredCopy, env: &mut Env) -> storage::Result<Self> {
        let summary = Store::new(&env.table, stored.header.store).summary()?.unwrap_or_default();
        let log = Log::new(summary.applied, stored.entries);
        let mut copy = Self::new(stored.header, log, Settled::from(&summary));
        let is_damaged = copy.is_whole() && copy.log.end() < copy.header.watermark;
        if is_damaged {
            tracing::error!(copy = %copy.header.copy, "the table has lost rows of a shard copy");
            env.counters.count(Counter::CopiesLost);
        }
        // Nobody knows how far an unfinished rebuild had come.
        if is_damaged || copy.header.contents() == Contents::Rebuilding {
            copy.header.set_contents(Contents::Lost);
            copy.write_header(env);
        }
        Ok(copy)
    }

    fn new(header: CopyHeader, log: Log, settled: Settled) -> Self {
        Self {
            header,
            commit: settled.applied,
            durable: log.end(),
            retain_from: SeqNo(0),
            awaited: SeqNo(0),
            announced: None,
            log,
            settled,
            header_ticket: Ticket::default(),
            syncing: VecDeque::new(),
            feeding: None,
        }
    }

    pub fn is_whole(&self) -> bool {
        self.header.contents() == Contents::Whole
    }

    /// Takes a new term and its history, and drops the entries that the history disowns.
    ///
    /// Entries above the commit point that it owns must stay. This copy's idea of that point may
    /// be behind, and if the new primary fails too they may be the last of an acknowledged write.
    ///
    /// Only after a salvage can it disown what the table has. Then the copy must be rebuilt.
    pub fn enter_term(&mut self, term: Term, history: Vec<TermStart>, env: &mut Env) {
        let last_term = |history| history::term_below(history, self.settled.applied);
        let is_table_disowned = last_term(&self.header.history) != last_term(&history);
        let dropped = self.log.truncate(|stamp| history::owns(&history, stamp));
        env.counters.add(Counter::EntriesTruncated, dropped);
        let end = self.log.end();
        self.durable = self.durable.min(end);
        self.syncing.iter_mut().for_each(|(_, point)| *point = end.min(*point));
        (self.header.term, self.header.history, self.header.rebuild) = (term, history, 0);
        self.announced = None;
        if is_table_disowned {
            tracing::warn!(copy = %self.header.copy, "a shard goes on without writes of this copy");
            self.start_over(0, &Summary::default(), env);
        } else {
            self.write_header(env);
        }
    }

    /// Forgets all entries and rows, to be rebuilt from `base`.
    pub fn start_over(&mut self, rebuild: u64, base: &Summary, env: &mut Env) {
        env.tell_finder(Notice::Forget(self.header.lane));
        let old_store = self.header.store;
        let mut header = CopyHeader {
            store: StoreId(env.rng.random()),
            rebuild,
            watermark: SeqNo(0),
            ..self.header.clone()
        };
        header.set_contents(Contents::Rebuilding);
        *self = Self::new(header, Log::new(base.applied, BTreeMap::new()), Settled::from(base));
        self.write_header(env);
        env.disk.purge_when_synced(old_store);
    }

    pub fn write_header(&mut self, env: &mut Env) {
        self.header_ticket = env.disk.journal(Kind::CopyHeader(self.header.clone()));
    }

    /// Until this holds, the copy must say nothing in its term: a crash would take it back.
    pub fn is_header_durable(&self, env: &Env) -> bool {
        env.disk.is_synced(self.header_ticket)
    }

    /// Journals entries that were just added to the log.
    pub fn journal(&mut self, entries: Vec<Bytes>, env: &mut Env) {
        if !entries.is_empty() {
            let record = Kind::CopyEntries(CopyEntries { copy: self.header.copy, entries });
            self.syncing.push_back((env.disk.journal(record), self.log.end()));
        }
    }

    /// Tells the finder of a whole copy, and of each change of its role or term.
    pub fn announce(&mut self, leads: bool, env: &mut Env) {
        if self.is_whole() && self.announced.replace(leads) != Some(leads) {
            let CopyHeader { lane, store, .. } = self.header;
            let pending = self.log.applied()..self.log.end();
            let history = self.header.history.clone();
            env.tell_finder(Notice::Follow { lane, store, pending, history, leads });
            env.tell_finder(Notice::Feeding { lane, point: self.settled.applied });
        }
    }

    /// Takes note of what the journal and the table have finished.
    pub fn follow_disk(&mut self, env: &mut Env) {
        while let Some((_, point)) = self.syncing.pop_front_if(|(it, _)| env.disk.is_synced(*it)) {
            self.durable = self.durable.max(point);
        }
        if let Some((_, changes)) = self.feeding.take_if(|(ticket, _)| env.disk.is_written(*ticket))
        {
            let (lane, point) = (self.header.lane, self.settled.applied);
            self.log.mark_applied(point);
            env.tell_finder(Notice::Written { lane, changes, point });
        }
        self.log.trim(self.retain_from, usize::MAX);
    }

    /// Whether the journal or the table still owes this copy an answer.
    pub fn awaits_disk(&self, env: &Env) -> bool {
        !self.syncing.is_empty() || self.feeding.is_some() || !self.is_header_durable(env)
    }

    /// Whether committed entries wait for the table.
    pub fn has_feed(&self) -> bool {
        self.log.applied() < self.commit.min(self.durable)
    }

    /// Hands the next committed entries to the table.
    pub fn feed(&mut self, env: &mut Env) {
        if self.feeding.is_some() || !self.has_feed() || !self.is_feed_worthwhile(env) {
            return;
        }
        let mut rows: IndexMap<&Bytes, &Change, RandomState> = IndexMap::default();
        let positions = self.settled.applied..self.commit.min(self.durable);
        for logged in self.log.batch(positions, FEED_BATCHES * env.sizes.feed_bytes) {
            self.settled.absorb(&logged.entry);
            rows.extend(logged.entry.changes.iter().map(|change| (&change.key, change)));
        }
        let rows: Vec<Change> = rows.into_values().cloned().collect();
        let documents = rows.iter().filter(|row| key::is_document(&row.key)).cloned().collect();
        env.tell_finder(Notice::Feeding { lane: self.header.lane, point: self.settled.applied });
        self.feeding = Some((self.write_rows(rows, env), documents));
    }

    /// A small backlog waits for the next tick, so that a hot document is written once for many of
    /// its states. It waits longer while many requests are open, since each feed writes all their
    /// outcomes, and its cost would grow with the number of clients. One that is awaited goes now.
    fn is_feed_worthwhile(&self, env: &Env) -> bool {
        let (bytes, feed_bytes) = (self.log.backlog_bytes(), env.sizes.feed_bytes);
        let outweighs_summary =
            || self.settled.requests.count() * FEED_BYTES_PER_OUTCOME <= feed_bytes / 4 + bytes;
        self.settled.applied < self.awaited
            || bytes >= FEED_BATCHES * feed_bytes
            || (env.is_tick && env.now.is_every(FEED_PATIENCE))
            || ((env.is_tick || bytes >= feed_bytes) && outweighs_summary())
    }

    pub fn write_rows(&self, rows: Vec<Change>, env: &mut Env) -> TableTicket {
        env.disk.write_rows(self.header.store, rows, self.settled.summary())
    }

    /// Writes again all that the journal has for this copy and the table does not.
    pub fn checkpoint(&mut self, env: &mut Env) {
        if self.is_whole() {
            self.header.watermark = self.header.watermark.max(self.log.applied());
        }
        let entries = self.log.since(self.log.applied()).map(|it| it.encoded.clone()).collect();
        env.disk.journal(Kind::CopyHeader(self.header.clone()));
        env.disk.journal(Kind::CopyEntries(CopyEntries { copy: self.header.copy, entries }));
    }

    pub fn stats(&self) -> CopyStats {
        let pending = self.log.range(self.settled.applied..self.log.end());
        let delta = pending.map(|logged| i64::from(logged.entry.docs_delta)).sum();
        let docs = self.settled.docs.saturating_add_signed(delta);
        let (copy, durable, commit) = (self.header.copy, self.durable, self.commit);
        CopyStats { copy, docs, durable, commit, lags: Vec::new() }
    }
}
