//! Parses named parameters from a query string, a bulk action line or a flat JSON object.
//!
//! A handler takes each parameter that it knows out of [`Params`], and then calls
//! [`Params::finish`], which rejects any that remain. This file also parses the value formats that
//! several APIs share: lists, durations and `wait_for_active_shards`.

use std::borrow::Cow;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use hyper::Uri;
use pawl_cluster::ActiveCopies;
use pawl_cluster::search::legacy_boolean;
use pawl_cluster::timing::{ADMIN_TIMEOUT, REQUEST_TIMEOUT};
use pawl_proto::FencingToken;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::error::{ApiError, Result, abbreviate};
use super::json::{self, Fields};

/// Where the parameters come from, for error messages.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ParamLocation<'a> {
    Query {
        path: &'a str,
    },
    /// A bulk action line, by line number.
    Line(usize),
    /// An item of an mget, by position.
    Document(usize),
    /// A document of a transaction, by name.
    Named(&'a str),
    /// An item of a `locks` array, by position.
    Lock(usize),
    /// Any other object in a body, with a description of it.
    Body(&'static str),
}

impl fmt::Display for ParamLocation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Query { path } => write!(f, "request [{path}]"),
            Self::Line(line) => write!(f, "Action/metadata line [{line}]"),
            Self::Document(number) => write!(f, "doc [{number}]"),
            Self::Named(name) => write!(f, "document [{name}]"),
            Self::Body(what) => f.write_str(what),
            Self::Lock(number) => write!(f, "lock [{number}]"),
        }
    }
}

/// The parameters that have not been consumed yet. Reading a parameter removes it, and
/// [`finish`](Self::finish) rejects any that remain, so none is ever silently ignored.
#[derive(Debug)]
pub(crate) struct Params<'a> {
    location: ParamLocation<'a>,
    remaining: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    /// Names that the handler looked for and did not find. They are the candidates for a spelling
    /// suggestion.
    known: Vec<&'static str>,
    /// Whether a boolean may also be spelt as in Elasticsearch 2, such as `1` or `off`.
    pub allows_legacy_booleans: bool,
}

impl<'a> Params<'a> {
    pub fn new(location: ParamLocation<'a>, values: Vec<(Cow<'a, str>, Cow<'a, str>)>) -> Self {
        Self { location, remaining: values, known: Vec::new(), allows_legacy_booleans: false }
    }

    pub fn from_query(uri: &'a Uri) -> Result<Self> {
        let query = uri.query().unwrap_or("");
        // The parser would replace invalid bytes with U+FFFD, and so make two different routing
        // values equal.
        if percent_decode_str(query).decode_utf8().is_err() {
            return Err(ApiError::illegal_argument("the query string is not UTF-8"));
        }
        Ok(Self::new(
            ParamLocation::Query { path: uri.path() },
            form_urlencoded::parse(query.as_bytes()).collect(),
        ))
    }

    /// Adds the fields of a JSON object, which must be strings, numbers or booleans. A null field
    /// is treated as absent.
    pub fn add_fields(&mut self, fields: Fields<'a>) -> Result<()> {
        for (name, value) in fields.into_iter().filter(|(_, value)| !json::is_null(value)) {
            let text = json::scalar(value).ok_or_else(|| self.not_scalar_error(&name))?;
            self.remaining.push((name, text));
        }
        Ok(())
    }

    /// Like [`add_fields`](Self::add_fields), for an object that is already parsed.
    pub fn add_values(&mut self, fields: &Map<String, Value>) -> Result<()> {
        for (name, value) in fields {
            let text = match value {
                Value::Null => continue,
                Value::String(text) => text.clone(),
                Value::Bool(_) | Value::Number(_) => value.to_string(),
                Value::Array(_) | Value::Object(_) => return Err(self.not_scalar_error(name)),
            };
            self.remaining.push((name.clone().into(), text.into()));
        }
        Ok(())
    }

    fn not_scalar_error(&self, name: &str) -> ApiError {
        ApiError::illegal_argument(format!(
            "{} needs a simple value for field [{}]",
            self.location,
            abbreviate(name)
        ))
    }

    /// Moves all the parameters of `other` here.
    pub fn append<'b: 'a>(&mut self, other: &mut Params<'b>) {
        self.remaining.extend(std::mem::take(&mut other.remaining));
    }

