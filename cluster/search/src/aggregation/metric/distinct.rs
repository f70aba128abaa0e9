//! Counts distinct 64-bit hashes: exactly up to a threshold, and beyond it with a HyperLogLog.
//!
//! The count depends only on the set of hashes, so every copy of a shard gives the same answer. The
//! HLL of Apache DataSketches would not: its estimate depends on the order of the values, and so on
//! the layout of the segments. Nor is it exact for small sets.

use pawl_proto::PartialAggregation;

#[expect(clippy::disallowed_types, reason = "no result depends on the order of the hashes")]
type Hashes = std::collections::HashSet<u64, foldhash::fast::RandomState>;

/// How many distinct values are counted exactly, and how many registers estimate more.
#[derive(Clone, Copy)]
pub(super) struct Precision {
    threshold: usize,
    /// There are `1 << index_bits` registers. The standard error is 1.04 over the square root of
    /// that number.
    index_bits: u32,
}

impl Precision {
    /// As in Elasticsearch, there are about five registers for each value of the threshold.
    pub fn new(threshold: usize) -> Self {
        let index_bits = (threshold * 16 / 3).next_power_of_two().ilog2().clamp(10, 18);
        Self { threshold, index_bits }
    }
}

pub(super) enum DistinctCounter {
    Exact(Hashes),
    /// The first bits of a hash choose a register, which holds the highest *rank* so far: the
    /// position of the first set bit in the rest of the hash.
    Registers(Vec<u8>),
}

impl Default for DistinctCounter {
    fn default() -> Self {
        Self::Exact(Hashes::default())
    }
}

impl DistinctCounter {
    #[inline]
    pub fn insert(&mut self, hash: u64, precision: Precision) {
        match self {
            Self::Exact(hashes) => {
                if hashes.insert(hash) && hashes.len() > precision.threshold {
                    self.use_registers(precision);
                }
            }
            Self::Registers(registers) => update(registers, hash, precision),
        }
    }

    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Exact(hashes) => hashes.capacity() * 10,
            Self::Registers(registers) => registers.len(),
        }
    }

    pub fn to_partial(&self) -> PartialAggregation {
        let mut partial = PartialAggregation::default();
        match self {
            Self::Exact(hashes) => {
                partial.exact_values.extend(hashes);
                // The order of a hash set differs between runs, and a message must not.
                partial.exact_values.sort_unstable();
            }
            Self::Registers(registers) => partial.sketch = Some(registers.clone().into()),
        }
        partial
    }

    pub fn merge(&mut self, partial: &PartialAggregation, precision: Precision) {
        if let Some(other) = &partial.sketch {
            self.use_registers(precision);
            if let Self::Registers(registers) = self {
                registers.iter_mut().zip(other).for_each(|(own, other)| *own = (*own).max(*other));
            }
        }
        partial.exact_values.iter().for_each(|hash| self.insert(*hash, precision));
    }

    pub fn count(&self, precision: Precision) -> u64 {
        match self {
            Self::Exact(hashes) => hashes.len() as u64,
            Self::Registers(registers) => {
                (estimate(registers, precision).round() as u64).max(precision.threshold as u64 + 1)
            }
        }
    }

    #[cold]
    fn use_registers(&mut self, precision: Precision) {
        if let Self::Exact(hashes) = self {
            let mut registers = vec![0; 1 << precision.index_bits];
            hashes.iter().for_each(|hash| update(&mut registers, *hash, precision));
            *self = Self::Registers(registers);
        }
    }
}

#[inline]
fn update(registers: &mut [u8], hash: u64, Precision { index_bits, .. }: Precision) {
    let rank = (hash << index_bits | 1 << (index_bits - 1)).leading_zeros() as u8 + 1;
    let register = &mut registers[(hash >> (u64::BITS - index_bits)) as usize];
    *register = rank.max(*register);
}

/// Otmar Ertl's improved estimator, which needs no table of bias corrections. Its correction for
/// saturated registers is left out, since 64-bit hashes do not saturate them.
fn estimate(registers: &[u8], precision: Precision) -> f64 {
    let max_rank = (u64::BITS - precision.index_bits) as usize + 1;
    let mut histogram = vec![0.0; max_rank + 1];
    registers.iter().for_each(|rank| histogram[usize::from(*rank).min(max_rank)] += 1.0);
    let size = registers.len() as f64;
    let used = histogram[1..].iter().rfold(0.0, |sum, count| (sum + count) / 2.0);

    // The unused registers contribute x + x^2 + 2x^4 + 4x^8 + ..., where x is their share.
    let mut power = histogram[0] / size;
    let mut unused = power;
    for exponent in 0..u64::BITS {
        power *= power;
        unused += power * (1_u64 << exponent) as f64;
    }
    size * size / (2.0 * std::f64::consts::LN_2) / (used + size * unused)
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    /// Counts the numbers below `count`, as three partitions with overlapping values would.
    fn count_distinct(count: u64, precision: Precision) -> u64 {
        let mut merged = DistinctCounter::default();
        for part in [0..count / 2, count / 3..count, 0..count.min(5)] {
            let mut counter = DistinctCounter::default();
            part.for_each(|value| counter.insert(xxh3_64(&value.to_le_bytes()), precision));
            merged.merge(&counter.to_partial(), precision);
        }
        merged.count(precision)
    }

    #[test]
    fn counts_are_exact_up_to_the_threshold_and_then_within_the_stated_error() {
        for (threshold, standard_error) in [(0, 0.033), (3000, 0.008), (40_000, 0.002)] {
            let precision = Precision::new(threshold as usize);
            for count in [0, threshold / 2, threshold] {
                assert_eq!(count_distinct(count, precision), count);
            }
            for count in [threshold + 1, 2 * threshold + 100, 50_000, 300_000] {
                let error = count_distinct(count, precision) as f64 / count as f64 - 1.0;
                assert!(error.abs() < 3.0 * standard_error, "{threshold}, {count}: {error}");
            }
        }
    }
}
