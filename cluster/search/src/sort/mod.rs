//! The `sort` of a search: parsing it, comparing hits, and rendering their sort values.
//!
//! A sort takes three forms:
//!
//! 1. [`Sort`] is the request's list of keys. It compares hits from any partition by their
//!    [`Scalar`] values, so the coordinating node merges results with it.
//! 2. [`BoundSort`] adds the type that one index's mapping gives each key.
//! 3. A [`Ranker`], in `rank.rs`, maps one key's values in one segment to integers, which are much
//!    cheaper to compare.
//!
//! Hits with equal keys are ordered by *position*: the partition's ordinal, then the document's
//! number within the snapshot. So the order is total, and paging through a fixed snapshot neither
//! skips nor repeats a hit.

mod rank;

use std::borrow::Cow;
use std::cmp::Ordering;

use pawl_proto::{Hit, Scalar};
use serde_json::Value;

pub(crate) use rank::{Rank, Ranker};

use crate::date::DateFormat;
use crate::index::LeafSegment;
use crate::json::{self, JsonOptions};
use crate::limits::MAX_SORT_KEYS;
use crate::mapping::{DateContext, FieldKind, INDEX, NumericKind};
use crate::{Error, IndexSnapshot, Mapping, Result, Segment, scalar};

#[derive(Clone, Debug, PartialEq, Eq)]
enum SortBy {
    Score,
    Position,
    Field(String),
}

/// Where a document without the field sorts.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Missing {
    First,
    Last,
    As(String),
}

#[derive(Clone, Debug)]
struct SortKey {
    by: SortBy,
    is_descending: bool,
    /// Whether a multi-valued field sorts by its greatest value rather than its least.
    uses_max: bool,
    missing: Missing,
    /// The type to assume in an index that does not map the field.
    unmapped_kind: Option<FieldKind>,
    /// The format of the key's dates, in responses and in `search_after`.
    format: Option<DateFormat>,
}

/// The `sort` of a request.
#[derive(Clone, Debug)]
pub struct Sort {
    keys: Vec<SortKey>,
}

/// A sort, with the type of each key in one index.
pub(crate) struct BoundSort<'a> {
    pub sort: &'a Sort,
    index: &'a str,
    kinds: Vec<Cow<'a, FieldKind>>,
}

impl SortKey {
    fn parse(input: &Value) -> Result<Self> {
        let empty = Value::Object(Default::default());
        let (name, options) = match input {
            Value::String(name) => (name.as_str(), &empty),
            _ => json::single_field("sort", input)?,
        };
        let by = match name {
            "_score" => SortBy::Score,
            "_doc" | "_shard_doc" => SortBy::Position,
            "_script" | "_geo_distance" => {
                return Err(Error::unsupported(format!("a sort by [{name}]")));
            }
            path => SortBy::Field(path.into()),
        };
        let mut options = JsonOptions::with_shorthand("sort", "order", options)?;
        let order = options.choice("order", &[("asc", false), ("desc", true)])?;
        let is_descending = order.unwrap_or(by == SortBy::Score);
        let key = Self {
            by,
            is_descending,
            uses_max: options
                .choice("mode", &[("min", false), ("max", true)])?
                .unwrap_or(is_descending),
            missing: match options.text("missing")?.as_deref() {
                Some("_first") => Missing::First,
                Some("_last") | None => Missing::Last,
                Some(value) => Missing::As(value.into()),
            },
            unmapped_kind: options
                .text("unmapped_type")?
                .map(|name| FieldKind::from_name(&name))
                .transpose()?,
            format: options.text("format")?.map(|format| DateFormat::new(&format)).transpose()?,
        };
        options.finish().map(|()| key)
    }

    fn kind<'a>(&'a self, mapping: &'a Mapping) -> Result<Cow<'a, FieldKind>> {
        let path = match &self.by {
            SortBy::Score => {
                return Ok(Cow::Owned(FieldKind::Number(NumericKind::Float { bits: 32 })));
            }
            SortBy::Position => return Ok(Cow::Owned(FieldKind::LONG)),
            SortBy::Field(path) => path,
        };
        let unmapped =
            || Error::incompatible(format!("No mapping found for [{path}] in order to sort on"));
        mapping.check_searchable(path)?;
        let mapped = mapping.column_kind(path)?;
        check_format(self.format.as_ref(), mapped, path)?;
        Ok(Cow::Borrowed(mapped.or(self.unmapped_kind.as_ref()).ok_or_else(unmapped)?))
    }

