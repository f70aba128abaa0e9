//! One key of a sort: its options, its type in an index, and the order of its values.

use std::borrow::Cow;
use std::cmp::Ordering;

use pawl_proto::Scalar;
use serde_json::Value;

use crate::date::DateFormat;
use crate::geo::{DistanceUnit, GeoPoint};
use crate::json::{self, JsonOptions};
use crate::limits::MAX_SORT_KEYS;
use crate::mapping::{DateContext, FieldKind, NumericKind};
use crate::{Error, Mapping, Result, scalar};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum SortBy {
    Score,
    Position,
    Field(String),
}

/// Where a document without the field sorts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Missing {
    First,
    Last,
    As(String),
}

/// How the values of a multi-valued field are reduced to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SortMode {
    Min,
    Max,
    Sum,
    Average,
    Median,
}

const MODES: [(&str, SortMode); 5] = [
    ("min", SortMode::Min),
    ("max", SortMode::Max),
    ("sum", SortMode::Sum),
    ("avg", SortMode::Average),
    ("median", SortMode::Median),
];

/// The options of `_geo_distance`.
#[derive(Clone, Debug)]
pub(super) struct DistanceSort {
    pub origins: Vec<GeoPoint>,
    pub unit: DistanceUnit,
    pub is_plane: bool,
}

#[derive(Clone, Debug)]
pub(super) struct SortKey {
    pub by: SortBy,
    pub is_descending: bool,
    pub mode: SortMode,
    pub missing: Missing,
    /// The type to assume in an index that does not map the field.
    unmapped_kind: Option<FieldKind>,
    /// `numeric_type`: the type that values are converted to.
    converted_kind: Option<FieldKind>,
    /// The format of the key's dates, in responses and in `search_after`.
    pub format: Option<DateFormat>,
    /// The nested objects that lead to the field, outermost first, each with its filter.
    pub nested: Vec<(String, Option<Value>)>,
    pub distance: Option<DistanceSort>,
    /// Whether the key is `_shard_doc`.
    pub needs_point_in_time: bool,
}

impl SortKey {
    pub fn parse(input: &Value) -> Result<Self> {
        let empty = Value::Object(Default::default());
        let (name, options) = match input {
            Value::String(name) => (name.as_str(), &empty),
            _ => json::single_field("sort", input)?,
        };
        let by = match name {
            "_score" => SortBy::Score,
            "_doc" | "_shard_doc" => SortBy::Position,
            "_script" => return Err(Error::unsupported(format!("a sort by [{name}]"))),
            path => SortBy::Field(path.into()),
        };
        let mut options = JsonOptions::with_shorthand("sort", "order", options)?;
        let order = options.choice("order", &[("asc", false), ("desc", true)])?;
        let is_descending = order.unwrap_or(by == SortBy::Score);
        let numeric_types =
            ["long", "unsigned_long", "double", "date", "date_nanos"].map(|it| (it, it));
        let mut key = Self {
            by,
            is_descending,
            mode: options.choice("mode", &MODES)?.unwrap_or(if is_descending {
                SortMode::Max
            } else {
                SortMode::Min
            }),
            missing: match options.text("missing")?.as_deref() {
                Some("_first") => Missing::First,
                Some("_last") | None => Missing::Last,
                Some(value) => Missing::As(value.into()),
            },
            unmapped_kind: options
                .text("unmapped_type")?
                .map(|name| FieldKind::from_name(&name))
                .transpose()?,
            converted_kind: options
                .choice("numeric_type", &numeric_types)?
                .map(FieldKind::from_name)
                .transpose()?,
            format: options.text("format")?.map(|format| DateFormat::new(&format)).transpose()?,
            nested: parse_nested(&mut options)?,
            distance: None,
            needs_point_in_time: name == "_shard_doc",
        };
        if name == "_geo_distance" {
            key.parse_distance(&mut options)?;
        }
        options.finish().map(|()| key)
    }

