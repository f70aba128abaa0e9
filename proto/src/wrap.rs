//! Conversions from the cases of a `oneof` to the message that holds it.

use crate::{
    Command, Outcome, PeerMessage, Record, Refusal, command, outcome, peer_message, record, refusal,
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

impl From<refusal::Reason> for Outcome {
    fn from(reason: refusal::Reason) -> Self {
        outcome::Kind::Refused(Refusal { reason: Some(reason) }).into()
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
