//! The distribution of a set of numbers: exact while there are few, and otherwise a t-digest.

use datasketches::tdigest::TDigestMut;
use pawl_proto::PartialAggregation;

use crate::aggregation::definition::Partials;
use crate::{Error, Result};

/// The number of values that are kept as they are.
const MAX_EXACT_VALUES: usize = 1000;
/// No search has this many values. A higher count from a peer could overflow a digest's weights.
const MAX_WEIGHT: u64 = 1 << 53;

/// Every method that takes `k`, the t-digest's compression, must be given the same value.
pub(super) enum Quantiles {
    Exact(Vec<f64>),
    Digest(Box<TDigestMut>),
}

impl Default for Quantiles {
    fn default() -> Self {
        Self::Exact(Vec::new())
    }
}

impl Quantiles {
    pub fn insert(&mut self, value: f64, k: u16) {
        match self {
            Self::Exact(values) if values.len() < MAX_EXACT_VALUES => values.push(value),
            _ => self.digest(k).update(value),
        }
    }

    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Exact(values) => values.capacity() * size_of::<f64>(),
            Self::Digest(digest) => digest.estimated_size(),
        }
    }

    pub fn serialize(&mut self) -> PartialAggregation {
        let mut partial = PartialAggregation::default();
        match self {
            Self::Exact(values) => {
                partial.exact_values.extend(values.iter().map(|it| it.to_bits()))
            }
            Self::Digest(digest) => partial.sketch = Some(digest.serialize().into()),
        }
        partial
    }

    /// Merges the results of partitions, ready for [`quantile`](Self::quantile) and
    /// [`rank`](Self::rank).
    pub fn merge(partials: &Partials<'_>, k: u16) -> Result<Self> {
        let mut merged = Self::default();
        for partial in partials {
            let values = partial.exact_values.iter().map(|bits| f64::from_bits(*bits));
            values.filter(|value| value.is_finite()).for_each(|value| merged.insert(value, k));
            let Some(bytes) = &partial.sketch else { continue };
            let digest = merged.digest(k);
            let other = TDigestMut::deserialize(bytes).ok().filter(|other| {
                other.k() == k
                    && other.total_weight().saturating_add(digest.total_weight()) < MAX_WEIGHT
            });
            digest.merge(&other.ok_or_else(|| Error::unreadable("a t-digest is malformed"))?);
        }
        if let Self::Exact(values) = &mut merged {
            values.sort_unstable_by(f64::total_cmp);
        }
        Ok(merged)
    }

    /// The value that has this fraction of the values below it, or `None` if there are no values.
    pub fn quantile(&mut self, fraction: f64) -> Option<f64> {
        match self {
            Self::Exact(values) => {
                values.get((fraction * values.len() as f64) as usize).or(values.last()).copied()
            }
            Self::Digest(digest) => digest.quantile(fraction),
        }
    }

    /// The fraction of the values that are below `value`. Those that equal it count as half.
    pub fn rank(&mut self, value: f64) -> Option<f64> {
        match self {
            Self::Exact(values) if values.is_empty() => None,
            Self::Exact(values) => {
                let below = values.partition_point(|it| *it < value);
                let not_above = values.partition_point(|it| *it <= value);
                Some((below + not_above) as f64 / 2.0 / values.len() as f64)
            }
            Self::Digest(digest) => digest.rank(value),
        }
    }

    fn digest(&mut self, k: u16) -> &mut TDigestMut {
        if let Self::Exact(values) = self {
            let mut digest = TDigestMut::new(k).expect("the compression is at least 10");
            values.iter().for_each(|value| digest.update(*value));
            *self = Self::Digest(digest.into());
        }
        let Self::Digest(digest) = self else { unreachable!("the values were just converted") };
        digest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const K: u16 = 200;

    fn partial(values: impl Iterator<Item = f64>) -> PartialAggregation {
        let mut quantiles = Quantiles::default();
        values.for_each(|value| quantiles.insert(value, K));
        quantiles.serialize()
    }

    #[test]
    fn estimates_are_within_one_percentage_point() {
        // The cubes of the numbers below 100,000, in a scattered order, on three partitions.
        let cube = |at: u64| ((at * 7919 % 100_000) as f64).powi(3);
        let partials = [0..500, 500..40_000, 40_000..100_000].map(|part| partial(part.map(cube)));
        let mut merged = Quantiles::merge(&partials.each_ref(), K).unwrap();
        for fraction in (0..=100).map(|percent| f64::from(percent) / 100.0) {
            let rank = merged.quantile(fraction).unwrap().cbrt() / 100_000.0;
            assert!((rank - fraction).abs() < 0.01, "{fraction}: {rank}");
            let rank = merged.rank((fraction * 100_000.0).powi(3)).unwrap();
            assert!((rank - fraction).abs() < 0.01, "{fraction}: {rank}");
        }
    }

    #[test]
    fn a_damaged_digest_is_rejected_or_gives_an_answer() {
        let intact = partial((0..2000).map(f64::from));
        let bytes = intact.sketch.clone().unwrap();
        let mut rejected = 0;
        for bit in 0..8 * 96 {
            let mut bytes = bytes.to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            let damaged = PartialAggregation { sketch: Some(bytes.into()), ..intact.clone() };
            match Quantiles::merge(&[&damaged, &intact], K) {
                Ok(mut merged) => assert!(merged.quantile(0.5).and(merged.rank(7.0)).is_some()),
                Err(_) => rejected += 1,
            }
        }
        assert!(rejected > 0);
    }
}
