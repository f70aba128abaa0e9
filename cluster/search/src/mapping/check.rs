//! Decides whether a document may be written, and which fields must be inferred first.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::ControlFlow;

use foldhash::fast::FixedState;
use pawl_proto::InferredField;

use super::{Mapping, WalkEvent, ancestors};
use crate::tokens::{Token, Tokens, unquote};
use crate::{Error, Result};

/// A document that is about to be written. Both sources are JSON objects.
#[derive(Clone, Copy, Debug)]
pub struct CandidateDocument<'a> {
    /// The document's type.
    pub doc_type: &'a str,
    /// The source to be stored.
    pub source: &'a [u8],
    /// The source that it replaces, if any.
    pub previous: Option<&'a [u8]>,
}

impl Mapping {
    /// Whether [`check`](Self::check) has anything to do.
    pub fn is_enforced(&self) -> bool {
        self.is_enforced || self.successor.as_ref().is_some_and(|it| it.is_enforced)
    }

    /// Rejects a document that is incompatible with the mapping. Otherwise returns the fields that
    /// must be inferred or widened before it is written, of which there are usually none.
    ///
    /// The document is checked again with those fields in place, so a rejected document never
    /// decides a type.
    pub fn check(&self, candidate: CandidateDocument<'_>) -> Result<Vec<InferredField>> {
        let mut mapping = Cow::Borrowed(self);
        let mut added = Vec::new();
        loop {
            let missing = mapping.missing_fields(candidate)?;
            if missing.is_empty() {
                return self.check_successor(candidate).map(|()| added);
            }
            missing.iter().for_each(|field| mapping.to_mut().add_inferred(field));
            // A dynamic template may have given a field an invalid definition.
            if let Some(problem) = mapping.problems.get(self.problems.len()) {
                return Err(Error::invalid("mapper_parsing_exception", &problem.error));
            }
            mapping.check_limits(self)?;
            added.extend(missing);
        }
    }

    /// The fields that only the successor lacks are inferred when it indexes the document.
    fn check_successor(&self, candidate: CandidateDocument<'_>) -> Result<()> {
        let Some(successor) = self.successor.as_ref().filter(|it| it.is_enforced) else {
            return Ok(());
        };
        successor.check(candidate).map(drop).map_err(|error| {
            let reason = format!("the document does not fit the index's next mapping: {error}");
            Error::invalid("mapper_parsing_exception", reason)
        })
    }

    /// Whether the new fields of two writes can be added in one mapping update. No path of one may
    /// equal or enclose a path of the other, and all must fit within the field limit. Each write
    /// must already have passed [`check`](Self::check) on its own.
    pub fn can_add_together(&self, one: &[InferredField], other: &[InferredField]) -> bool {
        let is_inside = |inner: &[InferredField], outer: &[InferredField]| {
            let paths: BTreeSet<&str> = outer.iter().map(|field| field.path.as_str()).collect();
            inner.iter().any(|field| ancestors(&field.path).any(|path| paths.contains(path)))
        };
        let new_nodes: usize = one.iter().chain(other).map(|it| self.new_node_count(it)).sum();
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
                // A document may hold a value from before its field had a type. That value must not
                // block updates of the document's other fields.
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

    /// Returns the digests of the incompatible values in the source that is being replaced.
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

/// Hashes a value and its path. An update may reformat a value that it does not change, so the
/// digest ignores whitespace, escapes and the order of tokens.
fn value_digest(path: &str, value: &[u8]) -> u64 {
    let hash = |token| match token {
        Token::Scalar(text) => FixedState::default().hash_one((path, unquote(text))),
        Token::Open(byte) | Token::Close(byte) => FixedState::default().hash_one((path, byte)),
    };
    Tokens(value).map(hash).fold(0, u64::wrapping_add)
}
