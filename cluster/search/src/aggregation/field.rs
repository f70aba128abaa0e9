//! The field that an aggregation reads: its type, its `missing` value and its format.

use jiff::tz::TimeZone;
use pawl_proto::Scalar;
use serde_json::Value;

use super::definition::ParseContext;
use crate::date::{DateFormat, Rounding, parse_zone};
use crate::geo::GeoPoint;
use crate::json::{self, JsonOptions};
use crate::mapping::{FieldKind, INDEX, NumericKind};
use crate::number_format::{NumberFormat, java_double};
use crate::{Error, Mapping, Result, scalar};

/// The types of field that an aggregation accepts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Expected {
    /// Any type. An unmapped field counts as a keyword.
    Any,
    /// Keywords, IP addresses and numbers, each of which is a key of its own.
    Keys,
    /// Numbers, dates and booleans, as doubles.
    Numbers,
    /// The same, but an unmapped field counts as a date.
    Dates,
    Addresses,
    Points,
}

/// How values are printed in `key_as_string`, `value_as_string` and the like.
pub(super) enum ValueFormat {
    /// There is no such field in the response.
    Raw,
    Boolean,
    Date(DateFormat),
    Number(NumberFormat),
}

pub(super) struct Field {
    /// On a partition, the path that an alias stands for.
    pub path: String,
    /// A `date_nanos` is aggregated in milliseconds, so its kind is `date`.
    pub kind: FieldKind,
    pub is_nanos: bool,
    pub is_mapped: bool,
    /// The value of a document that has none.
    pub missing: Option<Scalar>,
    pub format: ValueFormat,
    pub has_custom_format: bool,
    pub zone: TimeZone,
    expected: Expected,
    now_ms: u64,
    /// False while a request is only validated, when no value can be interpreted.
    is_type_known: bool,
}

impl Field {
    /// Takes the options `field`, `value_type`, `missing`, `format` and `time_zone`.
    pub fn parse(
        options: &mut JsonOptions<'_>,
        expected: Expected,
        context: &ParseContext<'_>,
    ) -> Result<Self> {
        if options.take("script").is_some() {
            return Err(Error::unsupported("a [script] in an aggregation"));
        }
        let path = options.text("field")?.ok_or_else(|| {
            Error::illegal("Required one of fields [field, script], but none were specified.")
        })?;
        let value_type = options.text("value_type")?.map(|name| match &*name {
            "string" => Ok(FieldKind::KEYWORD),
            "number" | "numeric" => Ok(FieldKind::DOUBLE),
            name => FieldKind::from_name(name),
        });
        let value_type = value_type.transpose()?;
        let mapped = mapped_kind(context.mappings, &path)?;
        let is_number = |kind: &FieldKind| matches!(kind, FieldKind::Number(_));
        if mapped.iter().zip(&value_type).any(|(one, other)| is_number(one) != is_number(other)) {
            let what = format!("a [value_type] that is not the type of the field [{path}]");
            return Err(Error::unsupported(what));
        }

        let is_mapped = mapped.is_some();
        let kind = mapped.or(value_type).unwrap_or_else(|| expected.unmapped_kind());
        expected.check(&kind, &path)?;
        let (kind, is_nanos) = match kind {
            FieldKind::Number(NumericKind::DateNanos(format)) => {
                (FieldKind::Number(NumericKind::Date(format)), true)
            }
            kind => (kind, false),
        };
        let pattern = options.text("format")?;
        let format = match ValueFormat::new(&kind, pattern.as_deref(), &path) {
            // The format may suit the type that the field has in another index.
            Err(_) if !is_mapped => ValueFormat::new(&kind, None, &path)?,
            format => format?,
        };
        let zone = options.text("time_zone")?.map(|name| parse_zone(&name)).transpose()?;

        let mut field = Self {
            path: context.mappings.first().map_or(&*path, |mapping| mapping.resolve(&path)).into(),
            kind,
            is_nanos,
            is_mapped,
            missing: None,
            format,
            has_custom_format: pattern.is_some(),
            zone: zone.unwrap_or(TimeZone::UTC),
            expected,
            now_ms: context.now_ms,
            is_type_known: !context.mappings.is_empty(),
        };
        let missing = options.text("missing")?;
        // `_index` has no column, so every document takes the missing value.
        let missing = context.index.filter(|_| field.path == INDEX).or(missing.as_deref());
        field.missing = missing.map(|text| field.parse_value(text)).transpose()?;
        Ok(field)
    }

    /// Parses a value from the request, such as `missing` or the end of a range.
    pub fn parse_value(&self, text: &str) -> Result<Scalar> {
        let date = |format: &DateFormat| {
            let millis = format.evaluate(text, Rounding::Down, &self.zone, self.now_ms)?;
            Ok(scalar::integer(millis.into()))
        };
        let value = match (&self.format, &self.kind) {
            (ValueFormat::Date(format), _) => date(format),
            (_, FieldKind::Number(NumericKind::Boolean)) => match text {
                "0" | "1" => FieldKind::LONG.parse_scalar(text),
                _ => self.kind.parse_scalar(text),
            },
            // Truncating a fraction would put documents into the bucket of a different value.
            (_, FieldKind::Number(numeric)) if self.expected == Expected::Keys => {
                numeric.encode(text, false).map(|code| numeric.decode(code))
            }
            (_, FieldKind::Number(_)) => FieldKind::DOUBLE.parse_scalar(text).or_else(|error| {
                // The field may be a date in another index.
                if self.is_mapped {
                    Err(error)
                } else {
                    date(&DateFormat::default()).or(Err(error))
                }
            }),
            (_, FieldKind::GeoPoint) => GeoPoint::from_text(text)
                .map(|it| scalar::integer(it.normalized().to_code().into())),
            (_, kind) => kind.parse_scalar(text),
        };
        if self.is_type_known { value } else { Ok(scalar::MISSING) }
    }

