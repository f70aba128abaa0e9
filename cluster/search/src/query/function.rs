//! `function_score` and `boosting`, which adjust the scores of another query.

use serde_json::Value;

use super::{QueryCompiler, QueryPlan};
use crate::geo::{DistanceUnit, GeoPoint};
use crate::json::{self, JsonOptions};
use crate::mapping::{DateContext, FieldKind, NumericKind};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct FunctionScorePlan {
    pub query: QueryPlan,
    pub functions: Vec<ScoreFunction>,
    /// Combines the functions that apply to a document.
    pub score_mode: Combination,
    /// Combines their result with the score of the query.
    pub boost_mode: Combination,
    pub max_boost: f32,
    pub min_score: Option<f32>,
}

#[derive(Clone, Debug)]
pub(crate) struct ScoreFunction {
    pub filter: Option<QueryPlan>,
    pub weight: f32,
    /// The part that depends on a field. Without one, the function's value is its weight.
    pub field: Option<(String, FieldFunction)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Combination {
    Multiply,
    Sum,
    Average,
    First,
    Max,
    Min,
}

#[derive(Clone, Debug)]
pub(crate) enum FieldFunction {
    /// `field_value_factor`, which uses a document's least value.
    Factor { kind: NumericKind, factor: f32, modifier: fn(f64) -> f64, missing: Option<f64> },
    /// Falls from 1 at the distance `offset` to `decay` at `offset + scale`.
    Decay { origin: Origin, offset: f64, scale: f64, decay: f64, curve: Curve, mode: Combination },
}

#[derive(Clone, Debug)]
pub(crate) enum Origin {
    /// Holds the field's type, the origin, and the size of one of the field's units in those of the
    /// origin.
    Number(NumericKind, f64, f64),
    Point(GeoPoint),
}

/// Maps a distance, as a multiple of the scale, and the decay to the function's value.
type Curve = fn(f64, f64) -> f64;

const CURVES: [(&str, Curve); 3] = [
    ("gauss", |distance, decay| decay.powf(distance * distance)),
    ("exp", |distance, decay| decay.powf(distance)),
    ("linear", |distance, decay| (1.0 - distance * (1.0 - decay)).max(0.0)),
];

type Modifier = fn(f64) -> f64;

const MODIFIERS: [(&str, Modifier); 10] = [
    ("none", |it| it),
    ("log", f64::log10),
    ("log1p", |it| (it + 1.0).log10()),
    ("log2p", |it| (it + 2.0).log10()),
    ("ln", f64::ln),
    ("ln1p", f64::ln_1p),
    ("ln2p", |it| (it + 1.0).ln_1p()),
    ("square", |it| it * it),
    ("sqrt", f64::sqrt),
    ("reciprocal", f64::recip),
];

const COMBINATIONS: [(&str, Combination); 5] = [
    ("multiply", Combination::Multiply),
    ("sum", Combination::Sum),
    ("avg", Combination::Average),
    ("max", Combination::Max),
    ("min", Combination::Min),
];

impl Combination {
    /// Folds in the next value. An average is folded as a sum, which the caller then divides.
    pub fn fold(self, so_far: f64, next: f64) -> f64 {
        match self {
            Self::Multiply => so_far * next,
            Self::Sum | Self::Average => so_far + next,
            Self::First => so_far,
            Self::Max => so_far.max(next),
            Self::Min => so_far.min(next),
        }
    }
}

impl FieldFunction {
    /// Evaluates the function on the codes of one document. Returns `None` if it needs a value and
    /// the document has none.
    pub fn evaluate(&self, codes: impl Iterator<Item = i64>) -> Option<f64> {
        match self {
            Self::Factor { kind, factor, modifier, missing } => Some(modifier(
                codes.min().map(|code| kind.to_real(code)).or(*missing)? * f64::from(*factor),
            )),
            Self::Decay { origin, offset, scale, decay, curve, mode } => {
                let mut count = 0.0;
                let distances = codes.inspect(|_| count += 1.0).map(|code| match origin {
                    Origin::Number(kind, origin, unit) => {
                        (kind.to_real(code) * unit - origin).abs()
                    }
                    Origin::Point(origin) => origin.distance_to(GeoPoint::from_code(code)),
                });
                let distances = distances.map(|distance| (distance - offset).max(0.0));
                let distance = distances.reduce(|one, other| mode.fold(one, other)).unwrap_or(0.0);
                let divisor =
                    if *mode == Combination::Average { f64::max(count, 1.0) } else { 1.0 };
                Some(curve(distance / divisor / scale, *decay))
            }
        }
    }
}

impl FunctionScorePlan {
    /// Keeps the scores of `query` as they are.
    pub fn new(query: QueryPlan) -> Self {
        Self {
            query,
            functions: Vec::new(),
            score_mode: Combination::Multiply,
            boost_mode: Combination::Multiply,
            max_boost: f32::MAX,
            min_score: None,
        }
    }
}

impl QueryCompiler<'_> {
    pub(super) fn function_score(&mut self, options: &mut JsonOptions<'_>) -> Result<QueryPlan> {
        let query = options.take("query").map_or(Ok(QueryPlan::MatchAll), |it| self.compile(it))?;
        let mut plan = FunctionScorePlan::new(query);
        let with_first = |name| [&COMBINATIONS[..], &[(name, Combination::First)]].concat();
        plan.score_mode =
            options.choice("score_mode", &with_first("first"))?.unwrap_or(plan.score_mode);
        plan.boost_mode =
            options.choice("boost_mode", &with_first("replace"))?.unwrap_or(plan.boost_mode);
        plan.max_boost = non_negative(options, "max_boost")?.unwrap_or(plan.max_boost);
        plan.min_score = options.parsed("min_score")?;

        match options.take("functions") {
            Some(listed) => {
                for function in json::as_list(listed) {
                    let mut options = JsonOptions::new("function_score", function)?;
                    let filter = options.take("filter").map(|it| self.compile(it)).transpose()?;
                    let function = self.score_function(&mut options)?;
                    options.finish()?;
                    let function = function
                        .ok_or_else(|| Error::parsing("an entry in [functions] has no function"))?;
                    plan.functions.push(ScoreFunction {
                        filter: filter.filter(|it| !matches!(it, QueryPlan::MatchAll)),
                        ..function
                    });
                }
            }
            None => plan.functions.extend(self.score_function(options)?),
        }
        // A lone function without a filter is not averaged over its own weight.
        if matches!(plan.functions[..], [ScoreFunction { filter: None, .. }]) {
            plan.score_mode = Combination::First;
        }
        Ok(QueryPlan::FunctionScore(plan.into()))
    }

