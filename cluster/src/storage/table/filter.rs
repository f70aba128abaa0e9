//! A split-block Bloom filter, which rules out about 99% of the keys that it does not contain.
//!
//! All of a key's bits lie in one block of 32 bytes, so a probe costs one cache miss.

use xxhash_rust::xxh3::xxh3_64;

const BITS_PER_KEY: usize = 10;
const BLOCK_BYTES: usize = 32;

/// The hash of a key. A lookup computes it once, and probes all filters with it.
#[derive(Clone, Copy, Debug)]
pub(super) struct KeyHash(u64);

impl KeyHash {
    pub fn of(key: &[u8]) -> Self {
        Self(xxh3_64(key))
    }

    /// The key's bits, as a byte's position and a mask. There is one in every word of the block.
    fn bits(self, filter_bytes: usize) -> impl Iterator<Item = (usize, u8)> {
        let block = ((self.0 >> 40) * (filter_bytes / BLOCK_BYTES) as u64) >> 24;
        (0..BLOCK_BYTES / 4).map(move |word| {
            let bit = (self.0 >> (5 * word)) as usize % 32;
            (block as usize * BLOCK_BYTES + 4 * word + bit / 8, 1 << (bit % 8))
        })
    }
}

/// Returns an empty filter with room for this many keys.
pub(super) fn with_capacity(keys: usize) -> Vec<u8> {
    vec![0; size_bytes(keys)]
}

pub(super) fn size_bytes(keys: usize) -> usize {
    (keys.max(1) * BITS_PER_KEY / 8).next_multiple_of(BLOCK_BYTES)
}

pub(super) fn insert(filter: &mut [u8], key: KeyHash) {
    key.bits(filter.len()).for_each(|(position, mask)| filter[position] |= mask);
}

pub(super) fn may_contain(filter: &[u8], key: KeyHash) -> bool {
    key.bits(filter.len())
        .all(|(position, mask)| filter.get(position).is_none_or(|byte| byte & mask != 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_passes_all_its_keys_and_few_others() {
        let hash = |key: u32| KeyHash::of(&key.to_be_bytes());
        let mut filter = with_capacity(3000);
        (0..3000).for_each(|key| insert(&mut filter, hash(key)));
        assert!((0..3000).all(|key| may_contain(&filter, hash(key))));
        assert!((3000..13_000).filter(|key| may_contain(&filter, hash(*key))).count() < 200);
    }
}
