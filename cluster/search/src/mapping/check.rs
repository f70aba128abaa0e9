//! Decides whether a document may be written, and which fields the mapping must be given first.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::ControlFlow;

use foldhash::fast::FixedState;
use pawl_proto::InferredField;

use super::walk::unquote;
use super::{Mapping, WalkEvent, ancestors};
use crate::Result;
use crate::tokens::{Token, Tokens};

/// A document that is about to be written. Both sources are JSON objects.
#[derive(Clone, Copy, Debug)]
pub struct CandidateDocument<'a> {
    /// The document's type.
    pub doc_type: &'a str,
    /// What is to be stored.
    pub source: &'a [u8],
    /// What it replaces.
    pub previous: Option<&'a [u8]>,
}

impl Mapping {
    /// Whether [`check`](Self::check) has anything to do.
    pub fn is_enforced(&self) -> bool {
        self.is_enforced
    }

    /// Refuses a document that does not fit. Otherwise returns the fields that must be inferred or
    /// widened before it is written, which is usually none.
    ///
    /// The document is checked against the mapping that those fields would make, so a document
    /// that is refused never decides a type.
    pub fn check(&self, candidate: CandidateDocument<'_>) -> Result<Vec<InferredField>> {
        let (mut mapping, mut added) = (Cow::Borrowed(self), Vec::new());
        loop {
            let missing = mapping.missing_fields(candidate)?;
            if missing.is_empty() {
                return Ok(added);
            }
            missing.iter().for_each(|field| mapping.to_mut().add_inferred(field));
            mapping.check_field_limit(self)?;
            added.extend(missing);
        }
    }

    /// Whether two writes can have their fields added at once: neither's fields touch the other's,
    /// and there is surely room for all. Each has passed its [`check`](Self::check) by itself.
    pub fn can_add_together(&self, one: &[InferredField], other: &[InferredField]) -> bool {
        let is_inside = |inner: &[InferredField], outer: &[InferredField]| {
            let paths: BTreeSet<&str> = outer.iter().map(|field| field.path.as_str()).collect();
            inner.iter().any(|field| ancestors(&field.path).any(|path| paths.contains(path)))
        };
        // A text also has its `.keyword`.
        let new_nodes: usize =
            one.iter().chain(other).map(|field| self.new_node_count(&field.path) + 1).sum();
        new_nodes <= self.remaining_fields() && !is_inside(one, other) && !is_inside(other, one)
    }

    fn missing_fields(&self, candidate: CandidateDocument<'_>) -> Result<Vec<InferredField>> {
        let mut missing = Vec::new();
        let mut error = None;
        let stored = LazyCell::new(|| self.stored_incompatible_values(candidate));
        let is_already_stored =
            |path: &str, value: &[u8]| stored.contains(&value_digest(path, value));
        self.walk(candidate.doc_type, candidate.source, true, &mut |event| {
            match event {
                WalkEvent::NewField(field) => missing.push(field),
                // A document may hold a value from before its field had its type. That value stays,
                // and must not block updates of the document's other fields.
                WalkEvent::Incompatible { path, rejection: Some(rejection), .. }
                    if !(rejection.is_allowed_if_stored
                        && is_already_stored(path, rejection.value)) =>
                {
                    error.get_or_insert(rejection.error);
                    return ControlFlow::Break(());
                }
                _ => {}
            }
            ControlFlow::Continue(())
        });
        error.map_or(Ok(missing), Err)
    }

    /// The digests of the values that do not fit in the source that is being replaced.
    fn stored_incompatible_values(&self, candidate: CandidateDocument<'_>) -> BTreeSet<u64> {
        let mut digests = BTreeSet::new();
        self.walk(candidate.doc_type, candidate.previous.unwrap_or(b"{}"), true, &mut |event| {
            if let WalkEvent::Incompatible { path, rejection: Some(rejection), .. } = event {
                digests.insert(value_digest(path, rejection.value));
            }
            ControlFlow::Continue(())
        });
        digests
    }
}

/// Identifies a value at a path, whatever an update has done to its spacing, its escapes or the
/// order of its keys.
fn value_digest(path: &str, value: &[u8]) -> u64 {
    let hash = |token| match token {
        Token::Scalar(text) => FixedState::default().hash_one((path, unquote(text))),
        Token::Open(byte) | Token::Close(byte) => FixedState::default().hash_one((path, byte)),
    };
    Tokens(value).map(hash).fold(0, u64::wrapping_add)
}
