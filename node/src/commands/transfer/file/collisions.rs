//! Finds the lines of a file that stand for different documents, but would be written to one.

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
    /// Actions apply in order, and may be about one document. Versions decide between the others.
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

    /// The numbers of each two lines of which one would replace or delete the other's document.
    pub fn for_each_collision(mut self, mut visit: impl FnMut(u64, u64)) {
        self.0.sort_unstable();
        for pair in self.0.windows(2).filter(|it| it[0].collides_with(&it[1])) {
            visit(pair[0].line_number, pair[1].line_number);
        }
    }
}

fn hash<const BYTES: usize>(text: &str) -> [u8; BYTES] {
    *Sha256::digest(text).first_chunk().expect("it has 32 bytes")
}
