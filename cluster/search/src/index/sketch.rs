//! Column sketches, which speed up numeric range queries.
//!
//! A sketch divides the range of a column's codes into bins of equal width, and stores each
//! document's bin in one byte. A document in a bin that lies entirely inside or outside the query's
//! range is decided from that byte. The column is read only for documents in the two boundary bins.
//!
//! For histograms, a sketch also holds the column's rows in the order of their codes.

use std::ops::RangeInclusive;
use std::sync::OnceLock;

use tantivy::DocId;
use tantivy::columnar::{Cardinality, Column};

/// The bin of a document without a value.
const MISSING_BIN: u8 = u8::MAX;
/// The number of documents that one word of a bitset covers.
const DOCS_PER_WORD: usize = 64;

/// The bin of each document. A bin covers `1 << shift` consecutive codes.
#[derive(Debug)]
pub(crate) struct ColumnSketch {
    codes: RangeInclusive<i64>,
    shift: u32,
    bins: Vec<[u8; DOCS_PER_WORD]>,
    sorted_rows: OnceLock<Vec<u32>>,
}

impl ColumnSketch {
    /// A bin, and a position in the sorted rows.
    pub(super) const BYTES_PER_DOCUMENT: usize = 1 + size_of::<u32>();

    /// Returns `None` if the column is multi-valued, or so sparse that it is smaller than its
    /// sketch would be.
    pub(super) fn build(column: &Column<i64>) -> Option<Self> {
        let is_sparse = column.values.num_vals() < column.num_docs() / 8;
        if is_sparse || column.get_cardinality() == Cardinality::Multivalued {
            return None;
        }
        let codes = column.min_value()..=column.max_value();
        let code_spread = codes.end().abs_diff(*codes.start());
        let shift = (0..u64::BITS).find(|shift| code_spread >> shift < MISSING_BIN.into())?;
        let mut sketch = Self { codes, shift, bins: Vec::new(), sorted_rows: OnceLock::new() };
        let bin_of_doc = |doc: DocId| {
            let code = (doc < column.num_docs()).then(|| column.first(doc)).flatten();
            code.map_or(MISSING_BIN, |code| sketch.bin(code))
        };
        let word_starts = (0..column.num_docs()).step_by(DOCS_PER_WORD);
        let bins =
            word_starts.map(|first| std::array::from_fn(|at| bin_of_doc(first + at as DocId)));
        sketch.bins = bins.collect();
        Some(sketch)
    }

    /// Yields two words for each 64 documents from `first` on: the documents that are certainly
    /// within `codes`, and those that possibly are.
    ///
    /// `first` must be a multiple of 64, and `codes` must overlap the column's range.
    pub fn match_bits(
        &self,
        first: DocId,
        codes: &RangeInclusive<i64>,
    ) -> impl Iterator<Item = (u64, u64)> {
        let (start, end) = (*codes.start(), *codes.end());
        let (low, high) = (self.bin(start), self.bin(end));
        // A boundary bin is uncertain if it also covers codes outside the range.
        let is_low_covered = start <= *self.codes.start() || self.bin(start - 1) < low;
        let is_high_covered = end >= *self.codes.end() || self.bin(end + 1) > high;
        let certain = (low + u8::from(!is_low_covered), high + u8::from(is_high_covered));
        self.bins[first as usize / DOCS_PER_WORD..]
            .iter()
            .map(move |bins| (bins_in_range(bins, certain), bins_in_range(bins, (low, high + 1))))
    }

    /// Returns the rows of `column`, the sketch's own, in ascending order of their codes. They are
    /// sorted on first use.
    pub fn sorted_rows(&self, column: &Column<i64>) -> &[u32] {
        self.sorted_rows.get_or_init(|| {
            let mut rows: Vec<(i64, u32)> = column.values.iter().zip(0..).collect();
            rows.sort_unstable();
            rows.iter().map(|(_, row)| *row).collect()
        })
    }

    fn bin(&self, code: i64) -> u8 {
        let (min, max) = (*self.codes.start(), *self.codes.end());
        (code.clamp(min, max).abs_diff(min) >> self.shift) as u8
    }
}

/// Returns a bit for each document, which is set if its bin is in `start..end`.
fn bins_in_range(bins: &[u8; DOCS_PER_WORD], (start, end): (u8, u8)) -> u64 {
    /// Multiplying by this gathers the lowest bits of eight bytes in the highest byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let mut flags = *bins;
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
        fn certain_bits_are_matches_and_possible_bits_cover_all_matches(
            values in prop::collection::vec(prop::option::of(any::<i64>()), 0..200),
            ends in any::<[i64; 2]>(),
            shift in prop_oneof![0..64u32, 54..58u32],
        ) {
            let values = values.into_iter().chain([Some(ends[0])]).map(|it| it.map(|it| it >> shift));
            let values: Vec<Option<i64>> = values.collect();
            let codes = ends[0].min(ends[1]) >> shift..=ends[0].max(ends[1]) >> shift;
            let sketch = ColumnSketch::build(&column(&values)).unwrap();
            let words: Vec<(u64, u64)> = sketch.match_bits(0, &codes).collect();
            for doc in 0..DOCS_PER_WORD * words.len() {
                let (certain, possible) = words[doc / DOCS_PER_WORD];
                let [certain, possible] = [certain, possible].map(|it| it >> (doc % DOCS_PER_WORD) & 1 == 1);
                let is_match = values.get(doc).copied().flatten().is_some_and(|it| codes.contains(&it));
                prop_assert!(certain <= is_match && is_match <= possible);
                prop_assert!(certain == possible || sketch.shift > 0);
            }
        }
    }
}
