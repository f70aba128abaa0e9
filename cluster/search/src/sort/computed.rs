//! Sort values that are not simply the least or the greatest value in a document's own column: those
//! of nested documents, distances, converted numbers, sums, averages and medians.

use std::cell::RefCell;

use tantivy::DocId;

use super::key::{SortKey, SortMode};
use crate::geo::GeoPoint;
use crate::index::{Column, NestedJoin};
use crate::mapping::{NumericKind, real_code};
use crate::matcher::DocSelector;
use crate::scalar;

const NANOS_PER_MILLI: i64 = 1_000_000;

/// One step from documents to those of their children that pass a filter.
pub(super) struct NestedLevel {
    pub join: NestedJoin,
    pub filter: Option<RefCell<DocSelector>>,
}

pub(super) struct ComputedValues<'a> {
    pub key: &'a SortKey,
    pub levels: Vec<NestedLevel>,
    /// The column of the documents of the last level.
    pub column: Column,
    /// The type of a numeric field.
    pub field_kind: Option<&'a NumericKind>,
    /// The type of numeric sort values.
    pub sort_kind: Option<&'a NumericKind>,
}

impl ComputedValues<'_> {
    /// Returns a document's sort value, as a code of `sort_kind` or as a term ordinal.
    pub fn value(&self, doc: DocId) -> Option<i64> {
        let mut values = Vec::new();
        self.gather(&self.levels, doc, &mut values);
        values.sort_unstable();
        let middle = values.get(values.len().checked_sub(1)? / 2..=values.len() / 2)?;
        match self.key.mode {
            SortMode::Min => values.first().copied(),
            SortMode::Max => values.last().copied(),
            SortMode::Sum => Some(quotient(self.sort_kind?, &values, 1)),
            SortMode::Average => Some(quotient(self.sort_kind?, &values, values.len())),
            SortMode::Median => Some(quotient(self.sort_kind?, middle, middle.len())),
        }
    }

    fn gather(&self, levels: &[NestedLevel], doc: DocId, values: &mut Vec<i64>) {
        if let Some((NestedLevel { join, filter }, inner)) = levels.split_first() {
            let passes =
                |child: &DocId| filter.as_ref().is_none_or(|it| it.borrow_mut().matches(*child));
            return join
                .children(doc)
                .filter(passes)
                .for_each(|child| self.gather(inner, child, values));
        }
        match (&self.column, &self.key.distance) {
            (Column::Numeric(codes), Some(sort)) => {
                let measure =
                    if sort.is_plane { GeoPoint::plane_distance_to } else { GeoPoint::distance_to };
                for point in codes.values_for_doc(doc).map(GeoPoint::from_code) {
                    values.extend(
                        sort.origins.iter().map(|it| real_code(measure(*it, point) / sort.unit.0)),
                    );
                }
            }
            (Column::Numeric(codes), None) => {
                values.extend(codes.values_for_doc(doc).map(|code| self.convert(code)))
            }
            (Column::Terms(terms), _) => values.extend(terms.term_ords(doc).map(u64::cast_signed)),
            (Column::Empty, _) => {}
        }
    }

    fn convert(&self, code: i64) -> i64 {
        match self.field_kind.zip(self.sort_kind) {
            Some((NumericKind::Date(_), NumericKind::DateNanos(_))) => {
                code.saturating_mul(NANOS_PER_MILLI)
            }
            Some((NumericKind::DateNanos(_), NumericKind::Date(_))) => code / NANOS_PER_MILLI,
            Some((from, to)) if !std::ptr::eq(from, to) => {
                let value = from.decode(code);
                let (ceil, floor) = to.bounds_of(&value);
                // A fraction is cut off, as in Java.
                saturate(if scalar::as_real(&value) < Some(0.0) { ceil } else { floor })
            }
            _ => code,
        }
    }
}

/// The code of the sum of some values, divided by `divisor`. An integer is rounded to the nearest.
fn quotient(kind: &NumericKind, codes: &[i64], divisor: usize) -> i64 {
    if let NumericKind::Float { bits } = kind {
        let real = codes.iter().map(|code| kind.to_real(*code)).sum::<f64>() / divisor as f64;
        return real_code(if *bits <= 32 { f64::from(real as f32) } else { real });
    }
    let sum: i128 = codes.iter().filter_map(|code| scalar::as_integer(&kind.decode(*code))).sum();
    let divisor = divisor as i128;
    let rounded = (2 * sum + divisor).div_euclid(2 * divisor);
    saturate(kind.bounds_of(&scalar::integer(rounded.clamp(i64::MIN.into(), u64::MAX.into()))).0)
}

fn saturate(code: i128) -> i64 {
    code.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}
