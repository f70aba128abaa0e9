//! A two-byte bucket number for each document, which speeds up `terms` aggregations.
//!
//! Counting from this array avoids finding each document's row in the column and unpacking its
//! value.

use std::fmt::Debug;

use tantivy::DocId;
use tantivy::columnar::{self, Cardinality};

use super::Column;

/// The [`dense_ordinal`] of each document.
#[derive(Debug)]
pub(crate) struct DenseOrdinals(Vec<u16>);

/// Maps a missing value to 0, and a code or term ordinal to 1 plus its distance from `min_code`.
pub(crate) fn dense_ordinal(min_code: i64, code: Option<i64>) -> usize {
    code.map_or(0, |code| code.abs_diff(min_code) as usize + 1)
}

impl DenseOrdinals {
    /// Returns `None` if the column is multi-valued or sparse, or if its range of codes does not
    /// fit in 16 bits.
    pub(super) fn build(column: &Column) -> Option<Self> {
        let (min_code, code_spread) = column.min_and_spread();
        if code_spread >= u16::MAX.into() {
            return None;
        }
        match column {
            Column::Numeric(codes) => {
                Self::from_column(codes, |code| dense_ordinal(min_code, code))
            }
            Column::Terms(terms) => Self::from_column(terms.ords(), |ord| {
                dense_ordinal(min_code, ord.map(u64::cast_signed))
            }),
            Column::Empty => None,
        }
    }

    fn from_column<T: PartialOrd + Copy + Debug + Send + Sync + 'static>(
        column: &columnar::Column<T>,
        to_ordinal: impl Fn(Option<T>) -> usize,
    ) -> Option<Self> {
        let is_sparse = column.values.num_vals() < column.num_docs() / 8;
        if is_sparse || column.get_cardinality() == Cardinality::Multivalued {
            return None;
        }
        Some(Self((0..column.num_docs()).map(|doc| to_ordinal(column.first(doc)) as u16).collect()))
    }

    pub fn get(&self, doc: DocId) -> usize {
        self.0[doc as usize].into()
    }
}