    /// Adds a value, unless the parameter is already present.
    pub fn add_default(&mut self, name: &'static str, value: &'a str) {
        if self.remaining.iter().all(|(key, _)| key != name) {
            self.remaining.push((name.into(), value.into()));
        }
    }

    /// Returns a value without consuming it.
    pub fn peek(&self, name: &str) -> Option<&str> {
        self.remaining.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_ref())
    }

    /// Consumes a parameter. It may be repeated, but only with the same value.
    pub fn text(&mut self, name: &'static str) -> Result<Option<Cow<'a, str>>> {
        if self.remaining.is_empty() {
            return Ok(None);
        }
        let mut values =
            self.remaining.extract_if(.., |(key, _)| key == name).map(|(_, value)| value);
        let first = values.next();
        if values.any(|other| Some(&other) != first.as_ref()) {
            return Err(ApiError::illegal_argument(format!(
                "parameter [{name}] is given twice, with different values"
            )));
        }
        drop(values);
        if first.is_none() && !self.remaining.is_empty() {
            self.known.push(name);
        }
        Ok(first)
    }

    /// Consumes a parameter and parses it. `expected` describes the valid values, for the error.
    pub fn parsed<T>(
        &mut self,
        name: &'static str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let parse_error = |text: &str| {
            ApiError::illegal_argument(format!(
                "Failed to parse parameter [{name}] with value [{text}]: expected {expected}"
            ))
        };
        self.text(name)?.map(|text| parse(&text).ok_or_else(|| parse_error(&text))).transpose()
    }

    pub fn number<T: FromStr>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.parsed(name, "a whole number in range", |text| text.parse().ok())
    }

    /// Consumes a comma-separated list.
    pub fn list(&mut self, name: &'static str) -> Result<Option<Vec<String>>> {
        Ok(self.text(name)?.as_deref().map(split_list))
    }

    /// Rewrites a legacy boolean to `true` or `false`, if legacy booleans are allowed. Call this
    /// before reading a parameter that accepts both booleans and other values.
    pub fn normalize_boolean(&mut self, name: &str) {
        let allowed = self.allows_legacy_booleans;
        for (_, value) in self.remaining.iter_mut().filter(|(key, _)| allowed && key == name) {
            if let Some(flag) = legacy_boolean(value) {
                *value = flag.to_string().into();
            }
        }
    }

    /// Consumes a boolean. A parameter with no value, as in `?pretty`, is true.
    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>> {
        self.normalize_boolean(name);
        self.choice(name, &[("true", true), ("false", false), ("", true)])
    }

    pub fn choice<T: Copy>(
        &mut self,
        name: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        let chosen = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(&text));
        chosen.map(|(_, value)| Some(*value)).ok_or_else(|| {
            let names: Vec<&str> =
                choices.iter().map(|it| it.0).filter(|it| !it.is_empty()).collect();
            let names = names.join(", ");
            ApiError::illegal_argument(format!(
                "Unknown value for {name}: [{text}]. Expected one of [{names}]"
            ))
        })
    }

    pub fn token(&mut self, name: &'static str) -> Result<Option<FencingToken>> {
        let parse = |text: &str| {
            text.parse().ok().map(FencingToken).filter(|token| *token <= FencingToken::MAX)
        };
        self.parsed(name, "a token, which is a whole number below 2^53", parse)
    }

    /// Consumes a time to live, rounded up to milliseconds.
    pub fn ttl_ms(&mut self, max: Duration) -> Result<Option<u64>> {
        let ttl = self.duration_within("ttl", Duration::from_millis(1)..=max)?;
        Ok(ttl.map(|ttl| ttl.as_nanos().div_ceil(1_000_000) as u64))
    }

    pub fn duration_within(
        &mut self,
        name: &'static str,
        allowed: RangeInclusive<Duration>,
    ) -> Result<Option<Duration>> {
        match self.duration(name)? {
            Some(duration) if !allowed.contains(&duration) => {
                let min_ms = allowed.start().as_millis();
                let hours = allowed.end().as_secs() / 3600;
                Err(ApiError::illegal_argument(format!(
                    "[{name}] must be from {min_ms}ms to {hours}h"
                )))
            }
            duration => Ok(duration),
        }
    }

    pub fn timeout(&mut self) -> Result<Duration> {
        Ok(self.duration("timeout")?.unwrap_or(REQUEST_TIMEOUT))
    }

    /// The timeout of a metadata request. Elasticsearch has a separate timeout for reaching its
    /// master node. Pawl has a single wait, and uses `master_timeout` for it if there is no
    /// `timeout`.
    pub fn admin_timeout(&mut self) -> Result<Duration> {
        let leader_timeout =
            self.duration("master_timeout")?.or(self.duration("cluster_manager_timeout")?);
        Ok(self.duration("timeout")?.or(leader_timeout).unwrap_or(ADMIN_TIMEOUT))
    }

    /// Accepts and discards parameters that have no effect in Pawl.
    pub fn ignore(&mut self, names: &[&str]) {
        self.remaining.retain(|(name, _)| !names.contains(&name.as_ref()));
    }

    /// Fails if any parameter has not been consumed.
    pub fn finish(&mut self) -> Result<()> {
        let Some((name, _)) = self.remaining.first() else { return Ok(()) };
        let mut reason = match self.location {
            location @ ParamLocation::Query { .. } => {
                format!("{location} contains unrecognized parameter: [{name}]")
            }
            location => format!("{location} contains an unknown parameter [{name}]"),
        };
        if let Some(suggestion) = closest_match(name, &self.known) {
            reason += &format!(" -> did you mean [{suggestion}]?");
        }
        Err(ApiError::illegal_argument(reason))
    }

    pub fn duration(&mut self, name: &'static str) -> Result<Option<Duration>> {
        self.parsed(name, "a number and a unit, such as 30s", parse_duration)
    }
}

