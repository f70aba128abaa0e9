//! Reads the values of a column, for many documents at once.

use tantivy::DocId;
use tantivy::columnar::column_index::Set;
use tantivy::columnar::{self, Cardinality, ColumnIndex};

use super::merge::BucketKey;
use crate::index::Column;
use crate::limits::MAX_VALUE_BYTES;
use crate::mapping::FieldKind;
use crate::{Result, scalar};

/// How often a value counts that a document has several times: once in a bucket, each time in a sum.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Duplicates {
    Skip,
    Keep,
}

/// Visits the codes or ordinals of each document in rising order, with the document's place in
/// `docs`. One that has none is visited once with none, if `with_missing`.
pub(super) fn for_each_value(
    column: &Column,
    docs: &[DocId],
    with_missing: bool,
    duplicates: Duplicates,
    mut visit: impl FnMut(usize, Option<i64>) -> Result<()>,
) -> Result<()> {
    fn visit_column<T: Ord + Copy + Default + std::fmt::Debug + Send + Sync + 'static>(
        column: &columnar::Column<T>,
        docs: &[DocId],
        with_missing: bool,
        duplicates: Duplicates,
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
            if duplicates == Duplicates::Skip {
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
        Column::Numeric(codes) => visit_column(codes, docs, with_missing, duplicates, visit),
        Column::Terms(terms) => {
            visit_column(terms.ords(), docs, with_missing, duplicates, |at, ord| {
                visit(at, ord.map(u64::cast_signed))
            })
        }
        Column::Empty if with_missing => (0..docs.len()).try_for_each(|at| visit(at, None)),
        Column::Empty => Ok(()),
    }
}

/// Visits the values of some codes or ordinals, which are in rising order.
pub(super) fn for_each_key(
    column: &Column,
    kind: &FieldKind,
    codes: impl Iterator<Item = i64>,
    mut visit: impl FnMut(BucketKey<'_>),
) -> Result<()> {
    match (column, kind) {
        (Column::Terms(terms), _) => {
            let ords: Vec<u64> = codes.map(i64::cast_unsigned).collect();
            let mut bytes = 0;
            terms.dictionary().sorted_ords_to_term_cb(&ords, |term| {
                bytes += term.len();
                if bytes <= MAX_VALUE_BYTES {
                    visit(BucketKey::Term(term));
                }
            })?;
            scalar::check_size_limit(bytes, "keys of the buckets")?;
        }
        (_, FieldKind::Number(numeric)) => {
            codes.for_each(|code| visit(BucketKey::Value(numeric.decode(code))));
        }
        _ => {}
    }
    Ok(())
}
