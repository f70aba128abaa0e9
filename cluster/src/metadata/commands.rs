//! Decodes Raft commands, and rejects those that this release does not know.
//!
//! Protobuf silently drops an unknown case of a `oneof`. A node that skipped such a command would
//! diverge from the others without anyone noticing, so it stops instead.

use bytes::Bytes;
use pawl_proto::admin_request::Change;
use pawl_proto::command::Kind;
use pawl_proto::{AccountChange, AdminRequest, Command, LeaseRequests, Reconfigure};
use prost::{DecodeError, Message};
use raft::eraftpb::{Entry, EntryType};

/// Why a committed entry cannot be applied. The node must stop.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CommandError {
    #[error(transparent)]
    Malformed(#[from] DecodeError),
    #[error(
        "Raft entry {index} holds {what} that this release does not know; a newer release \
         probably wrote it, so upgrade this node"
    )]
    Unknown { index: u64, what: &'static str },
}

/// Returns the command in an entry, or `None` for a Raft configuration change or a new leader's
/// empty entry.
pub(crate) fn decode(entry: &Entry) -> Result<Option<Kind>, CommandError> {
    let what = match entry.entry_type {
        EntryType::EntryConfChange => return Ok(None),
        EntryType::EntryConfChangeV2 => "a change of voters",
        EntryType::EntryNormal if entry.data.is_empty() => return Ok(None),
        EntryType::EntryNormal => match Command::decode(entry.data.clone())?.kind {
            None => "a command",
            Some(Kind::Admin(AdminRequest { change: None, .. })) => "a change of metadata",
            Some(Kind::Admin(AdminRequest {
                change: Some(Change::Account(AccountChange { step: None, .. })),
                ..
            })) => "a change of an account",
            Some(Kind::Reconfigure(Reconfigure { change: None, .. })) => "a change of a shard",
            Some(Kind::Leases(batch)) if has_unknown_action(&batch, &entry.data)? => {
                "a lease request"
            }
            known => return Ok(known),
        },
    };
    Err(CommandError::Unknown { index: entry.index, what })
}

/// A `Command` of `LeaseRequests`, with each request still encoded.
#[derive(Message)]
struct EncodedCommand {
    #[prost(message, required, tag = "7")]
    leases: EncodedRequests,
}

#[derive(Message)]
struct EncodedRequests {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    requests: Vec<Bytes>,
}

/// Whether any request in `batch` has an action that this release does not know. A request may also
/// have no action on purpose. The two are told apart by length: if decoding dropped an action, the
/// original encoding is longer than that of the decoded request.
fn has_unknown_action(batch: &LeaseRequests, command: &Bytes) -> Result<bool, DecodeError> {
    if batch.requests.iter().all(|request| request.action.is_some()) {
        return Ok(false);
    }
    let encoded = EncodedCommand::decode(command.clone())?.leases.requests;
    let mut pairs = batch.requests.iter().zip(encoded);
    Ok(pairs.any(|(it, encoded)| it.action.is_none() && encoded.len() > it.encoded_len()))
}