    pub(super) fn boosting(&mut self, options: &mut JsonOptions<'_>) -> Result<QueryPlan> {
        let mut plan = FunctionScorePlan::new(self.compile(options.required("positive")?)?);
        let filter = Some(self.compile(options.required("negative")?)?);
        let weight = non_negative(options, "negative_boost")?
            .ok_or_else(|| Error::parsing("[boosting] needs [negative_boost]"))?;
        plan.functions.push(ScoreFunction { filter, weight, field: None });
        Ok(QueryPlan::FunctionScore(plan.into()))
    }

    fn score_function(&mut self, options: &mut JsonOptions<'_>) -> Result<Option<ScoreFunction>> {
        self.count_clause()?;
        let weight = non_negative(options, "weight")?;
        let field = match options.take("field_value_factor") {
            Some(body) => Some(self.field_value_factor(body)?),
            None => {
                let decay = CURVES
                    .iter()
                    .find_map(|(name, curve)| Some((*name, *curve, options.take(name)?)));
                decay.map(|(name, curve, body)| self.decay(name, curve, body)).transpose()?
            }
        };
        Ok((weight.is_some() || field.is_some()).then(|| ScoreFunction {
            filter: None,
            weight: weight.unwrap_or(1.0),
            field: field.flatten(),
        }))
    }

    fn field_value_factor(&self, body: &Value) -> Result<Option<(String, FieldFunction)>> {
        let mut options = JsonOptions::new("field_value_factor", body)?;
        let name = options.required_text("field")?;
        let path = self.mapping.resolve(&name);
        let factor = options.parsed("factor")?.unwrap_or(1.0);
        let modifier = options.choice("modifier", &MODIFIERS)?.unwrap_or(MODIFIERS[0].1);
        let missing = options.parsed("missing")?;
        options.finish()?;
        let kind = match self.searchable_field(path)?.map(|field| field.kind()) {
            Some(FieldKind::Number(kind)) => kind.clone(),
            Some(_) => {
                return Err(Error::illegal(format!(
                    "[field_value_factor] needs a numeric field, and [{path}] is not one"
                )));
            }
            None if missing.is_some() || self.is_validating() => NumericKind::Float { bits: 64 },
            None => {
                return Err(Error::incompatible(format!(
                    "Unable to find a field mapper for field [{path}]. No 'missing' value defined."
                )));
            }
        };
        Ok(Some((path.into(), FieldFunction::Factor { kind, factor, modifier, missing })))
    }

