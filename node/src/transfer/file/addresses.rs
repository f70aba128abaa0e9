//! Finds the lines of a file that stand for different documents, but would be written to one.

use sha2::{Digest, Sha256};

/// What a line does to the document at its address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effect {
    Document,
    Tombstone,
    /// An index, create or update action.
    Write,
    /// A delete action.
    Delete,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    /// A hash of the shard, the type and the id in the target.
    address: [u8; 11],
    number: u64,
    /// A hash of the index, the type and the routing in the file.
    origin: [u8; 4],
    effect: Effect,
}

impl Line {
    /// Actions apply in order, and may be about one document. Versions decide between the others.
    fn collides_with(&self, next: &Self) -> bool {
        self.address == next.address
            && match (self.effect, next.effect) {
                (Effect::Delete, _) | (Effect::Tombstone, Effect::Tombstone) => false,
                (Effect::Write, Effect::Write | Effect::Delete) => self.origin != next.origin,
                _ => true,
            }
    }
}

#[derive(Default)]
pub(super) struct Addresses(Vec<Line>);

impl Addresses {
    pub fn add(&mut self, number: u64, address: &str, origin: &str, effect: Effect) {
        self.0.push(Line { address: hash(address), number, origin: hash(origin), effect });
    }

    /// The numbers of each two lines of which one would replace or delete the other's document.
    pub fn collisions(mut self, mut take: impl FnMut(u64, u64)) {
        self.0.sort_unstable();
        for pair in self.0.windows(2).filter(|it| it[0].collides_with(&it[1])) {
            take(pair[0].number, pair[1].number);
        }
    }
}

fn hash<const BYTES: usize>(text: &str) -> [u8; BYTES] {
    *Sha256::digest(text).first_chunk().expect("it has 32 bytes")
}
