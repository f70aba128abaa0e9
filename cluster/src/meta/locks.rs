//! Runs operations on lock documents, on the Raft leader.
//!
//! They go through the same [`Desk`] as a shard's. Its entries are committed by Raft instead of by
//! replicas, and its rounds are read-indexes.

use std::collections::BTreeMap;

use pawl_proto::{Forward, IndexId, LockEntries, SeqNo, Term, command};

use super::Consensus;
use super::state::LockTable;
use crate::ledger::{self, Desk, Gate, Log, Progress, Rota, Spent, Workplace};
use crate::limits::{BATCH_BYTES, LOCK_DOCUMENT_BYTES};
use crate::machine::Env;
use crate::storage;

/// A lock document's state is seen only once it is committed, so its sequence number alone never
/// repeats, and every stamp can have the same term.
const STAMP_TERM: Term = Term(1);

#[derive(Debug)]
struct LockDesk {
    desk: Desk,
    /// The entries that are decided and not yet applied.
    log: Log,
    proposed: SeqNo,
}

impl LockDesk {
    fn new(table: Option<&LockTable>) -> Self {
        let empty = LockTable::default();
        let settled = &table.unwrap_or(&empty).settled;
        let log = Log::new(settled.applied, BTreeMap::new());
        Self { desk: Desk::new(settled, &log), proposed: log.end(), log }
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
    pub fn on_forward(&mut self, forward: Forward, consensus: &Consensus, env: &mut Env) {
        self.follow_reign(consensus);
        let (index, state) = (forward.lane.index, &consensus.state);
        if self.reign != Some(forward.term) || state.catalog.index(index).is_none() {
            return ledger::decline(&forward, env);
        }
        let open = || LockDesk::new(state.locks.get(&index));
        self.desks.entry(index).or_insert_with(open).desk.submit(forward);
    }

    pub fn advance(&mut self, consensus: &mut Consensus, env: &mut Env) -> storage::Result<()> {
        self.follow_reign(consensus);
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
                if !consensus.propose(command::Kind::Locks(LockEntries { index, entries })) {
                    break;
                }
                desk.proposed = proposed;
            }
        }
        Ok(())
    }

    fn decide(
        index: IndexId,
        LockDesk { desk, log, .. }: &mut LockDesk,
        Consensus { state, rounds, .. }: &mut Consensus,
        spent: &mut Spent,
        env: &mut Env,
    ) -> storage::Result<()> {
        let empty = LockTable::default();
        let table = state.locks.get(&index).unwrap_or(&empty);
        let commit = table.settled.applied;
        log.mark_applied(commit);
        log.trim(commit, 0);
        let mut place = Workplace {
            index: state.catalog.index(index).expect("a desk goes with its index"),
            log,
            rows: &table.rows,
            rounds,
            term: STAMP_TERM,
            max_source_bytes: LOCK_DOCUMENT_BYTES,
            gate: if env.peers.is_any_disk_full() { Gate::DiskFull } else { Gate::Open },
        };
        desk.work(&mut place, spent, env)?;
        if env.is_tick {
            desk.tick(&mut place, env)?;
        }
        desk.release(
            Progress { commit, durable: commit, confirmed_round: rounds.confirmed() },
            env,
        );
        Ok(())
    }

    /// What a desk has decided and not answered dies with its term.
    fn follow_reign(&mut self, consensus: &Consensus) {
        if self.reign != consensus.reign() {
            self.reign = consensus.reign();
            let tables = consensus.state.locks.iter().filter(|_| self.reign.is_some());
            self.desks =
                tables.map(|(index, table)| (*index, LockDesk::new(Some(table)))).collect();
        }
    }
}
