//! Runs operations on lock documents, on the Raft leader.
//!
//! They go through the same [`Desk`] as a shard's. Its entries are committed by Raft instead of by
//! replicas, and its rounds are read-indexes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use bytes::Bytes;
use pawl_proto::{Expiry, Forward, IndexId, LockEntries, SeqNo, Term, command};

use super::Consensus;
use super::catalog::FIRST_TERM;
use super::state::LockTable;
use crate::counters::Counter;
use crate::document::{LaneKind, expiry, key};
use crate::finder::Notice;
use crate::lease::Timers;
use crate::ledger::{self, Desk, Gate, Log, Progress, Quota, Rota, Spent, Usage, View, Workplace};
use crate::limits::{BACKLOG_BYTES, BATCH_BYTES, TURN_STEPS};
use crate::machine::Env;
use crate::storage;
use crate::timing::Ticks;

#[derive(Debug)]
struct LockDesk {
    desk: Desk,
    /// The entries that are decided and not yet applied.
    log: Log,
    backlog: Usage,
    quota: Quota,
    proposed: SeqNo,
    expiries: Expiries,
    /// The point at which the finder was last given the rows.
    shared: Option<SeqNo>,
}

impl LockDesk {
    /// Every document that has a `ttl` gets all of it anew.
    fn new(table: Option<&LockTable>, env: &Env) -> storage::Result<Self> {
        let empty = LockTable::default();
        let LockTable { settled, rows } = table.unwrap_or(&empty);
        let log = Log::new(settled.applied, BTreeMap::new());
        let mut expiries = Expiries::default();
        for (key, value) in rows.range(key::expiries()) {
            expiries.note(key, Some(value), env.now)?;
        }
        Ok(Self {
            desk: Desk::new(settled, &log, &env.budgets),
            backlog: env.budgets.backlog.join(),
            quota: Quota::new(rows, &env.budgets.lock_documents, env.sizes.lock_documents_bytes),
            proposed: log.end(),
            log,
            expiries,
            shared: None,
        })
    }
}

/// A timer for each row that holds an [`Expiry`], as the decided entries leave them.
#[derive(Debug, Default)]
struct Expiries(Timers<Bytes>);

impl Expiries {
    fn note(&mut self, key: &Bytes, value: Option<&Bytes>, now: Ticks) -> storage::Result<()> {
        match value.cloned().map(storage::decode::<Expiry>).transpose()? {
            // Copied, so that a timer does not pin the entry that started it.
            Some(expiry) => self.0.start(key.to_vec().into(), expiry.ttl_ms, now),
            None => self.0.stop(key),
        }
        Ok(())
    }

    /// Takes note of the entries from `first` on.
    fn follow(&mut self, log: &Log, first: SeqNo, now: Ticks) -> storage::Result<()> {
        let (changes, keys) = (log.since(first).flat_map(|it| &it.entry.changes), key::expiries());
        let mut expiries = changes.filter(|change| keys.contains(&change.key));
        expiries.try_for_each(|change| self.note(&change.key, change.value.as_ref(), now))
    }

    /// Deletes the documents whose time has passed. The deletes are entries like any other, so they
    /// come after every renewal that this leader has decided, and die with its term.
    fn enforce(
        &mut self,
        desk: &mut Desk,
        place: &mut Workplace<'_>,
        env: &mut Env,
    ) -> storage::Result<()> {
        let mut steps = 0;
        while steps < TURN_STEPS && place.has_room() {
            let Some(key) = self.0.due(env.now).next().cloned() else { break };
            self.0.stop(&key);
            let delete = expiry::deletion(&key, &mut View::new(place.log, place.rows))?;
            desk.run_own(&delete, place, &mut steps, env)?;
            env.counters.count(Counter::LockDocumentsExpired);
        }
        Ok(())
    }
}

/// A desk for each index with lock documents, for as long as this node leads in one term.
#[derive(Debug, Default)]
pub(crate) struct LockDesks {
    reign: Option<Term>,
    desks: BTreeMap<IndexId, LockDesk>,
    rota: Rota<IndexId>,
}

