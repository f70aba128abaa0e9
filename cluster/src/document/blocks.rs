//! What each block on an index forbids.
//!
//! | `index.blocks.*` | read documents | write documents | change metadata | delete the index |
//! | --- | --- | --- | --- | --- |
//! | `read` | no | | | |
//! | `write` | | no | | |
//! | `read_only_allow_delete` | | no | no | |
//! | `read_only` | | no | no | no |
//! | `metadata` | | | no | no |
//!
//! Writes are checked where they are executed, and metadata changes where Raft applies them, so
//! neither depends on how current the coordinating node is. Reads are checked by that node.

use pawl_proto::index_blocked::Block;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{Index, IndexBlocked, IndexSettings, Outcome, Rejection};

pub(crate) fn check_read(index: &Index) -> Result<(), Reason> {
    check(index, &[Block::Read])
}

pub(crate) fn check_write(index: &Index) -> Result<(), Reason> {
    if index.settings.blocks_writes() {
        return Err(Reason::WriteBlocked(index.name.clone()));
    }
    check(index, &[Block::ReadOnly, Block::ReadOnlyAllowDelete])
}

pub(crate) fn check_metadata_change(index: &Index) -> Result<(), Reason> {
    check(index, &[Block::ReadOnly, Block::Metadata, Block::ReadOnlyAllowDelete])
}

/// The blocks themselves can always be changed, or they could never be lifted.
pub(crate) fn check_settings_change(index: &Index, names: &[String]) -> Result<(), Reason> {
    let changes_only_blocks = names.iter().all(|name| name.starts_with("blocks."));
    if changes_only_blocks { Ok(()) } else { check_metadata_change(index) }
}

pub(crate) fn check_deletion(index: &Index) -> Result<(), Reason> {
    check(index, &[Block::ReadOnly, Block::Metadata])
}

/// Whether [`check_write`] fails for an index with these settings.
pub(crate) fn stops_writes(settings: &IndexSettings) -> bool {
    settings.blocks_writes() || settings.is_read_only() || settings.is_read_only_allow_delete()
}

/// Whether an operation or a transaction was rejected because of a block.
pub(crate) fn is_blocked(outcome: &Outcome) -> bool {
    let Rejection { reason } = match &outcome.kind {
        Some(Kind::Rejected(rejection)) => rejection,
        Some(Kind::ItemRejected(item)) => &item.rejection,
        _ => return false,
    };
    matches!(reason, Some(Reason::WriteBlocked(_) | Reason::IndexBlocked(_)))
}

fn check(index: &Index, blocks: &[Block]) -> Result<(), Reason> {
    let is_set = |block: &Block| match block {
        Block::Read => index.settings.blocks_reads(),
        Block::ReadOnly => index.settings.is_read_only(),
        Block::ReadOnlyAllowDelete => index.settings.is_read_only_allow_delete(),
        Block::Metadata => index.settings.blocks_metadata(),
    };
    blocks.iter().copied().find(is_set).map_or(Ok(()), |block| {
        Err(Reason::IndexBlocked(IndexBlocked { index: index.name.clone(), block: block.into() }))
    })
}
