//! Checks that the history of one document is linearizable.
//!
//! [`Register`] is the sequential specification: what each operation returns, and how it changes
//! the document's version and value. porcupine-rs searches for an order of the recorded operations
//! that the specification accepts, and in which an operation that ended before another started
//! comes first.
//!
//! Responses that change nothing (404, 409 and `noop`) are checked like any other, because clients
//! act on them. A deposed primary that reports a conflict from stale data fails the check.

use std::collections::BTreeMap;
use std::fmt;

use porcupine_rs::{Model, Operation};
use serde_json::Value;

/// An operation on a register. A bare number is the value to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegisterOp {
    Get,
    Put(u64),
    Create(u64),
    Delete,
    PutIfVersion {
        version: u64,
        value: u64,
    },
    /// A write with the `if_seq_no` and `if_primary_term` that were read together with `version`.
    PutIfStamp {
        version: u64,
        value: u64,
    },
    /// A write with `version_type=external`.
    PutExternal {
        version: u64,
        value: u64,
    },
    /// A partial update, which is a `noop` if the value is unchanged.
    Patch(u64),
    Increment,
}

/// The result of an operation, as a client observed it or as the model predicts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegisterResult {
    Found {
        version: u64,
        value: u64,
    },
    Missing,
    Written {
        version: u64,
        existed: bool,
    },
    Noop {
        version: u64,
    },
    Conflict {
        version: u64,
    },
    /// The write may take effect at any later time, or never.
    Unknown,
}

impl RegisterResult {
    /// Parses the response to a get.
    pub fn read(json: &Value) -> Self {
        match (json["_version"].as_u64(), json["_source"]["value"].as_u64()) {
            (Some(version), Some(value)) => Self::Found { version, value },
            _ => Self::Missing,
        }
    }

    /// Parses a definite response to a write. Returns `None` if the response is unexpected.
    pub fn written(json: &Value) -> Option<Self> {
        let version = json["_version"].as_u64().unwrap_or(0);
        Some(match json["result"].as_str().or(json["error"]["type"].as_str())? {
            "created" | "not_found" => Self::Written { version, existed: false },
            "updated" | "deleted" => Self::Written { version, existed: true },
            "noop" => Self::Noop { version },
            "document_missing_exception" => Self::Missing,
            "version_conflict_engine_exception" => {
                Self::Conflict { version: json["error"]["current_version"].as_u64().unwrap_or(0) }
            }
            _ => return None,
        })
    }
}

/// The model of one document. Version 0 means that the document has never existed. A tombstone has
/// a version but no value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Register {
    version: u64,
    value: Option<u64>,
}

impl Register {
    /// Returns the result that `op` must have in this state, and the next state.
    fn apply(self, op: RegisterOp) -> (RegisterResult, Self) {
        let write_at = |version, value| {
            (
                RegisterResult::Written { version, existed: self.value.is_some() },
                Self { version, value },
            )
        };
        let write = |value| write_at(self.version + 1, Some(value));

        match (op, self.value) {
            (RegisterOp::Get, Some(value)) => {
                (RegisterResult::Found { version: self.version, value }, self)
            }
            (RegisterOp::Get | RegisterOp::Patch(_) | RegisterOp::Increment, None) => {
                (RegisterResult::Missing, self)
            }
            (RegisterOp::Patch(new), Some(old)) if new == old => {
                (RegisterResult::Noop { version: self.version }, self)
            }
            (RegisterOp::Put(value) | RegisterOp::Patch(value), _)
            | (RegisterOp::Create(value), None) => write(value),
            (RegisterOp::Increment, Some(value)) => write(value + 1),
            (RegisterOp::Delete, _) => write_at(self.version + 1, None),
            (RegisterOp::PutIfVersion { version, value }, _)
            | (RegisterOp::PutIfStamp { version, value }, Some(_))
                if version == self.version =>
            {
                write(value)
            }
            (RegisterOp::PutExternal { version, value }, _) if version > self.version => {
                write_at(version, Some(value))
            }
            _ => (RegisterResult::Conflict { version: self.version }, self),
        }
    }
}