impl LockDesks {
    pub fn on_forward(
        &mut self,
        forward: Forward,
        consensus: &Consensus,
        env: &mut Env,
    ) -> storage::Result<()> {
        self.follow_reign(consensus, env)?;
        let (index, state) = (forward.lane.index, &consensus.state);
        if self.reign != Some(forward.term) || state.catalog.index(index).is_none() {
            ledger::decline(&forward, env);
            return Ok(());
        }
        let desk = match self.desks.entry(index) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(free) => {
                free.insert(LockDesk::new(state.lock_documents.get(&index), env)?)
            }
        };
        desk.desk.submit(forward, env);
        Ok(())
    }

    pub fn advance(&mut self, consensus: &mut Consensus, env: &mut Env) -> storage::Result<()> {
        self.follow_reign(consensus, env)?;
        self.desks.retain(|index, _| consensus.state.catalog.index(*index).is_some());
        for index in self.rota.order(self.desks.keys().copied()) {
            let desk = self.desks.get_mut(&index).expect("it was just listed");
            self.rota
                .serve(index, env.turn, |spent| Self::decide(index, desk, consensus, spent, env))?;
            // Raft drops proposals while it hands leadership over. They are tried again, in order.
            while desk.proposed < desk.log.end() {
                let batch = desk.log.batch(desk.proposed..desk.log.end(), BATCH_BYTES);
                let entries: Vec<_> = batch.map(|logged| logged.encoded.clone()).collect();
                let proposed = SeqNo(desk.proposed.0 + entries.len() as u64);
                if !consensus.propose_quietly(command::Kind::Locks(LockEntries { index, entries }))
                {
                    break;
                }
                desk.proposed = proposed;
            }
        }
        Ok(())
    }

    fn decide(
        index: IndexId,
        LockDesk { desk, log, backlog, quota, expiries, shared, .. }: &mut LockDesk,
        Consensus { state, rounds, .. }: &mut Consensus,
        spent: &mut Spent,
        env: &mut Env,
    ) -> storage::Result<()> {
        let empty = LockTable::default();
        let table = state.lock_documents.get(&index).unwrap_or(&empty);
        let commit = table.settled.applied;
        log.mark_applied(commit);
        log.trim(desk.needed_by_backups(env.now).unwrap_or(commit), BACKLOG_BYTES);
        let (index, mapping) = state.catalog.mapped(index).expect("a desk goes with its index");
        let mut place = Workplace {
            catalog: &state.catalog,
            index,
            mapping,
            log,
            rows: &table.rows,
            rounds,
            // A lock document's state is seen only once it is committed, so its sequence number
            // alone never repeats, and every stamp can have the same term.
            term: index.first_term.unwrap_or(FIRST_TERM),
            kind: LaneKind::LockDocuments,
            gate: if env.peers.is_any_disk_full() { Gate::DiskFull } else { Gate::Open },
            backlog: backlog.allowance(env.sizes.node_backlog_bytes),
            quota: Some(quota),
        };
        let first_new = place.log.end();
        desk.work(&mut place, spent, env)?;
        expiries.follow(place.log, first_new, env.now)?;
        // In a restore, a later page may yet bring a newer state of a document that is due.
        if env.is_tick && !state.catalog.is_restoring {
            expiries.enforce(desk, &mut place, env)?;
            desk.tick(&mut place, env)?;
        }
        backlog.set(log.backlog_bytes());
        let progress = Progress { commit, durable: commit, confirmed_round: rounds.confirmed() };
        for ask in desk.release(progress, env) {
            if shared.is_none_or(|point| point < ask.point) {
                let rows =
                    table.rows.range(key::documents()).map(|(key, row)| (key.clone(), row.clone()));
                let (lane, rows) = (ask.answer.lane, Arc::new(rows.collect()));
                env.tell_finder(Notice::Rows { lane, rows, point: commit });
                *shared = Some(commit);
            }
            env.tell_finder(Notice::Ask(ask.into()));
        }
        Ok(())
    }

    /// What a desk has decided and not answered dies with its term.
    fn follow_reign(&mut self, consensus: &Consensus, env: &Env) -> storage::Result<()> {
        if self.reign != consensus.reign() {
            self.reign = consensus.reign();
            let tables = consensus.state.lock_documents.iter().filter(|_| self.reign.is_some());
            let desks = tables.map(|(index, table)| Ok((*index, LockDesk::new(Some(table), env)?)));
            self.desks = desks.collect::<storage::Result<_>>()?;
        }
        Ok(())
    }
}
