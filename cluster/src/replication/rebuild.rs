//! Rebuilds a copy from the primary's table, while writes continue.
//!
//! A copy needs this when it has lost data, or when the primary no longer has the entries that it
//! missed. It starts with an empty store at the primary's applied point, and from there receives
//! and applies entries like any replica. In between, it pulls the primary's rows in key order, one
//! chunk at a time.
//!
//! The chunks do not come from one snapshot, and need not. Entries hold complete values, so a row
//! ends up right as long as its chunk is *no older* than what the copy has applied when it writes
//! the chunk: every later change is then still to be applied on top. Three rules follow:
//!
//! | rule | without it |
//! | --- | --- |
//! | The copy applies nothing while it awaits a chunk. | A slow chunk overwrites a newer row. |
//! | The primary first applies as far as the copy has. | The chunk is too old when it is read. |
//! | The copy must apply all that its chunks reflect. | Its table ends up ahead of its log. |
//!
//! Neither side holds more than one chunk in memory, or keeps a snapshot open.

use bytes::Bytes;
use pawl_proto::copy_header::Contents;
use pawl_proto::peer_message::Kind;
use pawl_proto::{DamagedRow, NodeId, PullRows, RowChange, RowChunk, SeqNo};

use super::copy::ShardCopy;
use super::replica::current_session;
use crate::counters::Counter;
use crate::env::Env;
use crate::storage::{
    self, Damage, DamageExtent, FlushTicket, RowReader as _, RowValue, Store, TableTicket,
    catch_damage, key,
};
use crate::timing::{RESEND_INTERVAL, Ticks};

/// The receiving side of a rebuild.
#[derive(Debug, Default)]
pub(super) struct Rebuild {
    stage: Stage,
    /// No chunk so far reflects an entry at or above this point. The copy must apply up to here
    /// before it is complete.
    horizon: SeqNo,
}

#[derive(Debug)]
enum Stage {
    /// The latest chunk is being written to the table. `next` is the key at which the following
    /// chunk starts, or `None` after the final chunk.
    Writing { ticket: TableTicket, next: Option<Bytes> },
    /// A chunk has been requested from the primary.
    Pulling { pull: PullRows, sent_at: Ticks },
    /// All rows have arrived, and the table is being made durable.
    Syncing { ticket: FlushTicket, applied: SeqNo },
}

impl Default for Stage {
    fn default() -> Self {
        Self::Writing { ticket: TableTicket::default(), next: Some(Bytes::new()) }
    }
}

impl Rebuild {
    /// Writes a chunk to the table, if it is the reply to the outstanding request.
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

    /// Takes the next step. Returns `None` once the rebuild is complete.
    pub fn advance(
        mut self,
        copy: &mut ShardCopy,
        primary: NodeId,
        env: &mut Env,
    ) -> storage::Result<Option<Self>> {
        // The requested chunk is only guaranteed to be as new as the applied point in the request.
        if !matches!(self.stage, Stage::Pulling { .. }) {
            copy.apply_committed(None, env)?;
        }

        match &mut self.stage {
            Stage::Writing { ticket, .. } if !env.disk.is_written(*ticket) => {}
            Stage::Syncing { ticket, .. } if !env.disk.is_flushed(*ticket) => {}
            // Pause while the disk is full. The shard has a primary, so the old store is the first
            // thing to give up for space.
            Stage::Writing { next: Some(_), .. } if env.peers.is_disk_full(env.me) => {
                if copy.header.previous.is_some() {
                    copy.drop_previous_store(env);
                }
            }
            Stage::Writing { next: Some(from), .. } => {
                let session = current_session(&copy.header);
                let applied = copy.applied_state.applied;
                let pull = PullRows { session, from: from.clone(), applied };
                env.send(primary, Kind::PullRows(pull.clone()));
                self.stage = Stage::Pulling { pull, sent_at: env.now };
            }
            Stage::Pulling { pull, sent_at } if env.now - *sent_at >= RESEND_INTERVAL => {
                env.send(primary, Kind::PullRows(pull.clone()));
                *sent_at = env.now;
            }
            // The journal does not have the pulled rows, so the table must be synced before the
            // header may say that the copy is complete.
            Stage::Writing { next: None, .. } if copy.applied_state.applied >= self.horizon => {
                copy.is_partial = false;
                copy.write_rows(Vec::new(), env);
                let ticket = env.disk.flush_table();
                let applied = copy.applied_state.applied;
                self.stage = Stage::Syncing { ticket, applied };
            }
            Stage::Pulling { .. } | Stage::Writing { .. } => {}
            Stage::Syncing { applied, .. } => {
                copy.header.watermark = *applied;
                copy.header.set_contents(Contents::Complete);
                copy.drop_previous_store(env);
                env.counters.increment(Counter::CopiesRebuilt);
                return Ok(None);
            }
        }
        Ok(Some(self))
    }
}

/// Reads a requested chunk on the primary.
///
/// A row that is lost on every copy is sent as lost. The chunk ends before any other damage, which
/// may yet be repaired. If such damage comes first, this returns `None`, and the receiver retries.
pub(super) fn read_chunk(
    copy: &ShardCopy,
    pull: PullRows,
    env: &Env,
) -> storage::Result<Option<RowChunk>> {
    assert!(copy.log.applied() >= pull.applied, "a chunk is no older than the replica's table");
    let keys = key::range_from(pull.from.clone());
    let mut chunk = RowChunk { pull, horizon: copy.applied_state.applied, ..RowChunk::default() };
    let mut bytes = 0;
    for row in Store::non_blocking(&env.table, copy.header.store).range(keys) {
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
