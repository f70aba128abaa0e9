//! A Bloom filter. It lets a lookup skip about 99% of the key blocks that do not contain its key.

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

const BITS_PER_KEY: usize = 10;
const PROBES: u32 = 6;

/// The hash of a key. A lookup computes it once, and probes the filters of all runs with it.
#[derive(Clone, Copy, Debug)]
pub(super) struct KeyHash(u64);

impl KeyHash {
    pub fn of(key: &[u8]) -> Self {
        Self(xxh3_64(key))
    }

    /// The positions of the key's bits in a filter, derived by double hashing.
    fn bits(self, filter_bytes: usize) -> impl Iterator<Item = usize> {
        let (first, step) = (self.0 as u32, (self.0 >> 32) as u32);
        let hashes = (0..PROBES).map(move |probe| first.wrapping_add(step.wrapping_mul(probe)));
        hashes.map(move |hash| ((u64::from(hash) * 8 * filter_bytes as u64) >> 32) as usize)
    }
}

pub(super) fn build(keys: impl ExactSizeIterator<Item = KeyHash>) -> Bytes {
    let filter_bytes = (keys.len() * BITS_PER_KEY).div_ceil(8);
    let mut filter = vec![0; filter_bytes];
    for bit in keys.flat_map(|key| key.bits(filter_bytes)) {
        filter[bit / 8] |= 1 << (bit % 8);
    }
    filter.into()
}

pub(super) fn may_contain(filter: &[u8], key: KeyHash) -> bool {
    key.bits(filter.len())
        .all(|bit| filter.get(bit / 8).is_none_or(|byte| byte >> (bit % 8) & 1 == 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_passes_all_its_keys_and_few_others() {
        let hash = |key: u32| KeyHash::of(&key.to_be_bytes());
        let filter = build((0..300).map(hash));
        assert!((0..300).all(|key| may_contain(&filter, hash(key))));
        assert!((300..10_300).filter(|key| may_contain(&filter, hash(*key))).count() < 200);
    }
}
