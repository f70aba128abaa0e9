//! The order of hits. Where all its keys are equal, their positions decide.

mod rank;

use std::borrow::Cow;
use std::cmp::Ordering;

use pawl_proto::{Hit, Scalar};
use serde_json::Value;

pub(crate) use rank::{Rank, Ranker};

use crate::date::Format;
use crate::index::Part;
use crate::json::{self, Options};
use crate::limits::SORT_KEYS;
use crate::mapping::{Calendar, INDEX, Kind, Numeric};
use crate::{Error, Mapping, Result, Segment, View, scalar};

#[derive(Clone, Debug, PartialEq, Eq)]
enum By {
    Score,
    Position,
    Field(String),
}

/// Where a document without the field goes.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Missing {
    First,
    Last,
    As(String),
}

#[derive(Clone, Debug)]
struct Key {
    by: By,
    is_descending: bool,
    /// Of several values, the greatest counts. Otherwise the least does.
    takes_greatest: bool,
    missing: Missing,
    /// The field's type in an index that does not have it.
    unmapped: Option<Kind>,
    /// How its dates are shown.
    format: Option<Format>,
}

/// The `sort` of a request.
#[derive(Clone, Debug)]
pub struct Sort {
    keys: Vec<Key>,
}

/// A sort, with the types that one index gives its keys.
pub(crate) struct Keys<'a> {
    pub sort: &'a Sort,
    index: &'a str,
    kinds: Vec<Cow<'a, Kind>>,
}

impl Key {
    fn parse(given: &Value) -> Result<Self> {
        let nothing = Value::Object(Default::default());
        let (name, options) = match given {
            Value::String(name) => (name.as_str(), &nothing),
            _ => json::only_field("sort", given)?,
        };
        let by = match name {
            "_score" => By::Score,
            "_doc" | "_shard_doc" => By::Position,
            "_script" | "_geo_distance" => {
                return Err(Error::unsupported(format!("a sort by [{name}]")));
            }
            path => By::Field(path.into()),
        };
        let mut options = Options::or_short("sort", "order", options)?;
        let order = options.choice("order", &[("asc", false), ("desc", true)])?;
        let is_descending = order.unwrap_or(by == By::Score);
        let key = Self {
            by,
            is_descending,
            takes_greatest: options
                .choice("mode", &[("min", false), ("max", true)])?
                .unwrap_or(is_descending),
            missing: match options.text("missing")?.as_deref() {
                Some("_first") => Missing::First,
                Some("_last") | None => Missing::Last,
                Some(value) => Missing::As(value.into()),
            },
            unmapped: options.text("unmapped_type")?.map(|name| Kind::named(&name)).transpose()?,
            format: options.text("format")?.map(|format| Format::new(&format)).transpose()?,
        };
        options.finish().map(|()| key)
    }

    fn kind<'a>(&'a self, mapping: &'a Mapping) -> Result<Cow<'a, Kind>> {
        let path = match &self.by {
            By::Score => return Ok(Cow::Owned(Kind::Number(Numeric::Float { bits: 32 }))),
            By::Position => return Ok(Cow::Owned(Kind::LONG)),
            By::Field(path) => path,
        };
        let unmapped =
            || Error::misfit(format!("No mapping found for [{path}] in order to sort on"));
        mapping.check_searchable(path)?;
        let mapped = mapping.column(path)?;
        check_format(self.format.as_ref(), mapped, path)?;
        Ok(Cow::Borrowed(mapped.or(self.unmapped.as_ref()).ok_or_else(unmapped)?))
    }

    /// Whether a missing value is below all others, whatever the direction.
    fn is_missing_least(&self) -> bool {
        (self.missing == Missing::First) != self.is_descending
    }

    fn compare(&self, one: &Scalar, other: &Scalar) -> Ordering {
        let order = scalar::compare(one, other);
        let is_flipped = one.value.is_some() != other.value.is_some() && self.is_missing_least();
        if is_flipped != self.is_descending { order.reverse() } else { order }
    }