    /// Whether a missing value is below all others, whatever the direction.
    fn is_missing_lowest(&self) -> bool {
        (self.missing == Missing::First) != self.is_descending
    }

    fn compare(&self, one: &Scalar, other: &Scalar) -> Ordering {
        let order = scalar::compare(one, other);
        let is_flipped = one.value.is_some() != other.value.is_some() && self.is_missing_lowest();
        if is_flipped != self.is_descending { order.reverse() } else { order }
    }

    /// Parses one value of `search_after`.
    fn parse_after(&self, kind: &FieldKind, input: &Value) -> Result<Scalar> {
        let number =
            input.as_i64().map(i128::from).or(input.as_u64().map(i128::from)).map(scalar::integer);
        if let FieldKind::Number(numeric) = kind
            && let Some(missing) = rounded_missing_value(numeric, input)
        {
            return Ok(missing);
        }
        match (kind, input) {
            (_, Value::Null) => Ok(scalar::MISSING),
            (FieldKind::Number(date @ NumericKind::Date(_)), Value::String(text)) => {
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
pub(crate) fn check_format(
    format: Option<&DateFormat>,
    kind: Option<&FieldKind>,
    path: &str,
) -> Result<()> {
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

impl Sort {
    /// Parses a `sort`. The default is by descending score.
    pub(crate) fn parse(input: Option<&Value>) -> Result<Self> {
        let by_score = [Value::from("_score")];
        let entries = input.map(json::as_list).filter(|keys| !keys.is_empty()).unwrap_or(&by_score);
        // One object may hold several keys.
        let split_keys = |key: &Value| match key {
            Value::Object(keys) if keys.len() > 1 => {
                keys.iter().map(|(name, it)| serde_json::json!({ name: it })).collect()
            }
            key => vec![key.clone()],
        };
        let entries: Vec<Value> = entries.iter().flat_map(split_keys).collect();
        if entries.len() > MAX_SORT_KEYS {
            return Err(Error::illegal(format!("a sort may have at most {MAX_SORT_KEYS} keys")));
        }
        Ok(Self { keys: entries.iter().map(SortKey::parse).collect::<Result<_>>()? })
    }

    /// Whether descending score is the only key.
    pub fn is_by_relevance(&self) -> bool {
        matches!(self.keys[..], [SortKey { by: SortBy::Score, is_descending: true, .. }])
    }

    /// Whether descending score is the first key.
    pub fn starts_with_relevance(&self) -> bool {
        matches!(self.keys[..], [SortKey { by: SortBy::Score, is_descending: true, .. }, ..])
    }

    /// Whether the last key is the position, so that no two hits have the same sort values.
    pub fn ends_with_position(&self) -> bool {
        self.keys.last().is_some_and(|key| key.by == SortBy::Position)
    }

    pub(crate) fn needs_scores(&self) -> bool {
        self.keys.iter().any(|key| key.by == SortBy::Score)
    }

    /// Rejects a sort field whose types in these mappings cannot be compared with each other.
    pub fn check_comparable(&self, mappings: &[&Mapping]) -> Result<()> {
        self.keys.iter().try_for_each(|key| match &key.by {
            SortBy::Field(path) => Mapping::check_comparable(mappings, path),
            SortBy::Score | SortBy::Position => Ok(()),
        })
    }

    /// Compares two hits, which may be from different partitions.
    pub fn compare(&self, one: &Hit, other: &Hit) -> Ordering {
        let values = self.keys.iter().zip(one.sort.iter().zip(&other.sort));
        let mut orders = values.map(|(key, (one, other))| key.compare(one, other));
        orders.find(|order| order.is_ne()).unwrap_or(one.position.cmp(&other.position))
    }

    /// Renders the `sort` values of a hit for a response. `mapping` is the mapping of its index.
    pub fn render(&self, hit: &Hit, mapping: &Mapping) -> Vec<Value> {
        let render = |(key, value): (&SortKey, &Scalar)| {
            let kind = key.kind(mapping).unwrap_or(Cow::Owned(FieldKind::KEYWORD));
            match (&*kind, &key.format, scalar::as_integer(value), scalar::as_real(value)) {
                (FieldKind::Number(NumericKind::Date(_)), Some(format), Some(millis), _) => {
                    format.print(millis as i64).into()
                }
                (FieldKind::Number(NumericKind::Float { bits: ..=32 }), .., Some(real))
                    if real.is_finite() =>
                {
                    scalar::widen_float(real as f32).into()
                }
                _ => kind.render(value),
            }
        };
        self.keys.iter().zip(&hit.sort).map(render).collect()
    }

    pub(crate) fn bind<'a>(
        &'a self,
        mapping: &'a Mapping,
        index: &'a str,
    ) -> Result<BoundSort<'a>> {
        let kinds = self.keys.iter().map(|key| key.kind(mapping)).collect::<Result<_>>()?;
        Ok(BoundSort { sort: self, index, kinds })
    }
}

impl<'a> BoundSort<'a> {
    /// Converts `search_after` into the hit that the page starts after. An extra value after the
    /// last key is that hit's position. Without one, every hit with equal values is skipped.
    pub fn parse_search_after(&self, input: &[Value]) -> Result<Hit> {
        let count = self.kinds.len();
        let position = match input.get(count..) {
            Some([]) => Some(u64::MAX),
            Some([position]) => position.as_u64(),
            _ => None,
        };
        let invalid = || {
            Error::illegal(format!(
                "search_after has {} value(s) but sort has {count}.",
                input.len()
            ))
        };
        let keys = self.sort.keys.iter().zip(&self.kinds).zip(input);
        let sort =
            keys.map(|((key, kind), input)| key.parse_after(kind, input)).collect::<Result<_>>()?;
        Ok(Hit { sort, position: position.ok_or_else(invalid)?, ..Hit::default() })
    }

    /// Returns a ranker for each key. `first_position` is the position of the segment's first
    /// document.
    pub fn rankers(&'a self, segment: &Segment, first_position: u64) -> Result<Vec<Ranker<'a>>> {
        self.sort
            .keys
            .iter()
            .zip(&self.kinds)
            .map(|(key, kind)| self.ranker(key, kind, segment, first_position))
            .collect()
    }

    /// Returns the segments with their doc bases. If the first key is a numeric field, the segments
    /// with the best values come first, so that the others can often be skipped.
    pub fn leaves_in_sort_order<'v>(
        &self,
        snapshot: &'v IndexSnapshot,
    ) -> Result<Vec<(u32, &'v LeafSegment)>> {
        let key = &self.sort.keys[0];
        let kind = &*self.kinds[0];
        let mut leaves = Vec::new();
        for (doc_base, leaf) in snapshot.leaves_with_doc_base() {
            let best = match (&key.by, kind) {
                (SortBy::Field(_), FieldKind::Number(_)) => {
                    self.ranker(key, kind, &leaf.segment, 0)?.rank_bounds(0..0).0
                }
                _ => 0,
            };
            leaves.push((best, doc_base, leaf));
        }
        leaves.sort_by_key(|(best, ..)| *best);
        Ok(leaves.into_iter().map(|(_, doc_base, leaf)| (doc_base, leaf)).collect())
    }

    fn ranker<'k>(
        &self,
        key: &'k SortKey,
        kind: &'k FieldKind,
        segment: &Segment,
        first_position: u64,
    ) -> Result<Ranker<'k>> {
        match &key.by {
            SortBy::Score => Ok(Ranker::for_scores(key)),
            SortBy::Position => Ok(Ranker::for_positions(key, first_position)),
            SortBy::Field(path) if path == INDEX => Ranker::for_constant(key, self.index),
            SortBy::Field(path) => Ranker::for_column(key, kind, segment.column(path)?),
        }
    }
}