    fn decay(
        &self,
        name: &str,
        curve: Curve,
        body: &Value,
    ) -> Result<Option<(String, FieldFunction)>> {
        let mut outer = JsonOptions::new(name, body)?;
        let mode =
            outer.choice("multi_value_mode", &COMBINATIONS[1..])?.unwrap_or(Combination::Min);
        let [(path, body)] = outer.take_remaining()[..] else {
            return Err(Error::parsing(format!("[{name}] must name exactly one field")));
        };
        let path = self.mapping.resolve(path);
        let mut options = JsonOptions::new(name, body)?;
        let decay = options.parsed("decay")?.unwrap_or(0.5);
        let (scale, offset) = (options.required_text("scale")?, options.text("offset")?);
        let origin = options.take("origin");
        options.finish()?;

        let required = || origin.ok_or_else(|| Error::parsing(format!("[{name}] needs [origin]")));
        let (origin, parse_length): (_, fn(&str) -> Result<f64>) = match self
            .searchable_field(path)?
            .map(|it| it.kind())
        {
            Some(FieldKind::GeoPoint) => (Origin::Point(GeoPoint::from_json(required()?)?), |it| {
                DistanceUnit::METRES.parse_distance(it)
            }),
            Some(FieldKind::Number(kind)) if kind.date_format().is_some() => {
                let text = origin.map_or(Ok("now".into()), |it| json::text("origin", it))?;
                let unit = if matches!(kind, NumericKind::DateNanos(_)) { 1e-6 } else { 1.0 };
                let (code, _) = kind.bounds(&text, &DateContext::at(self.spec.now_ms))?;
                (Origin::Number(kind.clone(), code as f64 * unit, unit), parse_millis)
            }
            Some(FieldKind::Number(kind)) => (
                Origin::Number(
                    kind.clone(),
                    parse_number(&json::text("origin", required()?)?)?,
                    1.0,
                ),
                parse_number,
            ),
            None if self.is_validating() => return Ok(None),
            _ => {
                return Err(Error::parsing(format!(
                    "[{name}] needs a number, a date or a geo_point, and [{path}] is none of them"
                )));
            }
        };
        let (scale, offset) =
            (parse_length(&scale)?, offset.map_or(Ok(0.0), |it| parse_length(&it))?);
        if !(scale > 0.0 && offset >= 0.0 && 0.0 < decay && decay < 1.0) {
            return Err(Error::illegal(format!(
                "[{name}] needs a [scale] above 0, an [offset] of at least 0, and a [decay] between 0 and 1"
            )));
        }
        Ok(Some((path.into(), FieldFunction::Decay { origin, offset, scale, decay, curve, mode })))
    }
}

fn non_negative(options: &mut JsonOptions<'_>, name: &str) -> Result<Option<f32>> {
    match options.parsed::<f32>(name)? {
        Some(value) if !(0.0..=f32::MAX).contains(&value) => {
            Err(Error::illegal(format!("[{name}] must be a non-negative number")))
        }
        value => Ok(value),
    }
}

fn parse_number(text: &str) -> Result<f64> {
    let number = text.trim().parse().ok().filter(|it: &f64| it.is_finite());
    number.ok_or_else(|| Error::parsing(format!("[{text}] is not a number")))
}

/// Parses a duration such as `10d` into milliseconds.
fn parse_millis(text: &str) -> Result<f64> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let millis = match unit {
        "ms" => 1.0,
        "s" => 1e3,
        "m" => 6e4,
        "h" => 3.6e6,
        "d" => 8.64e7,
        "" if number == "0" => 0.0,
        _ => return Err(Error::parsing(format!("[{text}] is not a duration in ms, s, m, h or d"))),
    };
    Ok(parse_number(number)? * millis)
}