    /// Reads a value of `search_after`.
    fn read(&self, kind: &Kind, given: &Value) -> Result<Scalar> {
        let number =
            given.as_i64().map(i128::from).or(given.as_u64().map(i128::from)).map(scalar::whole);
        if let Kind::Number(numeric) = kind
            && let Some(missing) = rounded_missing_value(numeric, given)
        {
            return Ok(missing);
        }
        match (kind, given) {
            (_, Value::Null) => Ok(scalar::MISSING),
            (Kind::Number(date @ Numeric::Date(_)), Value::String(text)) => {
                let calendar = Calendar { format: self.format.clone(), ..Calendar::at(0) };
                // A missing date is shown as a number, in quotes if there is a format.
                let extreme =
                    text.parse::<i64>().ok().filter(|it| [i64::MIN, i64::MAX].contains(it));
                Ok(scalar::whole(extreme.map_or_else(
                    || date.span(text, &calendar).map(|it| it.0),
                    |it| Ok(it.into()),
                )?))
            }
            (Kind::Number(Numeric::Float { .. } | Numeric::Scaled { .. }), _) => {
                kind.scalar(&json::text("search_after", given)?)
            }
            (Kind::Number(_), Value::Number(given)) => {
                Ok(number.unwrap_or(scalar::real(given.as_f64().unwrap_or(0.0))))
            }
            _ => kind.scalar(&json::text("search_after", given)?),
        }
    }
}

/// Refuses a `format` for a mapped field that is no date.
pub(crate) fn check_format(format: Option<&Format>, kind: Option<&Kind>, path: &str) -> Result<()> {
    match (format, kind) {
        (None, _) | (_, None | Some(Kind::Number(Numeric::Date(_)))) => Ok(()),
        _ => Err(Error::unsupported(format!("a [format] for [{path}], which is no date"))),
    }
}

/// A missing number sorts as an extreme of its type, such as 2^63 - 1. A client that reads JSON
/// numbers as doubles sends that back rounded, and so just outside the type's range. The extremes
/// of a float come back as the strings `Infinity` and `-Infinity`.
fn rounded_missing_value(numeric: &Numeric, given: &Value) -> Option<Scalar> {
    let text = json::text("search_after", given).ok()?;
    let (least, most) = numeric.extremes();
    let extremes = [least, most].map(|code| numeric.decode(code));
    // This was the sort value of a missing `long`, before a fraction widened the field.
    if *numeric == (Numeric::Float { bits: 64 })
        && let Some(end) = [i64::MIN, i64::MAX].iter().position(|it| text == it.to_string())
    {
        return extremes.into_iter().nth(end);
    }
    if let [Some(least), Some(most)] = extremes.each_ref().map(scalar::as_whole)
        && text.parse().is_ok_and(|exact: i128| (least..=most).contains(&exact))
    {
        return None;
    }
    let rounded: f64 = text.parse().ok()?;
    // serde_json may read a number one unit in the last place off.
    let is_near = |real: f64| (rounded.next_down()..=rounded.next_up()).contains(&real);
    extremes.into_iter().find(|extreme| scalar::as_real(extreme).is_some_and(is_near))
}

impl Sort {
    /// With no key, the best score comes first.
    pub(crate) fn parse(given: Option<&Value>) -> Result<Self> {
        let by_score = [Value::from("_score")];
        let given = given.map(json::list).filter(|keys| !keys.is_empty()).unwrap_or(&by_score);
        // One object may hold several keys.
        let single = |key: &Value| match key {
            Value::Object(keys) if keys.len() > 1 => {
                keys.iter().map(|(name, it)| serde_json::json!({ name: it })).collect()
            }
            key => vec![key.clone()],
        };
        let given: Vec<Value> = given.iter().flat_map(single).collect();
        if given.len() > SORT_KEYS {
            return Err(Error::illegal(format!("a sort may have {SORT_KEYS} keys")));
        }
        Ok(Self { keys: given.iter().map(Key::parse).collect::<Result<_>>()? })
    }

    /// Whether it is only by the best score.
    pub fn is_by_relevance(&self) -> bool {
        matches!(self.keys[..], [Key { by: By::Score, is_descending: true, .. }])
    }

    /// Whether the best score comes first, whatever breaks a tie.
    pub fn starts_with_relevance(&self) -> bool {
        matches!(self.keys[..], [Key { by: By::Score, is_descending: true, .. }, ..])
    }

    /// Whether its last key is the position, so that no two hits have the same values.
    pub fn ends_with_position(&self) -> bool {
        self.keys.last().is_some_and(|key| key.by == By::Position)
    }

    pub(crate) fn needs_scores(&self) -> bool {
        self.keys.iter().any(|key| key.by == By::Score)
    }

