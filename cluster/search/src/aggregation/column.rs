//! Reads the values of a column for a batch of documents.

use tantivy::DocId;
use tantivy::columnar::column_index::Set;
use tantivy::columnar::{self, Cardinality, ColumnIndex};

use super::merge::BucketKey;
use crate::index::Column;
use crate::limits::MAX_VALUE_BYTES;
use crate::mapping::FieldKind;
use crate::{Result, scalar};

/// What to do with a value that occurs several times in one document. A bucket counts it once, and
/// a metric counts every occurrence.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Duplicates {
    Skip,
    Keep,
}

/// Calls `visit` with each document's index in `docs` and each of its codes or term ordinals, in
/// ascending order. If `with_missing`, a document without a value is visited once with `None`.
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

        // Exactly one value per document: the document id is also the row.
        if column.get_cardinality() == Cardinality::Full {
            column.values.get_vals(docs, &mut values);
            return values
                .into_iter()
                .enumerate()
                .try_for_each(|(at, value)| visit(at, Some(value)));
        }

        // At most one value per document. Documents without one read row 0, so that a single bulk
        // read still works, and their values are then discarded.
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

        // Otherwise, read one document at a time.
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

/// Calls `visit` with the key of each code or term ordinal. `codes` must be in ascending order.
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
            scalar::check_size_limit(bytes, "bucket keys")?;
        }
        (_, FieldKind::Number(numeric)) => {
            codes.for_each(|code| visit(BucketKey::Value(numeric.decode(code))));
        }
        _ => {}
    }
    Ok(())
}
