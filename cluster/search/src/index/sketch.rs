//! A byte for each document that says roughly where its code lies, so that a range has to read the
//! column only for the few documents near its ends.

use std::ops::RangeInclusive;

use tantivy::DocId;
use tantivy::columnar::{Cardinality, Column};

/// The step of a document without a value.
const NONE: u8 = u8::MAX;
/// The documents that one word of bits stands for.
const WORD: usize = 64;

/// The span of a column's codes, cut into equal steps.
#[derive(Debug)]
pub(crate) struct Sketch {
    codes: RangeInclusive<i64>,
    shift: u32,
    steps: Vec<[u8; WORD]>,
}

impl Sketch {
    /// There is none of a column in which a document has several values, or that is smaller than
    /// its sketch would be.
    pub(super) fn of(column: &Column<i64>) -> Option<Self> {
        let is_rare = column.values.num_vals() < column.num_docs() / 8;
        if is_rare || column.get_cardinality() == Cardinality::Multivalued {
            return None;
        }
        let codes = column.min_value()..=column.max_value();
        let spread = codes.end().abs_diff(*codes.start());
        let shift = (0..u64::BITS).find(|shift| spread >> shift < NONE.into())?;
        let mut sketch = Self { codes, shift, steps: Vec::new() };
        let step = |doc: DocId| {
            let code = (doc < column.num_docs()).then(|| column.first(doc)).flatten();
            code.map_or(NONE, |code| sketch.step(code))
        };
        let firsts = (0..column.num_docs()).step_by(WORD);
        let steps = firsts.map(|first| std::array::from_fn(|at| step(first + at as DocId)));
        sketch.steps = steps.collect();
        Some(sketch)
    }

    /// From the document `first` on, which starts a word, the bits of those that are surely within
    /// `codes` and of those that may be. The range must meet the column's span.
    pub fn words(
        &self,
        first: DocId,
        codes: &RangeInclusive<i64>,
    ) -> impl Iterator<Item = (u64, u64)> {
        let (start, end) = (*codes.start(), *codes.end());
        let (low, high) = (self.step(start), self.step(end));
        // An end is in doubt if its step also has codes that lie outside.
        let is_low_whole = start <= *self.codes.start() || self.step(start - 1) < low;
        let is_high_whole = end >= *self.codes.end() || self.step(end + 1) > high;
        let sure = (low + u8::from(!is_low_whole), high + u8::from(is_high_whole));
        self.steps[first as usize / WORD..]
            .iter()
            .map(move |steps| (between(steps, sure), between(steps, (low, high + 1))))
    }

    fn step(&self, code: i64) -> u8 {
        let (least, most) = (*self.codes.start(), *self.codes.end());
        (code.clamp(least, most).abs_diff(least) >> self.shift) as u8
    }
}

/// A bit for each step from one up to, and without, another.
fn between(steps: &[u8; WORD], (start, end): (u8, u8)) -> u64 {
    /// Multiplying by this gathers the lowest bits of eight bytes in the highest byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let mut flags = *steps;
    flags.iter_mut().for_each(|it| *it = u8::from((start <= *it) & (*it < end)));
    let bytes = flags.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it).wrapping_mul(GATHER));
    bytes.rfold(0, |word, byte| word << 8 | byte >> 56)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use tantivy::columnar::{ColumnarReader, ColumnarWriter, DynamicColumn};

    use super::*;

    fn column(values: &[Option<i64>]) -> Column<i64> {
        let (mut writer, mut bytes) = (ColumnarWriter::default(), Vec::new());
        for (doc, value) in (0..).zip(values) {
            value.inspect(|value| writer.record_numerical(doc, "n", *value));
        }
        writer.serialize(values.len() as u32, None, &mut bytes).unwrap();
        let columns = ColumnarReader::open(bytes).unwrap().read_columns("n").unwrap();
        let DynamicColumn::I64(column) = columns[0].open().unwrap() else { panic!("other type") };
        column
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn it_is_sure_only_of_matches_and_misses_none(
            values in prop::collection::vec(prop::option::of(any::<i64>()), 0..200),
            ends in any::<[i64; 2]>(),
            shift in prop_oneof![0..64u32, 54..58u32],
        ) {
            let values = values.into_iter().chain([Some(ends[0])]).map(|it| it.map(|it| it >> shift));
            let values: Vec<Option<i64>> = values.collect();
            let codes = ends[0].min(ends[1]) >> shift..=ends[0].max(ends[1]) >> shift;
            let sketch = Sketch::of(&column(&values)).unwrap();
            let words: Vec<(u64, u64)> = sketch.words(0, &codes).collect();
            for doc in 0..WORD * words.len() {
                let (sure, possible) = words[doc / WORD];
                let [sure, possible] = [sure, possible].map(|it| it >> (doc % WORD) & 1 == 1);
                let is_match = values.get(doc).copied().flatten().is_some_and(|it| codes.contains(&it));
                prop_assert!(sure <= is_match && is_match <= possible);
                prop_assert!(sure == possible || sketch.shift > 0);
            }
        }
    }
}