    /// Parses a bound. A JSON number is taken as it is, even for a date. The result is `None` only
    /// while the field's type is unknown.
    pub fn parse_number(&self, name: &str, value: &Value) -> Result<Option<f64>> {
        match value.as_f64() {
            Some(number) => Ok(Some(number)),
            None => Ok(scalar::as_real(&self.parse_value(&json::text(name, value)?)?)),
        }
    }

    pub fn numeric(&self) -> Option<&NumericKind> {
        if let FieldKind::Number(numeric) = &self.kind { Some(numeric) } else { None }
    }

    /// Whether the field's values are floating-point numbers.
    pub fn is_real(&self) -> bool {
        self.numeric().is_some_and(is_real)
    }

    /// Returns a function from a code, or `None` for the missing value, to a double.
    pub fn to_real(&self) -> impl Fn(Option<i64>) -> f64 {
        let numeric = self.numeric().unwrap_or(&NumericKind::Boolean);
        let missing = self.missing.as_ref().and_then(scalar::as_real).unwrap_or(0.0);
        move |code| code.map_or(missing, |code| numeric.to_real(code))
    }

    /// Prints a value in the field's format. Returns `None` if it has none.
    pub fn print(&self, value: f64) -> Option<String> {
        match &self.format {
            ValueFormat::Number(format) => Some(format.print(value)),
            _ => self.print_integer((value as i64).into()),
        }
    }

    /// Like [`print`](Self::print), without rounding the value to a double.
    pub fn print_integer(&self, value: i128) -> Option<String> {
        match &self.format {
            ValueFormat::Raw => None,
            ValueFormat::Boolean => Some((value != 0).to_string()),
            ValueFormat::Date(format) => Some(format.print_in(value as i64, &self.zone)),
            ValueFormat::Number(format) => Some(format.print_integer(value)),
        }
    }

    /// Prints a value for use in the name of a bucket.
    pub fn print_key(&self, value: f64) -> String {
        self.print(value).unwrap_or_else(|| java_double(value))
    }
}

fn is_real(numeric: &NumericKind) -> bool {
    matches!(numeric, NumericKind::Float { .. } | NumericKind::Scaled { .. })
}

/// Returns the field's type in the first mapping that has it, unless it is a floating-point number
/// in another.
fn mapped_kind(mappings: &[&Mapping], path: &str) -> Result<Option<FieldKind>> {
    mappings.iter().try_for_each(|mapping| mapping.check_searchable(mapping.resolve(path)))?;
    Mapping::check_comparable(mappings, path)?;
    let kinds = mappings
        .iter()
        .filter_map(|mapping| mapping.column_kind(mapping.resolve(path)).transpose());
    let kinds: Vec<&FieldKind> = kinds.collect::<Result<_>>()?;
    let real = kinds.iter().find(|kind| matches!(kind, FieldKind::Number(it) if is_real(it)));
    Ok(real.or(kinds.first()).map(|kind| (*kind).clone()))
}

impl Expected {
    fn unmapped_kind(self) -> FieldKind {
        match self {
            Self::Any | Self::Keys => FieldKind::KEYWORD,
            Self::Numbers => FieldKind::DOUBLE,
            Self::Dates => FieldKind::Number(NumericKind::Date(DateFormat::default())),
            Self::Addresses => FieldKind::Ip,
            Self::Points => FieldKind::GeoPoint,
        }
    }

    fn check(self, kind: &FieldKind, path: &str) -> Result<()> {
        let needed = match (self, kind) {
            (Self::Any, _)
            | (Self::Keys, FieldKind::Keyword { .. } | FieldKind::Ip)
            | (Self::Keys | Self::Numbers | Self::Dates, FieldKind::Number(_))
            | (Self::Addresses, FieldKind::Ip)
            | (Self::Points, FieldKind::GeoPoint) => return Ok(()),
            (Self::Keys, _) => "a keyword, an IP address or a number",
            (Self::Numbers | Self::Dates, _) => "numeric",
            (Self::Addresses, _) => "an IP address",
            (Self::Points, _) => "a geo_point",
        };
        Err(Error::illegal(format!(
            "Field [{path}] is not {needed}, so it is not supported for this aggregation"
        )))
    }
}

impl ValueFormat {
    fn new(kind: &FieldKind, pattern: Option<&str>, path: &str) -> Result<Self> {
        Ok(match (kind, pattern) {
            (FieldKind::Number(NumericKind::Date(own)), None) => Self::Date(own.clone()),
            (FieldKind::Number(NumericKind::Date(_)), Some(it)) => Self::Date(DateFormat::new(it)?),
            (FieldKind::Number(NumericKind::Boolean), None) => Self::Boolean,
            (_, None) => Self::Raw,
            (FieldKind::Number(numeric), Some(pattern)) if *numeric != NumericKind::Boolean => {
                Self::Number(NumberFormat::new(pattern)?)
            }
            _ => {
                let what = format!("a [format] for [{path}], which is not a number or a date");
                return Err(Error::unsupported(what));
            }
        })
    }
}
