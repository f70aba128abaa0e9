//! Optimistic concurrency control: checks an operation's condition, and assigns the next version.
//!
//! A tombstone keeps its document's version. So versions continue to increase across a delete, and
//! a late write with an older external version is still rejected.

use pawl_proto::operation::Condition;
use pawl_proto::rejection::Reason;
use pawl_proto::{Conflict, CurrentVersion, Document, Empty, ExternalCreate, Version};

/// Checks a condition against the stored document or tombstone.
pub(super) fn check(condition: Option<Condition>, stored: Option<&Document>) -> Result<(), Reason> {
    let version = stored.map(|document| document.version);
    let live = stored.filter(|document| document.source.is_some());
    let is_satisfied = match condition {
        None => true,
        Some(Condition::Absent(_)) => live.is_none(),
        Some(Condition::Version(expected)) => version == Some(expected),
        Some(Condition::External(provided)) => version.is_none_or(|version| provided > version),
        Some(Condition::ExternalGte(provided)) => version.is_none_or(|version| provided >= version),
        Some(Condition::ExternalCreate(ExternalCreate { version: provided, allows_equal })) => {
            live.is_none()
                && version.is_none_or(|it| provided > it || (allows_equal && provided == it))
        }
        Some(Condition::Stamp(expected)) => live.is_some_and(|live| live.stamp == expected),
    };
    if is_satisfied { Ok(()) } else { Err(conflict(stored)) }
}

/// Returns the version that an accepted write gives the document.
pub(super) fn next(
    condition: Option<Condition>,
    stored: Option<&Document>,
) -> Result<Version, Reason> {
    let incremented = || Version(stored.map_or(0, |document| document.version.0) + 1);
    let version = external(condition).unwrap_or_else(incremented);
    if version <= Version::MAX { Ok(version) } else { Err(Reason::VersionExhausted(Empty {})) }
}

/// Returns the version that the client supplied, if the condition uses external versioning.
pub(super) fn external(condition: Option<Condition>) -> Option<Version> {
    match condition {
        Some(Condition::External(provided) | Condition::ExternalGte(provided)) => Some(provided),
        Some(Condition::ExternalCreate(create)) => Some(create.version),
        _ => None,
    }
}

pub(super) fn conflict(stored: Option<&Document>) -> Reason {
    let current = stored.map(|document| CurrentVersion {
        version: document.version,
        stamp: document.stamp,
        deleted: document.source.is_none(),
    });
    Reason::Conflict(Conflict { current })
}

#[cfg(test)]
mod tests {
    use pawl_proto::{SeqNo, Stamp, Term};

    use super::*;

    const STAMP: Stamp = Stamp { term: Term(2), seq_no: SeqNo(7) };

    fn live(version: u64) -> Document {
        Document { source: Some("{}".into()), ..tombstone(version) }
    }

    fn tombstone(version: u64) -> Document {
        Document { version: Version(version), stamp: STAMP, ..Document::default() }
    }

    /// The version that a write assigns to a missing document, to a tombstone at version 5, and to
    /// a live document at version 5. `None` means that the write is rejected.
    fn versions(condition: Option<Condition>) -> [Option<u64>; 3] {
        [None, Some(tombstone(5)), Some(live(5))].map(|stored| {
            check(condition, stored.as_ref()).ok()?;
            Some(next(condition, stored.as_ref()).ok()?.0)
        })
    }

    #[test]
    fn a_version_continues_from_a_tombstone() {
        assert_eq!(versions(None), [Some(1), Some(6), Some(6)]);
        assert_eq!(versions(Some(Condition::Absent(Empty {}))), [Some(1), Some(6), None]);
    }

    #[test]
    fn an_expected_version_must_be_the_stored_one() {
        assert_eq!(versions(Some(Condition::Version(Version(5)))), [None, Some(6), Some(6)]);
        assert_eq!(versions(Some(Condition::Version(Version(4)))), [None; 3]);
        assert_eq!(versions(Some(Condition::Version(Version(6)))), [None; 3]);
    }

    #[test]
    fn an_external_version_must_increase_and_with_gte_may_be_equal() {
        assert_eq!(versions(Some(Condition::External(Version(9)))), [Some(9); 3]);
        assert_eq!(versions(Some(Condition::External(Version(5)))), [Some(5), None, None]);
        assert_eq!(versions(Some(Condition::ExternalGte(Version(5)))), [Some(5); 3]);
        assert_eq!(versions(Some(Condition::ExternalGte(Version(4)))), [Some(4), None, None]);
    }

    #[test]
    fn an_external_create_needs_no_live_document_and_a_version_above_the_tombstone() {
        let create = |version, allows_equal| {
            let create = ExternalCreate { version: Version(version), allows_equal };
            versions(Some(Condition::ExternalCreate(create)))
        };
        assert_eq!(create(9, false), [Some(9), Some(9), None]);
        assert_eq!(create(5, false), [Some(5), None, None]);
        assert_eq!(create(5, true), [Some(5), Some(5), None]);
        assert_eq!(create(4, true), [Some(4), None, None]);
    }

    #[test]
    fn a_stamp_matches_only_a_live_document_with_the_same_term_and_seq_no() {
        assert_eq!(versions(Some(Condition::Stamp(STAMP))), [None, None, Some(6)]);
        assert_eq!(versions(Some(Condition::Stamp(Stamp { term: Term(1), ..STAMP }))), [None; 3]);
    }

    #[test]
    fn the_last_version_does_not_wrap() {
        let last = live(Version::MAX.0);
        assert_eq!(next(None, Some(&last)), Err(Reason::VersionExhausted(Empty {})));
    }
}
