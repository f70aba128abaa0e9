//! Decides whether a document may be written, and which fields the mapping must be given first.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use indexmap::IndexMap;
use pawl_proto::InferredField;

use super::walk::unquote;
use super::{Event, Mapping};
use crate::Result;
use crate::tokens::{Token, Tokens};

/// A document that is about to be written. Both sources are JSON objects.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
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
    pub fn check(&self, candidate: Candidate<'_>) -> Result<Vec<InferredField>> {
        let mut added = self.missing_fields(candidate)?;
        while !added.is_empty() {
            let inferred = [&self.inferred[..], &added].concat();
            let extended = Self::new(&self.declared, &inferred, self.settings.clone());
            extended.check_size_after(self)?;
            let more = extended.missing_fields(candidate)?;
            if more.is_empty() {
                break;
            }
            added.extend(more);
        }
        Ok(added)
    }

    fn missing_fields(&self, candidate: Candidate<'_>) -> Result<Vec<InferredField>> {
        let mut missing = IndexMap::new();
        let mut error = None;
        let mut stored_misfits = None;
        self.walk(candidate.doc_type, candidate.source, true, &mut |event| match event {
            _ if error.is_some() => {}
            // Past this many, the limit on fields refuses the document.
            Event::New(field) if missing.len() <= self.settings.fields => {
                missing.entry(field.path.clone()).or_insert(field);
            }
            // A document may hold a value from before its field was inferred. That value stays,
            // and must not block updates of the document's other fields.
            Event::Misfit { path, refusal: Some(refusal), .. } => {
                let stored = stored_misfits.get_or_insert_with(|| self.stored_misfits(candidate));
                if refusal.is_declared || !stored.contains(&digest(path, refusal.value)) {
                    error = Some(refusal.error);
                }
            }
            _ => {}
        });
        error.map_or_else(|| Ok(missing.into_values().collect()), Err)
    }

    /// The digests of the values that do not fit in the source that is being replaced.
    fn stored_misfits(&self, candidate: Candidate<'_>) -> BTreeSet<u64> {
        let mut digests = BTreeSet::new();
        self.walk(candidate.doc_type, candidate.previous.unwrap_or(b"{}"), true, &mut |event| {
            if let Event::Misfit { path, refusal: Some(refusal), .. } = event {
                digests.insert(digest(path, refusal.value));
            }
        });
        digests
    }
}

/// Identifies a value at a path, whatever an update has done to its spacing, its escapes or the
/// order of its keys.
fn digest(path: &str, value: &[u8]) -> u64 {
    let hash = |token| match token {
        Token::Scalar(text) => FixedState::default().hash_one((path, unquote(text))),
        Token::Open(byte) | Token::Close(byte) => FixedState::default().hash_one((path, byte)),
    };
    Tokens(value).map(hash).fold(0, u64::wrapping_add)
}