    /// Refuses a field that these indices give types which have no common order.
    pub fn check_comparable(&self, mappings: &[&Mapping]) -> Result<()> {
        self.keys.iter().try_for_each(|key| match &key.by {
            By::Field(path) => Mapping::check_comparable(mappings, path),
            By::Score | By::Position => Ok(()),
        })
    }

    /// Which of two hits comes first, whatever lanes they are from.
    pub fn compare(&self, one: &Hit, other: &Hit) -> Ordering {
        let values = self.keys.iter().zip(one.sort.iter().zip(&other.sort));
        let mut orders = values.map(|(key, (one, other))| key.compare(one, other));
        orders.find(|order| order.is_ne()).unwrap_or(one.position.cmp(&other.position))
    }

    /// The `sort` of a hit in an answer. `mapping` is that of its index.
    pub fn show(&self, hit: &Hit, mapping: &Mapping) -> Vec<Value> {
        let show = |(key, value): (&Key, &Scalar)| {
            let kind = key.kind(mapping).unwrap_or(Cow::Owned(Kind::KEYWORD));
            match (&*kind, &key.format, scalar::as_whole(value), scalar::as_real(value)) {
                (Kind::Number(Numeric::Date(_)), Some(format), Some(millis), _) => {
                    format.write(millis as i64).into()
                }
                (Kind::Number(Numeric::Float { bits: ..=32 }), .., Some(real))
                    if real.is_finite() =>
                {
                    scalar::with_float_digits(real as f32).into()
                }
                _ => kind.show(value),
            }
        };
        self.keys.iter().zip(&hit.sort).map(show).collect()
    }

    pub(crate) fn keys<'a>(&'a self, mapping: &'a Mapping, index: &'a str) -> Result<Keys<'a>> {
        let kinds = self.keys.iter().map(|key| key.kind(mapping)).collect::<Result<_>>()?;
        Ok(Keys { sort: self, index, kinds })
    }
}

impl<'a> Keys<'a> {
    /// The hit that `search_after` stands for. One value more than there are keys is its position.
    pub fn read_after(&self, given: &[Value]) -> Result<Hit> {
        let count = self.kinds.len();
        let position = match given.get(count..) {
            Some([]) => Some(u64::MAX),
            Some([position]) => position.as_u64(),
            _ => None,
        };
        let wrong = || {
            Error::illegal(format!(
                "search_after has {} value(s) but sort has {count}.",
                given.len()
            ))
        };
        let keys = self.sort.keys.iter().zip(&self.kinds).zip(given);
        let sort = keys.map(|((key, kind), given)| key.read(kind, given)).collect::<Result<_>>()?;
        Ok(Hit { sort, position: position.ok_or_else(wrong)?, ..Hit::default() })
    }

    /// `first_position` is that of the segment's first document.
    pub fn rankers(&'a self, segment: &Segment, first_position: u64) -> Result<Vec<Ranker<'a>>> {
        self.sort
            .keys
            .iter()
            .zip(&self.kinds)
            .map(|(key, kind)| self.ranker(key, kind, segment, first_position))
            .collect()
    }

    /// The parts of a view with their places. If the first key is a number, those that may have the
    /// best hits come first, so that the others can be left out.
    pub fn in_best_order<'v>(&self, view: &'v View) -> Result<Vec<(u32, &'v Part)>> {
        let (key, kind) = (&self.sort.keys[0], &*self.kinds[0]);
        let mut parts = Vec::new();
        for (first, part) in view.placed() {
            let best = match (&key.by, kind) {
                (By::Field(_), Kind::Number(_)) => {
                    self.ranker(key, kind, &part.segment, 0)?.extent(0..0).0
                }
                _ => 0,
            };
            parts.push((best, first, part));
        }
        parts.sort_by_key(|(best, ..)| *best);
        Ok(parts.into_iter().map(|(_, first, part)| (first, part)).collect())
    }

    fn ranker<'k>(
        &self,
        key: &'k Key,
        kind: &'k Kind,
        segment: &Segment,
        first_position: u64,
    ) -> Result<Ranker<'k>> {
        match &key.by {
            By::Score => Ok(Ranker::of_scores(key)),
            By::Position => Ok(Ranker::of_positions(key, first_position)),
            By::Field(path) if path == INDEX => Ranker::of_constant(key, self.index),
            By::Field(path) => Ranker::of_column(key, kind, segment.column(path)?),
        }
    }
}
