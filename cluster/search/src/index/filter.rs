//! A Bloom filter of a segment's keys.
//!
//! Each write must delete the previous version of its document, which could be in any segment. The
//! filter saves most of those dictionary lookups. It is a blocked filter: all bits of a key lie in
//! one 64-bit word, so a probe is one memory access.

use tantivy::directory::OwnedBytes;
use xxhash_rust::xxh3::xxh3_64;

const WORD_BYTES: usize = size_of::<u64>();
/// About 13 bits per key, for a false positive rate of about 1%.
const KEYS_PER_WORD: usize = 5;
const BITS_PER_KEY: usize = 5;

/// The hash of a key, computed once and valid for a filter of any size.
#[derive(Clone, Copy)]
pub(super) struct KeyHash {
    word_hash: u32,
    bits: u64,
}

impl KeyHash {
    pub fn of(key: &[u8]) -> Self {
        let hash = xxh3_64(key);
        let bits = (0..BITS_PER_KEY).fold(0, |bits, at| bits | 1 << ((hash >> (6 * at)) % 64));
        Self { word_hash: (hash >> 32) as u32, bits }
    }

    fn word_index(self, word_count: usize) -> usize {
        ((u64::from(self.word_hash) * word_count as u64) >> 32) as usize
    }
}

pub(super) struct KeyFilter(pub OwnedBytes);

impl KeyFilter {
    pub fn build(keys: &[KeyHash]) -> Vec<u8> {
        let mut words = vec![0_u64; keys.len().div_ceil(KEYS_PER_WORD)];
        let count = words.len();
        keys.iter().for_each(|key| words[key.word_index(count)] |= key.bits);
        words.into_iter().flat_map(u64::to_le_bytes).collect()
    }

    pub fn may_contain(&self, key: KeyHash) -> bool {
        let (words, _) = self.0.as_chunks::<WORD_BYTES>();
        let word = words.get(key.word_index(words.len()));
        word.is_some_and(|word| u64::from_le_bytes(*word) & key.bits == key.bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_false_negatives_and_few_false_positives() {
        let hashes: Vec<KeyHash> =
            (0..20_000_u32).map(|it| KeyHash::of(&it.to_be_bytes())).collect();
        let (present, absent) = hashes.split_at(10_000);
        let filter = KeyFilter(OwnedBytes::new(KeyFilter::build(present)));
        assert!(present.iter().all(|key| filter.may_contain(*key)));
        assert!(absent.iter().filter(|key| filter.may_contain(**key)).count() < 200);
    }
}
