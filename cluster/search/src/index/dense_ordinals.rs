//! Two bytes for each document that stand for its value, so that counting by value has neither to
//! find a document's row in the column nor to unpack it.

use std::fmt::Debug;

use tantivy::DocId;
use tantivy::columnar::{self, Cardinality};

use super::Column;

/// The [`label`] of each document.
#[derive(Debug)]
pub(crate) struct DenseOrdinals(Vec<u16>);

/// Numbers codes or ordinals by their distance from the `min_code`, after 0 for a missing value.
pub(crate) fn dense_ordinal(min_code: i64, code: Option<i64>) -> usize {
    code.map_or(0, |code| code.abs_diff(min_code) as usize + 1)
}

impl DenseOrdinals {
    /// There are none of a column in which a document has several values, that few documents have,
    /// or whose codes lie too far apart.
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