pub(crate) fn split_list(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

/// Returns the known name that is most similar to `name`, if any is similar enough to suggest.
pub(crate) fn closest_match<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let candidates = known.iter().filter(|known| name.len() <= 2 * known.len());
    let scored =
        candidates.map(|known| (strsim::normalized_damerau_levenshtein(name, known), *known));
    scored
        .filter(|(score, _)| *score > 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, known)| known)
}

/// Parses a duration in Elasticsearch's units, such as `30s`. Only zero may omit the unit.
pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    let text = text.trim().to_ascii_lowercase();
    let (count, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let count: u64 = count.parse().ok()?;
    let seconds = |each: u64| count.checked_mul(each).map(Duration::from_secs);
    let duration = match unit.trim() {
        "" if count == 0 => Duration::ZERO,
        "nanos" => Duration::from_nanos(count),
        "micros" => Duration::from_micros(count),
        "ms" => Duration::from_millis(count),
        "s" => seconds(1)?,
        "m" => seconds(60)?,
        "h" => seconds(60 * 60)?,
        "d" => seconds(24 * 60 * 60)?,
        _ => return None,
    };
    i64::try_from(duration.as_millis()).is_ok().then_some(duration)
}

/// Parses a size such as `50gb` or `1.5m`.
pub(crate) fn parse_bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
    let is_unit = |prefix: &&str| unit == *prefix || unit.strip_suffix('b') == Some(prefix);
    let exponent = ["", "k", "m", "g", "t", "p"].iter().position(is_unit)?;
    let number = number.trim().parse::<f64>().ok().filter(|it| *it >= 0.0)?;
    Some((number * (1u64 << (10 * exponent)) as f64) as u64)
}

/// Parses `wait_for_active_shards`.
pub(crate) fn parse_active_copies(params: &mut Params<'_>) -> Result<Option<ActiveCopies>> {
    params.parsed("wait_for_active_shards", "a number of copies, or all", |text| match text {
        "all" => Some(ActiveCopies::All),
        count => count.parse().ok().map(ActiveCopies::Count),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_unit_unless_it_is_zero() {
        let millis = |text| parse_duration(text).map(|it| it.as_millis());
        assert_eq!(
            ["0", "250ms", "2S", "1 m", "1d"].map(millis),
            [0, 250, 2000, 60_000, 86_400_000].map(Some)
        );
        assert_eq!(
            ["5", "-1s", "1.5s", "s", "", "1y", "18446744073709551615d"].map(millis),
            [None; 7]
        );
    }
}
