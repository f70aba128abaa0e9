//! Reads the values of a column for a batch of documents.

use std::ops::Range;

use tantivy::DocId;
use tantivy::columnar::column_index::Set;
use tantivy::columnar::{self, BytesColumn, ColumnIndex};

use super::aggregator::Shard;
use super::doc_set::BATCH_DOCS;
use super::field::Field;
use crate::index::{Column, for_each_term};
use crate::{Result, Segment};

const NANOS_PER_MILLI: i64 = 1_000_000;

/// A dictionary is compressed in blocks, so reading this many consecutive terms takes little longer
/// than reading one.
pub(super) const PAGE_TERMS: usize = 512;

/// Some values of the documents of a batch. Those of one document are together, in ascending order.
#[derive(Default)]
pub(super) struct Values {
    /// The position in the batch of each value's document.
    pub rows: Vec<u32>,
    /// Codes or term ordinals.
    codes: Vec<i64>,
    /// Which entries stand for the field's `missing` value. Empty if none does.
    is_missing: Vec<bool>,
    /// Whether a document can have several values.
    pub is_multi_valued: bool,
}

impl Values {
    /// Calls `visit` with the row and the code of each value, or `None` for the `missing` value.
    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(usize, Option<i64>) -> Result<()>) -> Result<()> {
        let mut values = self.rows.iter().zip(&self.codes);
        if self.is_missing.is_empty() {
            return values.try_for_each(|(row, code)| visit(*row as usize, Some(*code)));
        }
        values.zip(&self.is_missing).try_for_each(|((row, code), is_missing)| {
            visit(*row as usize, (!is_missing).then_some(*code))
        })
    }

    /// Replaces the contents of `out` with the result of `convert` for each value.
    #[inline]
    pub fn map_into<T: Copy + Default>(
        &self,
        out: &mut Vec<T>,
        mut convert: impl FnMut(Option<i64>) -> Result<T>,
    ) -> Result<()> {
        out.resize(self.codes.len(), T::default());
        let mut pairs = out.iter_mut().zip(&self.codes);
        if self.is_missing.is_empty() {
            return pairs.try_for_each(|(out, code)| convert(Some(*code)).map(|it| *out = it));
        }
        pairs.zip(&self.is_missing).try_for_each(|((out, code), is_missing)| {
            convert((!is_missing).then_some(*code)).map(|it| *out = it)
        })
    }

    fn clear(&mut self) {
        self.rows.clear();
        self.codes.clear();
        self.is_missing.clear();
    }
}

/// Reads one field in one segment. The codes of a `date_nanos` are converted to milliseconds.
pub(super) struct ValueReader {
    pub column: Column,
    has_missing: bool,
    is_nanos: bool,
    values: Values,
    /// Buffers for the rows of the column, and for term ordinals.
    column_rows: Vec<u32>,
    ordinals: Vec<u64>,
}

impl Default for ValueReader {
    fn default() -> Self {
        Self {
            column: Column::Empty,
            has_missing: false,
            is_nanos: false,
            values: Values::default(),
            column_rows: Vec::new(),
            ordinals: Vec::new(),
        }
    }
}

impl ValueReader {
    pub fn open(field: &Field, segment: &Segment) -> Result<Self> {
        let column = if field.is_mapped { segment.column(&field.path)? } else { Column::Empty };
        let has_missing = field.missing.is_some();
        Ok(Self { column, has_missing, is_nanos: field.is_nanos, ..Self::default() })
    }

    /// Returns `(min, spread)` such that every value that is read lies in `min..=min + spread`.
    pub fn min_and_spread(&self) -> (i64, u64) {
        let (min, spread) = self.column.min_and_spread();
        let max = self.convert(min.wrapping_add_unsigned(spread));
        (self.convert(min), max.abs_diff(self.convert(min)))
    }

    /// Converts a code of the column to the value that is read.
    pub fn convert(&self, code: i64) -> i64 {
        if self.is_nanos { code / NANOS_PER_MILLI } else { code }
    }

    pub fn has_value(&self, doc: DocId) -> bool {
        self.has_missing || self.index().is_some_and(|index| index.has_value(doc))
    }

    /// Calls `visit` with the values of `docs`: once, or several times if there are many.
    pub fn read(
        &mut self,
        docs: &[DocId],
        mut visit: impl FnMut(&Values) -> Result<()>,
    ) -> Result<()> {
        let mut next_row = 0;
        while next_row < docs.len() {
            next_row = self.find_rows(docs, next_row);
            self.read_codes();
            visit(&self.values)?;
        }
        Ok(())
    }

    fn index(&self) -> Option<&ColumnIndex> {
        column_index(&self.column)
    }

