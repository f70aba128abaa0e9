//! Conversions from the cases of a `oneof` to the message that holds it.

use crate::{
    Command, Outcome, PeerMessage, Record, Rejection, command, outcome, peer_message, record,
    rejection,
};

impl From<command::Kind> for Command {
    fn from(kind: command::Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

impl From<outcome::Kind> for Outcome {
    fn from(kind: outcome::Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

impl From<rejection::Reason> for Outcome {
    fn from(reason: rejection::Reason) -> Self {
        outcome::Kind::Rejected(Rejection { reason: Some(reason) }).into()
    }
}

impl From<peer_message::Kind> for PeerMessage {
    fn from(kind: peer_message::Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

impl From<record::Kind> for Record {
    fn from(kind: record::Kind) -> Self {
        Self { kind: Some(kind) }
    }
}
