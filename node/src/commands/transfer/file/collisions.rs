//! Finds lines of a file that describe different documents, but would be written to the same one.
//!
//! This can happen if ids repeat, or if the import merges indices, types or shards. The detector
//! keeps 24 bytes of hashes and position for each line, sorts them, and compares neighbours.

use sha2::{Digest, Sha256};

/// What a line does to the document at its address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LineEffect {
    Document,
    Tombstone,
    /// An index, create or update action.
    Write,
    /// A delete action.
    Delete,
}

/// The field order makes these sort by address, and then by position in the file.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LineTarget {
    /// A hash of the shard, the type and the id in the target.
    address: [u8; 11],
    line_number: u64,
    /// A hash of the index, the type and the routing in the file.
    origin: [u8; 4],
    effect: LineEffect,
}

impl LineTarget {
    /// Whether this line conflicts with `next`, which follows it in sorted order.
    ///
    /// Bulk actions are applied in order, so several may address one document, provided that they
    /// also did so in the file. Of two documents, or a document and a tombstone, only one would
    /// survive, as decided by their versions.
    fn collides_with(&self, next: &Self) -> bool {
        self.address == next.address
            && match (self.effect, next.effect) {
                (LineEffect::Delete, _) | (LineEffect::Tombstone, LineEffect::Tombstone) => false,
                (LineEffect::Write, LineEffect::Write | LineEffect::Delete) => {
                    self.origin != next.origin
                }
                _ => true,
            }
    }
}

#[derive(Default)]
pub(super) struct CollisionDetector(Vec<LineTarget>);

impl CollisionDetector {
    pub fn add(&mut self, line_number: u64, address: &str, origin: &str, effect: LineEffect) {
        self.0.push(LineTarget {
            address: hash(address),
            line_number,
            origin: hash(origin),
            effect,
        });
    }

    /// Calls `visit` with the numbers of each pair of lines in which one would replace or delete
    /// the other's document.
    pub fn for_each_collision(mut self, mut visit: impl FnMut(u64, u64)) {
        self.0.sort_unstable();
        for pair in self.0.windows(2).filter(|it| it[0].collides_with(&it[1])) {
            visit(pair[0].line_number, pair[1].line_number);
        }
    }
}

fn hash<const BYTES: usize>(text: &str) -> [u8; BYTES] {
    *Sha256::digest(text).first_chunk().expect("a SHA-256 digest has 32 bytes")
}