    /// Finds the rows of the column that hold the values of `docs[start..]`. Returns the position
    /// of the first document that was left for later.
    fn find_rows(&mut self, docs: &[DocId], start: usize) -> usize {
        let Self { values, column_rows, .. } = self;
        values.clear();
        column_rows.clear();
        let index = column_index(&self.column);
        values.is_multi_valued = matches!(index, Some(ColumnIndex::Multivalued(_)));
        if let Some(ColumnIndex::Full) = index {
            values.rows.extend(0..docs.len() as u32);
            column_rows.extend(docs);
            return docs.len();
        }
        for (row, doc) in docs.iter().enumerate().skip(start) {
            if column_rows.len() >= 4 * BATCH_DOCS {
                return row;
            }
            let found = match index {
                Some(ColumnIndex::Optional(index)) => {
                    index.rank_if_exists(*doc).map_or(0..0, |at| at..at + 1)
                }
                Some(index) => index.value_row_ids(*doc),
                None => 0..0,
            };
            // A missing value reads row 0, so that one bulk read still works.
            let is_missing = found.is_empty() && self.has_missing;
            for column_row in if is_missing { 0..1 } else { found } {
                column_rows.push(column_row);
                values.rows.push(row as u32);
                values.is_missing.extend(self.has_missing.then_some(is_missing));
            }
        }
        docs.len()
    }

    fn read_codes(&mut self) {
        let Values { rows, codes, is_multi_valued, .. } = &mut self.values;
        match &self.column {
            Column::Numeric(column) => read_rows(column, &self.column_rows, codes),
            Column::Terms(terms) => {
                read_rows(terms.ords(), &self.column_rows, &mut self.ordinals);
                codes.extend(self.ordinals.iter().map(|ordinal| ordinal.cast_signed()));
            }
            Column::Empty => codes.resize(rows.len(), 0),
        }
        if self.is_nanos {
            codes.iter_mut().for_each(|code| *code /= NANOS_PER_MILLI);
        }
        if *is_multi_valued {
            let mut start = 0;
            for document in rows.chunk_by(|one, other| one == other) {
                codes[start..start + document.len()].sort_unstable();
                start += document.len();
            }
        }
    }
}

fn column_index(column: &Column) -> Option<&ColumnIndex> {
    match column {
        Column::Numeric(codes) => Some(&codes.index),
        Column::Terms(terms) => Some(&terms.ords().index),
        Column::Empty => None,
    }
}

fn read_rows<T: PartialOrd + Copy + Default + std::fmt::Debug + 'static>(
    column: &columnar::Column<T>,
    rows: &[u32],
    out: &mut Vec<T>,
) {
    out.resize(rows.len(), T::default());
    let Some(first) = rows.first().filter(|_| column.values.num_vals() > 0) else { return };
    // This does not stop at the first gap, so that it is vectorised.
    let gaps = rows.iter().zip(*first..).fold(0, |gaps, (row, expected)| gaps | (row ^ expected));
    if gaps == 0 {
        column.values.get_range((*first).into(), out);
    } else {
        column.values.get_vals(rows, out);
    }
}

/// The ordinals of the page that contains `ordinal`.
pub(super) fn page_of(terms: &BytesColumn, ordinal: usize) -> Range<usize> {
    let first = ordinal - ordinal % PAGE_TERMS;
    first..terms.num_terms().min(first + PAGE_TERMS)
}

/// Looks terms up by ordinal, in any order. Each page of the dictionary is decoded once.
pub(super) struct TermLookup {
    terms: BytesColumn,
    /// The concatenated terms of each page, and the offsets at which they start and end.
    pages: Vec<Option<(Vec<u8>, Vec<usize>)>>,
}

impl TermLookup {
    /// Returns `None` unless the column holds terms.
    pub fn new(column: &Column) -> Option<Self> {
        let Column::Terms(terms) = column else { return None };
        Some(Self { terms: terms.clone(), pages: vec![None; terms.num_terms() / PAGE_TERMS + 1] })
    }

    pub fn term(&mut self, ordinal: usize, shard: &Shard<'_>) -> Result<&[u8]> {
        let (bytes, offsets) = match &mut self.pages[ordinal / PAGE_TERMS] {
            Some(page) => page,
            page => {
                let mut bytes = Vec::new();
                let mut offsets = vec![0];
                for_each_term(&self.terms, page_of(&self.terms, ordinal), |term| {
                    bytes.extend_from_slice(term);
                    offsets.push(bytes.len());
                    shard.charge_for_segment(term.len() + size_of::<usize>())
                })?;
                page.insert((bytes, offsets))
            }
        };
        Ok(&bytes[offsets[ordinal % PAGE_TERMS]..offsets[ordinal % PAGE_TERMS + 1]])
    }
}
