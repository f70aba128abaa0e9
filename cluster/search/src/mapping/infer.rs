//! The types of fields that no mapping declares.
//!
//! The first value of a field decides its type, by Elasticsearch's rules. One thing differs:
//! Elasticsearch truncates a later fraction in a `long`, and here the field becomes a `double`.
//! A `double` cannot hold every `long`, so the field moves at most once, in one of two directions:
//!
//! | the first of these to arrive | the field becomes | and then refuses |
//! | --- | --- | --- |
//! | a fraction | [`Type::Double`] | an integer that a `double` would round |
//! | an integer that a `double` would round | [`Type::LargeLong`] | a fraction |

use std::sync::LazyLock;

use indexmap::IndexMap;
use jiff::tz::TimeZone;
use pawl_proto::InferredField;
use pawl_proto::inferred_field::Type;
use serde_json::Value as Json;

use crate::date::{End, Format};
use crate::json::{list, text};
use crate::{Error, Result};

/// The formats in which a string is taken for a date, unless the mapping names its own.
static DEFAULT_DATES: LazyLock<[(Type, Format); 2]> = LazyLock::new(|| {
    [
        (Type::Date, "strict_date_optional_time"),
        (Type::SlashedDate, "yyyy/MM/dd HH:mm:ss||yyyy/MM/dd"),
    ]
    .map(|(kind, format)| (kind, Format::new(format).expect("the format is supported")))
});

/// Which strings are taken for dates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct DateDetection {
    pub is_off: bool,
    /// The mapping's `dynamic_date_formats`, each with its text.
    formats: Option<Vec<(String, Format)>>,
}

impl DateDetection {
    /// Takes the value of `dynamic_date_formats`.
    pub fn set_formats(&mut self, given: &Json) -> Result<()> {
        let read = |value| {
            let name = text("dynamic_date_formats", value)?;
            if name.starts_with("epoch_") {
                let reason = format!("Epoch [{name}] is not supported as dynamic date format");
                return Err(Error::invalid("mapper_parsing_exception", reason));
            }
            Format::new(&name).map(|format| (name.into_owned(), format))
        };
        let given = if given == "none" { &[] } else { list(given) };
        self.formats = Some(given.iter().map(read).collect::<Result<_>>()?);
        Ok(())
    }

    /// The type of a date, and its format if that is the mapping's own.
    fn detect(&self, text: &str) -> Option<(Type, Option<String>)> {
        // A string of digits, such as a year alone, is more often something else.
        if self.is_off || text.parse::<f64>().is_ok() {
            return None;
        }
        let fits = |format: &Format| format.read(text, End::First, &TimeZone::UTC).is_ok();
        match &self.formats {
            Some(formats) => {
                let (name, _) = formats.iter().find(|(_, format)| fits(format))?;
                Some((Type::Date, Some(name.clone())))
            }
            None => DEFAULT_DATES.iter().find(|(_, it)| fits(it)).map(|(kind, _)| (*kind, None)),
        }
    }
}

/// An inferred field without a date format of its own.
pub(super) fn field(path: &str, kind: Type) -> InferredField {
    InferredField { path: path.into(), r#type: kind.into(), format: None }
}

/// The field that a first value makes. `token` is a JSON string, number or boolean, and `text` is
/// that without quotes.
pub(super) fn first(path: &str, token: &[u8], text: &str, dates: &DateDetection) -> InferredField {
    let (kind, format) = match token.first() {
        Some(b't' | b'f') => (Type::Boolean, None),
        Some(b'"') => dates.detect(text).unwrap_or((Type::Text, None)),
        _ if text.contains(['.', 'e', 'E']) => (Type::Float, None),
        _ => (Type::Long, None),
    };
    InferredField { format, ..field(path, kind) }
}

/// The type that an inferred field must change to before it can take a value, if it must.
pub(super) fn widening(inferred: Type, text: &str) -> Result<Option<Type>> {
    if !matches!(inferred, Type::Long | Type::LargeLong | Type::Double) {
        return Ok(None);
    }
    let text = text.trim();
    let needed = match text.parse::<i64>() {
        Ok(whole) if whole as f64 as i128 != i128::from(whole) => Type::LargeLong,
        Err(_) if text.parse::<f64>().is_ok_and(|it| it.fract().abs() > 0.0) => Type::Double,
        _ => return Ok(None),
    };
    match (inferred, needed) {
        (Type::Long, _) => Ok(Some(needed)),
        (Type::Double, Type::LargeLong) => Err(Error::illegal(
            "the field holds fractions, and a [double] would round this integer",
        )),
        (Type::LargeLong, Type::Double) => Err(Error::illegal(
            "the field cannot be widened for a fraction, since a [double] would round the large \
             integers that it holds",
        )),
        _ => Ok(None),
    }
}

/// The current type of each field, from the list of all that were inferred or widened.
pub(super) fn current(history: &[InferredField]) -> IndexMap<&str, &InferredField> {
    let mut fields = IndexMap::new();
    for field in history {
        let known = fields.entry(field.path.as_str()).or_insert(field);
        if known.r#type() == Type::Long && matches!(field.r#type(), Type::Double | Type::LargeLong)
        {
            *known = field;
        }
    }
    fields
}
