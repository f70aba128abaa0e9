//! Streams a primary's table to a copy that its log no longer reaches, while writes go on.
//!
//! The copy starts empty at the primary's applied point, and from there takes and applies entries
//! like any replica. In between it pulls the table, one chunk at a time. A chunk is not a snapshot
//! of one moment, and need not be. Entries are whole values, so a row comes out right if its chunk
//! is *no older* than what the copy has applied when it writes the chunk: every later change is
//! then still to be applied on top. Hence the copy applies nothing while it waits for a chunk, and
//! the primary reads the chunk only once its own table has come as far. The copy is whole when it
//! has applied all that any chunk could have reflected.
//!
//! Neither side holds more than one chunk, or pins a snapshot.

use bytes::Bytes;
use pawl_proto::copy_header::Contents;
use pawl_proto::peer_message::Kind;
use pawl_proto::{DamagedRow, NodeId, PullRows, RowChange, RowChunk, SeqNo};

use super::copy::ShardCopy;
use super::replica::current_session;
use crate::counters::Counter;
use crate::env::Env;
use crate::storage::{
    self, Damage, DamageExtent, RowReader as _, RowValue, Store, TableTicket, catch_damage, key,
};
use crate::timing::{RESEND_INTERVAL, Ticks};

/// The receiving side.
#[derive(Debug, Default)]
pub(super) struct Rebuild {
    stage: Stage,
    /// No chunk so far reflects an entry at or above this.
    horizon: SeqNo,
}

#[derive(Debug)]
enum Stage {
    /// The last chunk is on its way into the table. `next` is where the one after starts.
    Writing {
        ticket: TableTicket,
        next: Option<Bytes>,
    },
    Pulling {
        pull: PullRows,
        sent_at: Ticks,
    },
    /// All rows are there, and the table is being made durable.
    Syncing {
        ticket: TableTicket,
        applied: SeqNo,
    },
}

impl Default for Stage {
    fn default() -> Self {
        Self::Writing { ticket: TableTicket::default(), next: Some(Bytes::new()) }
    }
}

impl Rebuild {
    pub fn on_row_chunk(&mut self, copy: &ShardCopy, chunk: RowChunk, env: &mut Env) {
        if matches!(&self.stage, Stage::Pulling { pull, .. } if *pull == chunk.pull) {
            self.horizon = self.horizon.max(chunk.horizon);
            let healthy = chunk.rows.into_iter().map(|row| (row.key, row.value.into()));
            let lost = chunk.lost.into_iter().map(|DamagedRow { key, checksum }| {
                (key, RowValue::Damaged { checksum, corrupt_bytes: Bytes::new() })
            });
            let ticket = copy.write_rows(healthy.chain(lost).collect(), env);
            self.stage = Stage::Writing { ticket, next: chunk.next };
        }
    }

    /// Takes the next step, and returns itself unless that was the last.
    pub fn advance(mut self, copy: &mut ShardCopy, primary: NodeId, env: &mut Env) -> Option<Self> {
        if !matches!(self.stage, Stage::Pulling { .. }) {
            copy.apply_committed(env);
        }
        match &mut self.stage {
            Stage::Writing { ticket, .. } | Stage::Syncing { ticket, .. }
                if !env.disk.is_written(*ticket) => {}
            // The shard has a primary, so the old store is the first thing to make room with.
            Stage::Writing { next: Some(_), .. } if env.peers.is_disk_full(env.me) => {
                if copy.header.previous.is_some() {
                    copy.drop_previous_store(env);
                }
            }
            Stage::Writing { next: Some(from), .. } => {
                let (session, applied) =
                    (current_session(&copy.header), copy.applied_state.applied);
                let pull = PullRows { session, from: from.clone(), applied };
                env.send(primary, Kind::PullRows(pull.clone()));
                self.stage = Stage::Pulling { pull, sent_at: env.now };
            }
            Stage::Pulling { pull, sent_at } if env.now - *sent_at >= RESEND_INTERVAL => {
                env.send(primary, Kind::PullRows(pull.clone()));
                *sent_at = env.now;
            }
            Stage::Writing { next: None, .. } if copy.applied_state.applied >= self.horizon => {
                copy.is_partial = false;
                copy.write_rows(Vec::new(), env);
                let (ticket, applied) = (env.disk.sync_table(), copy.applied_state.applied);
                self.stage = Stage::Syncing { ticket, applied };
            }
            Stage::Pulling { .. } | Stage::Writing { .. } => {}
            Stage::Syncing { applied, .. } => {
                copy.header.watermark = *applied;
                copy.header.set_contents(Contents::Complete);
                copy.drop_previous_store(env);
                env.counters.increment(Counter::CopiesRebuilt);
                return None;
            }
        }
        Some(self)
    }
}

/// The sending side: reads the chunk that was asked for. It ends before damage that may yet be
/// repaired, and there is none if that comes first. The receiver then asks again.
pub(super) fn read_chunk(
    copy: &ShardCopy,
    pull: PullRows,
    env: &Env,
) -> storage::Result<Option<RowChunk>> {
    assert!(copy.log.applied() >= pull.applied, "a chunk is no older than its receiver");
    let keys = key::range_from(pull.from.clone());
    let mut chunk = RowChunk { pull, horizon: copy.applied_state.applied, ..RowChunk::default() };
    let mut bytes = 0;
    for row in Store::new(&env.table, copy.header.store).range(keys) {
        match catch_damage(row)? {
            Ok((key, value)) if bytes < env.sizes.apply_batch_bytes => {
                bytes += key.len() + value.len();
                chunk.rows.push(RowChange { key, value: Some(value) });
            }
            Err(Damage { key, extent: DamageExtent::Row(checksum), is_lost: true })
                if bytes < env.sizes.apply_batch_bytes =>
            {
                bytes += key.len();
                chunk.lost.push(DamagedRow { key, checksum });
            }
            Ok((key, _)) | Err(Damage { key, .. }) => {
                chunk.next = Some(key);
                break;
            }
        }
    }
    Ok((bytes > 0 || chunk.next.is_none()).then_some(chunk))
}