    fn parse_distance(&mut self, options: &mut JsonOptions<'_>) -> Result<()> {
        let unit = options
            .text("unit")?
            .map_or(Ok(DistanceUnit::METRES), |it| DistanceUnit::parse(&it))?;
        let is_plane =
            options.choice("distance_type", &[("arc", false), ("plane", true)])?.unwrap_or(false);
        options.allow_only("validation_method", &["strict"])?;
        self.unmapped_kind =
            options.parsed("ignore_unmapped")?.unwrap_or(false).then_some(FieldKind::GeoPoint);
        let [(path, points)] = options.take_remaining()[..] else {
            return Err(Error::parsing("[_geo_distance] must name exactly one field"));
        };
        let points = if points[0].is_number() {
            std::slice::from_ref(points)
        } else {
            json::as_list(points)
        };
        if !(1..=MAX_SORT_KEYS).contains(&points.len()) || self.mode == SortMode::Sum {
            return Err(Error::illegal(format!(
                "[_geo_distance] needs 1 to {MAX_SORT_KEYS} points, and a [mode] other than [sum]"
            )));
        }
        let origins =
            points.iter().map(|it| GeoPoint::from_json(it)?.checked()).collect::<Result<_>>()?;
        self.by = SortBy::Field(path.into());
        self.distance = Some(DistanceSort { origins, unit, is_plane });
        // A document without a point is infinitely far away.
        self.missing = if self.is_descending { Missing::First } else { Missing::Last };
        Ok(())
    }

    /// Whether the key computes a value from several, instead of picking one.
    pub fn is_arithmetic(&self) -> bool {
        !matches!(self.mode, SortMode::Min | SortMode::Max)
    }

    /// The type of the key's sort values in an index.
    pub fn kind<'a>(&'a self, mapping: &'a Mapping) -> Result<Cow<'a, FieldKind>> {
        let path = match &self.by {
            SortBy::Score => {
                return Ok(Cow::Owned(FieldKind::Number(NumericKind::Float { bits: 32 })));
            }
            SortBy::Position => return Ok(Cow::Owned(FieldKind::LONG)),
            SortBy::Field(path) => mapping.resolve(path),
        };
        let unmapped =
            || Error::incompatible(format!("No mapping found for [{path}] in order to sort on"));
        mapping.check_searchable(path)?;
        let mapped = mapping.column_kind(path)?;
        check_format(self.format.as_ref(), self.converted_kind.as_ref().or(mapped), path)?;
        let mismatch = |reason| Err(Error::illegal(format!("Cannot sort by [{path}]: {reason}")));
        match (mapped.or(self.unmapped_kind.as_ref()).ok_or_else(unmapped)?, &self.converted_kind) {
            (FieldKind::GeoPoint, _) if self.distance.is_some() => {
                Ok(Cow::Owned(FieldKind::DOUBLE))
            }
            (FieldKind::GeoPoint, _) => mismatch("use [_geo_distance] for a geo_point"),
            _ if self.distance.is_some() => mismatch("[_geo_distance] needs a geo_point"),
            (FieldKind::Number(_), Some(converted)) => Ok(Cow::Borrowed(converted)),
            (FieldKind::Number(NumericKind::Scaled { .. }), _) if self.is_arithmetic() => {
                Ok(Cow::Owned(FieldKind::DOUBLE))
            }
            (kind @ FieldKind::Number(_), _) => Ok(Cow::Borrowed(kind)),
            (_, Some(_)) => mismatch("[numeric_type] needs a numeric field"),
            _ if self.is_arithmetic() => {
                mismatch("the modes [sum], [avg] and [median] need a numeric field")
            }
            (kind, _) => Ok(Cow::Borrowed(kind)),
        }
    }

    /// Whether a missing value is below all others, whatever the direction.
    pub fn is_missing_lowest(&self) -> bool {
        (self.missing == Missing::First) != self.is_descending
    }

    pub fn compare(&self, one: &Scalar, other: &Scalar) -> Ordering {
        let order = scalar::compare(one, other);
        let is_flipped = one.value.is_some() != other.value.is_some() && self.is_missing_lowest();
        if is_flipped != self.is_descending { order.reverse() } else { order }
    }