impl Model for Register {
    type State = Self;
    type Op = (RegisterOp, RegisterResult);
    type Metadata = ();

    fn init() -> Self {
        Self::default()
    }

    fn step(state: &Self, &(op, observed): &Self::Op) -> (bool, Self) {
        let (expected, next) = state.apply(op);
        (observed == expected || observed == RegisterResult::Unknown, next)
    }
}

/// The operations on one document. Rejected operations are omitted, so a rejected write that took
/// effect shows up as a state that no operation explains.
#[derive(Debug, Default)]
pub struct RegisterHistory(Vec<Operation<Register>>);

impl RegisterHistory {
    pub fn push(&mut self, start: i64, end: i64, op: RegisterOp, observed: RegisterResult) {
        // A write with an unknown outcome never returns. The checker may then place it anywhere
        // after its start, including after all other operations, where it has no visible effect.
        let return_time = if observed == RegisterResult::Unknown { i64::MAX } else { end };
        self.0.push(Operation {
            client_id: None,
            call_time: start,
            return_time,
            op: (op, observed),
            metadata: None,
        });
    }

    pub fn check(&self) -> Result<(), &'static str> {
        // Linearizability implies this check, but a direct one is cheap and gives a clearer error.
        let mut contents = BTreeMap::new();
        for operation in &self.0 {
            if let RegisterResult::Found { version, value } = operation.op.1
                && *contents.entry(version).or_insert(value) != value
            {
                return Err("a version has two contents");
            }
        }

        porcupine_rs::check_operations(&self.0).then_some(()).ok_or("not linearizable")
    }
}

impl fmt::Display for RegisterHistory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|it| writeln!(f, "  {}..{} {:?}", it.call_time, it.return_time, it.op))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CREATED: RegisterResult = RegisterResult::Written { version: 1, existed: false };

    fn check(operations: &[(i64, i64, RegisterOp, RegisterResult)]) -> Result<(), &'static str> {
        let mut history = RegisterHistory::default();
        operations
            .iter()
            .for_each(|&(start, end, op, observed)| history.push(start, end, op, observed));
        history.check()
    }

    #[test]
    fn a_read_may_miss_a_write_only_while_it_is_in_flight() {
        assert_eq!(
            check(&[
                (1, 4, RegisterOp::Put(7), CREATED),
                (2, 3, RegisterOp::Get, RegisterResult::Missing)
            ]),
            Ok(())
        );
        assert!(
            check(&[
                (1, 2, RegisterOp::Put(7), CREATED),
                (3, 4, RegisterOp::Get, RegisterResult::Missing)
            ])
            .is_err()
        );
    }

    #[test]
    fn an_indeterminate_write_may_take_effect_late_but_is_never_undone() {
        let (put, found) = (
            (1, 2, RegisterOp::Put(7), RegisterResult::Unknown),
            RegisterResult::Found { version: 1, value: 7 },
        );
        assert_eq!(
            check(&[
                put,
                (3, 4, RegisterOp::Get, RegisterResult::Missing),
                (5, 6, RegisterOp::Get, found)
            ]),
            Ok(())
        );
        assert!(
            check(&[
                put,
                (3, 4, RegisterOp::Get, found),
                (5, 6, RegisterOp::Get, RegisterResult::Missing)
            ])
            .is_err()
        );
    }

    #[test]
    fn a_conflict_or_a_noop_must_have_been_true() {
        let put = (1, 2, RegisterOp::Put(7), CREATED);
        assert!(
            check(&[(1, 2, RegisterOp::Create(7), RegisterResult::Conflict { version: 0 })])
                .is_err()
        );
        assert!(
            check(&[put, (3, 4, RegisterOp::Patch(8), RegisterResult::Noop { version: 1 })])
                .is_err()
        );
    }
}
