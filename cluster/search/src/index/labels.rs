//! Two bytes for each document that stand for its value, so that counting by value has neither to
//! find a document's row in the column nor to unpack it.

use std::fmt::Debug;

use tantivy::DocId;
use tantivy::columnar::{self, Cardinality};

use super::Column;

/// The [`label`] of each document.
#[derive(Debug)]
pub(crate) struct Labels(Vec<u16>);

/// Numbers codes or ordinals by their distance from the `least`, after 0 for a missing value.
pub(crate) fn label(least: i64, code: Option<i64>) -> usize {
    code.map_or(0, |code| code.abs_diff(least) as usize + 1)
}

impl Labels {
    /// There are none of a column in which a document has several values, that few documents have,
    /// or whose codes lie too far apart.
    pub(super) fn of(column: &Column) -> Option<Self> {
        let (least, spread) = column.span();
        if spread >= u16::MAX.into() {
            return None;
        }
        match column {
            Column::Codes(codes) => Self::read(codes, |code| label(least, code)),
            Column::Terms(terms) => {
                Self::read(terms.ords(), |ord| label(least, ord.map(u64::cast_signed)))
            }
            Column::Empty => None,
        }
    }

    fn read<T: PartialOrd + Copy + Debug + Send + Sync + 'static>(
        column: &columnar::Column<T>,
        label: impl Fn(Option<T>) -> usize,
    ) -> Option<Self> {
        let is_rare = column.values.num_vals() < column.num_docs() / 8;
        if is_rare || column.get_cardinality() == Cardinality::Multivalued {
            return None;
        }
        Some(Self((0..column.num_docs()).map(|doc| label(column.first(doc)) as u16).collect()))
    }

    pub fn get(&self, doc: DocId) -> usize {
        self.0[doc as usize].into()
    }
}
