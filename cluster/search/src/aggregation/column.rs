//! Reads the values of a column, for many documents at once.

use tantivy::DocId;
use tantivy::columnar::column_index::Set;
use tantivy::columnar::{self, Cardinality, ColumnIndex};

use super::merge::Key;
use crate::index::Column;
use crate::limits::VALUE_BYTES;
use crate::mapping::Kind;
use crate::{Result, scalar};

/// How often a value counts that a document has several times: once in a bucket, each time in a sum.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Repeats {
    Once,
    Each,
}

/// Visits the codes or ordinals of each document in rising order, with the document's place in
/// `docs`. One that has none is visited once with none, if `with_missing`.
pub(super) fn values(
    column: &Column,
    docs: &[DocId],
    with_missing: bool,
    repeats: Repeats,
    mut visit: impl FnMut(usize, Option<i64>) -> Result<()>,
) -> Result<()> {
    fn of<T: Ord + Copy + Default + std::fmt::Debug + Send + Sync + 'static>(
        column: &columnar::Column<T>,
        docs: &[DocId],
        with_missing: bool,
        repeats: Repeats,
        mut visit: impl FnMut(usize, Option<T>) -> Result<()>,
    ) -> Result<()> {
        let mut values = vec![T::default(); docs.len()];
        if column.get_cardinality() == Cardinality::Full {
            column.values.get_vals(docs, &mut values);
            return values
                .into_iter()
                .enumerate()
                .try_for_each(|(at, value)| visit(at, Some(value)));
        }
        if let ColumnIndex::Optional(index) = &column.index
            && column.values.num_vals() > 0
        {
            let rows: Vec<Option<u32>> =
                docs.iter().map(|doc| index.rank_if_exists(*doc)).collect();
            let filled: Vec<u32> = rows.iter().map(|row| row.unwrap_or(0)).collect();
            column.values.get_vals(&filled, &mut values);
            let found = rows.iter().zip(values).map(|(row, value)| row.map(|_| value)).enumerate();
            return found
                .filter(|(_, value)| value.is_some() || with_missing)
                .try_for_each(|(at, value)| visit(at, value));
        }
        for (at, doc) in docs.iter().enumerate() {
            values.clear();
            values.extend(column.values_for_doc(*doc));
            values.sort_unstable();
            if repeats == Repeats::Once {
                values.dedup();
            }
            values.iter().try_for_each(|value| visit(at, Some(*value)))?;
            if values.is_empty() && with_missing {
                visit(at, None)?;
            }
        }
        Ok(())
    }
    match column {
        Column::Codes(codes) => of(codes, docs, with_missing, repeats, visit),
        Column::Terms(terms) => of(terms.ords(), docs, with_missing, repeats, |at, ord| {
            visit(at, ord.map(u64::cast_signed))
        }),
        Column::Empty if with_missing => (0..docs.len()).try_for_each(|at| visit(at, None)),
        Column::Empty => Ok(()),
    }
}

/// Visits the values of some codes or ordinals, which are in rising order.
pub(super) fn keys(
    column: &Column,
    kind: &Kind,
    codes: impl Iterator<Item = i64>,
    mut visit: impl FnMut(Key<'_>),
) -> Result<()> {
    match (column, kind) {
        (Column::Terms(terms), _) => {
            let ords: Vec<u64> = codes.map(i64::cast_unsigned).collect();
            let mut bytes = 0;
            terms.dictionary().sorted_ords_to_term_cb(&ords, |term| {
                bytes += term.len();
                if bytes <= VALUE_BYTES {
                    visit(Key::Term(term));
                }
            })?;
            scalar::check_bytes(bytes, "keys of the buckets")?;
        }
        (_, Kind::Number(numeric)) => {
            codes.for_each(|code| visit(Key::Value(numeric.decode(code))));
        }
        _ => {}
    }
    Ok(())
}