    /// Parses one value of `search_after`.
    pub fn parse_after(&self, kind: &FieldKind, input: &Value) -> Result<Scalar> {
        let number =
            input.as_i64().map(i128::from).or(input.as_u64().map(i128::from)).map(scalar::integer);
        if let FieldKind::Number(numeric) = kind
            && let Some(missing) = rounded_missing_value(numeric, input)
        {
            return Ok(missing);
        }
        match (kind, input) {
            (_, Value::Null) => Ok(scalar::MISSING),
            (FieldKind::Number(date), Value::String(text)) if date.date_format().is_some() => {
                let date_context =
                    DateContext { format: self.format.clone(), ..DateContext::at(0) };
                // A missing date is rendered as an extreme number, which is quoted if the key has a
                // format.
                let extreme =
                    text.parse::<i64>().ok().filter(|it| [i64::MIN, i64::MAX].contains(it));
                Ok(scalar::integer(extreme.map_or_else(
                    || date.bounds(text, &date_context).map(|it| it.0),
                    |it| Ok(it.into()),
                )?))
            }
            (FieldKind::Number(NumericKind::Float { .. } | NumericKind::Scaled { .. }), _) => {
                kind.parse_scalar(&json::text("search_after", input)?)
            }
            (FieldKind::Number(_), Value::Number(json_number)) => {
                Ok(number.unwrap_or(scalar::real(json_number.as_f64().unwrap_or(0.0))))
            }
            _ => kind.parse_scalar(&json::text("search_after", input)?),
        }
    }
}

/// Rejects a `format` for a mapped field that is not a date.
fn check_format(format: Option<&DateFormat>, kind: Option<&FieldKind>, path: &str) -> Result<()> {
    match (format, kind) {
        (None, _) | (_, None) => Ok(()),
        (_, Some(FieldKind::Number(numeric))) if numeric.date_format().is_some() => Ok(()),
        _ => Err(Error::unsupported(format!("a [format] for [{path}], which is not a date field"))),
    }
}

/// Recognises a `search_after` value that stands for a missing number, and returns its exact value.
///
/// A missing number sorts as an extreme of its type, such as 2^63 - 1. A client that parses JSON
/// numbers as doubles sends that back rounded, and so just outside the type's range. The extremes
/// of a float come back as the strings `Infinity` and `-Infinity`.
fn rounded_missing_value(numeric: &NumericKind, input: &Value) -> Option<Scalar> {
    let text = json::text("search_after", input).ok()?;
    let (min, max) = numeric.extremes();
    let extremes = [min, max].map(|code| numeric.decode(code));

    // The previous page may have been sorted as a `long`, before a fraction widened the field.
    if *numeric == (NumericKind::Float { bits: 64 })
        && let Some(end) = [i64::MIN, i64::MAX].iter().position(|it| text == it.to_string())
    {
        return extremes.into_iter().nth(end);
    }

    // An integer within the type's range is exact, however close it is to an extreme.
    if let [Some(min), Some(max)] = extremes.each_ref().map(scalar::as_integer)
        && text.parse().is_ok_and(|exact: i128| (min..=max).contains(&exact))
    {
        return None;
    }

    let rounded: f64 = text.parse().ok()?;
    // serde_json's parsing can be off by one unit in the last place.
    let is_near = |real: f64| (rounded.next_down()..=rounded.next_up()).contains(&real);
    extremes.into_iter().find(|extreme| scalar::as_real(extreme).is_some_and(is_near))
}

fn parse_nested(options: &mut JsonOptions<'_>) -> Result<Vec<(String, Option<Value>)>> {
    // Before Elasticsearch 6.1 there was only one level.
    if let Some(path) = options.text("nested_path")? {
        return Ok(vec![(path.into(), options.take("nested_filter").cloned())]);
    }
    let Some(nested) = options.take("nested") else { return Ok(Vec::new()) };
    let mut options = JsonOptions::new("nested", nested)?;
    let outer = (options.required_text("path")?.into(), options.take("filter").cloned());
    let levels = [vec![outer], parse_nested(&mut options)?].concat();
    options.finish().map(|()| levels)
}
