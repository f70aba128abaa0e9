//! Finds the bucket of a date without calendar arithmetic.
//!
//! Time is divided into *bins*, whose width is a power of two and no more than that of a bucket. A
//! bin therefore overlaps at most two buckets, unless the clocks change in it. A direct-mapped cache
//! holds the boundary and the two keys of each bin, so a lookup is a shift and a comparison.

use super::rounding::DateRounding;
use crate::Result;
use crate::aggregation::aggregator::Shard;

/// The most bins that are cached. They take 3 MiB.
const MAX_BINS: u64 = 1 << 17;

#[derive(Clone, Copy)]
struct Bin {
    /// The bin's first instant, shifted right.
    number: i64,
    /// The instant from which the second key applies.
    boundary: i64,
    keys: [u32; 2],
}

pub(super) struct DateKeyCache {
    shift: u32,
    /// The length is a power of two.
    bins: Vec<Option<Bin>>,
}

impl DateKeyCache {
    pub fn new(rounding: &DateRounding) -> Self {
        Self { shift: rounding.unit.min_millis().ilog2(), bins: vec![None] }
    }

    /// Makes room for the dates of a segment, which lie within `spread` milliseconds.
    pub fn reserve(&mut self, spread: u64, max_doc: u32, shard: &Shard<'_>) -> Result<()> {
        let needed = (spread >> self.shift).min(max_doc.into()) + 2;
        let needed = needed.min(MAX_BINS).next_power_of_two() as usize;
        if needed > self.bins.len() {
            shard.charge((needed - self.bins.len()) * size_of::<Option<Bin>>())?;
            self.bins = vec![None; needed];
        }
        Ok(())
    }

    /// Returns the key number of an instant. `number` gives that of a bucket's key.
    #[inline]
    pub fn get(
        &mut self,
        instant: i64,
        rounding: &DateRounding,
        number: impl FnMut(i64) -> u32,
    ) -> u32 {
        let bin_number = instant >> self.shift;
        let slot = bin_number as usize & (self.bins.len() - 1);
        match &self.bins[slot] {
            Some(bin) if bin.number == bin_number => bin.keys[usize::from(instant >= bin.boundary)],
            _ => self.load(instant, slot, rounding, number),
        }
    }

    /// Like [`get`](Self::get), but also returns an instant up to which the key stays the same.
    pub fn get_with_end(
        &mut self,
        instant: i64,
        rounding: &DateRounding,
        number: impl FnMut(i64) -> u32,
    ) -> (u32, i64) {
        let key = self.get(instant, rounding, number);
        let cached = |number: i64| {
            self.bins[number as usize & (self.bins.len() - 1)].filter(|bin| bin.number == number)
        };
        // A bucket usually ends at the boundary of this bin, or of one of the next two.
        let bins = (instant >> self.shift..=i64::MAX).take(3).map_while(cached);
        let mut bins = bins.take_while(|bin| bin.keys[usize::from(bin.boundary <= instant)] == key);
        let end = bins.find(|bin| bin.boundary > instant && bin.keys[1] != key);
        let end = end.map_or_else(|| rounding.span(instant).end, |bin| bin.boundary);
        (key, instant.max(end - 1))
    }

    #[cold]
    fn load(
        &mut self,
        instant: i64,
        slot: usize,
        rounding: &DateRounding,
        mut number: impl FnMut(i64) -> u32,
    ) -> u32 {
        let first = instant >> self.shift << self.shift;
        let last = first | ((1 << self.shift) - 1);
        let mut span = rounding.span(first);
        let mut bin =
            Bin { number: first >> self.shift, boundary: first, keys: [number(span.key); 2] };
        let mut key = span.key;
        while span.end <= last && span.end < i64::MAX {
            let start = span.end;
            span = rounding.span(start);
            if span.key == key {
                continue;
            }
            // A third bucket does not fit, so the dates of this bin are rounded one by one.
            if bin.boundary > first {
                return number(rounding.round(instant));
            }
            key = span.key;
            bin.boundary = start;
            bin.keys[1] = number(key);
        }
        self.bins[slot] = Some(bin);
        bin.keys[usize::from(instant >= bin.boundary)]
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::super::rounding::Unit;
    use super::*;
    use crate::date::parse_zone;

    const HOUR_MS: i64 = 3_600_000;

    fn millis(text: &str) -> i64 {
        text.parse::<Timestamp>().unwrap().as_millisecond()
    }

    #[test]
    fn the_cache_agrees_with_the_calendar_where_the_clocks_change() {
        let units = [Unit::Clock(HOUR_MS), Unit::Day, Unit::Months(1), Unit::Fixed(7 * HOUR_MS)];
        for (zone, change) in [
            ("Europe/Oslo", "2024-10-27T01:00Z"),
            // The clocks change by half an hour, skip midnight, skip a day, and return to yesterday.
            ("Australia/Lord_Howe", "2024-04-06T15:00Z"),
            ("America/Sao_Paulo", "2018-11-04T03:00Z"),
            ("Pacific/Apia", "2011-12-30T10:00Z"),
            ("America/St_Johns", "2010-11-07T02:31Z"),
        ] {
            for unit in units {
                let rounding = DateRounding { unit, zone: parse_zone(zone).unwrap(), offset: 0 };
                let mut cache = DateKeyCache::new(&rounding);
                cache.bins = vec![None; 16];
                let number = |key: i64| (key / 60_000) as u32;
                for instant in (-600..600).map(|step| millis(change) + step * 300_000) {
                    let key = rounding.round(instant);
                    assert!(
                        key <= instant && rounding.round(key) == key,
                        "{zone} {unit:?} {instant}"
                    );
                    let (cached, end) = cache.get_with_end(instant, &rounding, number);
                    assert_eq!(
                        (cached, rounding.round(end)),
                        (number(key), key),
                        "{zone} {unit:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn the_extreme_instants_have_buckets() {
        for unit in [Unit::Fixed(1), Unit::Week, Unit::Months(12), Unit::Fixed(1 << 60)] {
            let rounding =
                DateRounding { unit, zone: parse_zone("Europe/Oslo").unwrap(), offset: -5 };
            let mut cache = DateKeyCache::new(&rounding);
            for instant in [i64::MIN, i64::MAX] {
                let key = rounding.round(instant);
                assert_eq!(cache.get(instant, &rounding, |it| (it == key).into()), 1);
                assert!(rounding.next(key).is_none_or(|next| next > key));
            }
        }
    }
}
