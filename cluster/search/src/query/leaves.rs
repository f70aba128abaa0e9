//! Builds the leaves of a plan: a value, a range or a pattern on one field, according to its type.

use std::ops::Bound;

use ipnet::IpNet;
use pawl_analysis::Analyzer;

use super::regexp::{self, RegexpSyntax};
use super::{Occur, QueryCompiler, QueryPlan, TermField, TermPattern};
use crate::index::numeric_term;
use crate::json::legacy_boolean;
use crate::limits::{MAX_PATTERN_CHARS, MAX_REGEXPS};
use crate::mapping::{
    CodeBounds, DateContext, FieldKind, FieldMapping, ID, INDEX, NumericKind, ip_term,
};
use crate::pattern::matches_pattern;
use crate::{Error, Result};

/// A part of a wildcard pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WildcardElement {
    Char(char),
    AnyChar,
    AnyString,
}

impl WildcardElement {
    /// Parses a pattern with `*` and `?`. A backslash escapes the next character.
    pub fn parse(pattern: &str) -> Vec<Self> {
        let mut chars = pattern.chars();
        let next = || match chars.next()? {
            '*' => Some(Self::AnyString),
            '?' => Some(Self::AnyChar),
            '\\' => Some(Self::Char(chars.next().unwrap_or('\\'))),
            ch => Some(Self::Char(ch)),
        };
        std::iter::from_fn(next).collect()
    }

    pub fn prefix(text: &str) -> Vec<Self> {
        text.chars().map(Self::Char).chain([Self::AnyString]).collect()
    }

    /// Normalises each run of literal characters.
    pub fn normalize(pattern: &[Self], normalizer: Option<&Analyzer>) -> Vec<Self> {
        let runs =
            pattern.chunk_by(|one, other| one.as_char().is_some() && other.as_char().is_some());
        let normalize = |run: &[Self]| match run
            .iter()
            .map(|it| it.as_char())
            .collect::<Option<String>>()
            .zip(normalizer)
        {
            Some((text, normalizer)) => {
                normalizer.normalize(&text).chars().map(Self::Char).collect()
            }
            None => run.to_vec(),
        };
        runs.flat_map(normalize).collect()
    }

    pub fn as_char(self) -> Option<char> {
        if let Self::Char(ch) = self { Some(ch) } else { None }
    }
}

impl QueryCompiler<'_> {
    /// Matches any of `values`, which are not analyzed.
    pub(super) fn terms_plan(
        &self,
        path: &str,
        values: &[impl AsRef<str>],
        date_context: &DateContext,
    ) -> Result<QueryPlan> {
        let mut values = values.iter().map(AsRef::as_ref);
        let field = match path {
            ID => return Ok(QueryPlan::Ids(values.map(String::from).collect())),
            INDEX => {
                let names: Vec<&str> = self.index_names().collect();
                let is_named = |value: &str| {
                    value == "_all" || names.iter().any(|name| matches_pattern(value, name))
                };
                return Ok(QueryPlan::match_all_if(values.any(is_named)));
            }
            _ => self.searchable_field(path)?,
        };
        let Some(field) = field else { return Ok(QueryPlan::MatchNone) };

        if let FieldKind::Number(numeric @ NumericKind::Boolean) = field.kind() {
            let mut bounds = (i128::MAX, i128::MIN);
            for value in values {
                let code = match legacy_boolean(value).filter(|_| self.spec.is_typed()) {
                    Some(value) => value.into(),
                    None => numeric.bounds(value, date_context).map_err(field_error(path))?.0,
                };
                bounds = (bounds.0.min(code), bounds.1.max(code));
            }
            return Ok(bool_term_plan(path, bounds));
        }

        // Exact values are collected into one `Terms` leaf. A value that covers a range, such as a
        // day or a CIDR block, needs a leaf of its own.
        let mut terms = Vec::new();
        let mut plans = Vec::new();
        for value in values {
            match field.kind() {
                FieldKind::Number(numeric) => {
                    match numeric_range_plan(
                        path,
                        numeric.bounds(value, date_context).map_err(field_error(path))?,
                    ) {
                        // An exact code can use the postings, except in the numeric metadata
                        // fields, which have only a column.
                        QueryPlan::NumericRange { codes, .. }
                            if codes.start() == codes.end() && !path.starts_with('_') =>
                        {
                            terms.push(numeric_term(*codes.start()).into());
                        }
                        QueryPlan::MatchNone => {}
                        plan => plans.push(plan),
                    }
                }
                FieldKind::Ip if value.contains('/') => {
                    let invalid = |_| {
                        field_error(path)(Error::illegal(format!(
                            "[{value}] is not a valid CIDR block"
                        )))
                    };
                    let network: IpNet = value.parse().map_err(invalid)?;
                    let [lower, upper] = [network.network(), network.broadcast()]
                        .map(|it| Bound::Included(ip_term(it)));
                    plans.push(QueryPlan::TermRange {
                        field: term_field(path, field),
                        lower,
                        upper,
                        pattern: None,
                    });
                }
                FieldKind::GeoPoint => return Err(needs_geo_query(path)),
                kind => terms.push(kind.term(value).map_err(field_error(path))?.into_owned()),
            }
        }

        if plans.len() > crate::limits::MAX_CLAUSES {
            return Err(Error::incompatible(format!(
                "the query on [{path}] has too many CIDR blocks or date ranges"
            )));
        }
        plans.extend(
            (!terms.is_empty()).then(|| QueryPlan::Terms { field: term_field(path, field), terms }),
        );
        Ok(if plans.len() > 1 {
            QueryPlan::join(Occur::Should, plans).constant_score()
        } else {
            QueryPlan::join(Occur::Should, plans)
        })
    }

    pub(super) fn range_plan(
        &self,
        path: &str,
        lower: Bound<&str>,
        upper: Bound<&str>,
        date_context: &DateContext,
    ) -> Result<QueryPlan> {
        let Some(field) = self.searchable_field(path)? else { return Ok(QueryPlan::MatchNone) };
        if path == ID || path == INDEX {
            return Err(Error::incompatible(format!(
                "Field [{path}] does not support range queries"
            )));
        }
        if (lower, upper) == (Bound::Unbounded, Bound::Unbounded) {
            return self.exists(path);
        }

        if *field.kind() == FieldKind::GeoPoint {
            return Err(needs_geo_query(path));
        }

        let FieldKind::Number(numeric) = field.kind() else {
            let term = |bound: Bound<&str>| match bound.map(|text| field.kind().term(text)) {
                Bound::Included(term) => term.map(|term| Bound::Included(term.into_owned())),
                Bound::Excluded(term) => term.map(|term| Bound::Excluded(term.into_owned())),
                Bound::Unbounded => Ok(Bound::Unbounded),
            };
            let (lower, upper) =
                (term(lower).map_err(field_error(path))?, term(upper).map_err(field_error(path))?);
            return Ok(QueryPlan::TermRange {
                field: term_field(path, field),
                lower,
                upper,
                pattern: None,
            });
        };

        // Convert to an inclusive range of codes. For a date such as a day, `gte` and `lte` include
        // all of it, and `gt` and `lt` exclude all of it.
        let bounds = |text| numeric.bounds(text, date_context).map_err(field_error(path));
        let min = match lower {
            Bound::Included(text) => bounds(text)?.0,
            Bound::Excluded(text) => bounds(text)?.1 + 1,
            Bound::Unbounded => i128::MIN,
        };
        let max = match upper {
            Bound::Included(text) => bounds(text)?.1,
            Bound::Excluded(text) => bounds(text)?.0 - 1,
            Bound::Unbounded => i128::MAX,
        };
        let plan = if matches!(numeric, NumericKind::Boolean) {
            bool_term_plan
        } else {
            numeric_range_plan
        };
        Ok(plan(path, (min, max)))
    }

    pub(super) fn wildcard_plan(
        &self,
        path: &str,
        wildcard: &[WildcardElement],
        ignores_case: bool,
    ) -> Result<QueryPlan> {
        if wildcard.len() > MAX_PATTERN_CHARS {
            return Err(Error::illegal(format!(
                "a pattern may have at most {MAX_PATTERN_CHARS} characters"
            )));
        }
        let Some(field) = self.string_field(path, "prefix and wildcard")? else {
            return Ok(QueryPlan::MatchNone);
        };
        let wildcard = WildcardElement::normalize(wildcard, normalizer(field));
        let prefix: String =
            wildcard.iter().map_while(|it| it.as_char().filter(|_| !ignores_case)).collect();

        // A pure prefix query needs no regular expression.
        if wildcard[prefix.chars().count()..] == [WildcardElement::AnyString] && path != INDEX {
            return Ok(prefix_range(path, field, &prefix, None));
        }
        let expression = wildcard.iter().map(|element| match element {
            WildcardElement::Char(char) => regexp::literal(*char, ignores_case),
            WildcardElement::AnyChar => ".".into(),
            WildcardElement::AnyString => ".*".into(),
        });
        Ok(self.term_pattern_plan(path, field, TermPattern::new(expression.collect(), prefix)?))
    }

    pub(super) fn regexp_plan(
        &self,
        path: &str,
        expression: &str,
        syntax: RegexpSyntax,
    ) -> Result<QueryPlan> {
        // The limit is an index setting, so an expression cannot be validated without an index.
        if self.is_validating() {
            return Ok(QueryPlan::MatchNone);
        }
        let (length, limit) =
            (expression.encode_utf16().count(), self.mapping.settings().max_regex_length);
        if length > limit {
            return Err(Error::illegal(format!(
                "The length of regex [{length}] used in the Regexp Query request has exceeded the allowed \
                 maximum of [{limit}]. This maximum can be set by changing the [index.max_regex_length] \
                 index level setting."
            )));
        }
        let Some(field) = self.string_field(path, "regexp")? else {
            return Ok(QueryPlan::MatchNone);
        };
        let expression = normalizer(field).map_or(expression.into(), |it| it.normalize(expression));
        let key = (expression.into_owned(), syntax);
        let mut compiled = self.shared.regexps.borrow_mut();
        if !compiled.contains_key(&key) {
            if compiled.len() == MAX_REGEXPS {
                return Err(Error::illegal(format!(
                    "a query may have at most {MAX_REGEXPS} regular expressions"
                )));
            }
            compiled.insert(key.clone(), regexp::compile(&key.0, syntax)?);
        }
        Ok(self.term_pattern_plan(path, field, compiled[&key].clone()))
    }

    fn term_pattern_plan(
        &self,
        path: &str,
        field: &FieldMapping,
        pattern: TermPattern,
    ) -> QueryPlan {
        if path == INDEX {
            return QueryPlan::match_all_if(
                self.index_names().any(|name| pattern.is_match(name.as_bytes())),
            );
        }
        prefix_range(path, field, &pattern.prefix.clone(), Some(pattern))
    }

    /// Returns a field that patterns can be matched against. `what` names the queries in the error.
    fn string_field(&self, path: &str, what: &str) -> Result<Option<&FieldMapping>> {
        match self.searchable_field(path)? {
            Some(field)
                if path == ID
                    || !matches!(
                        field.kind(),
                        FieldKind::Keyword { .. } | FieldKind::Text { .. }
                    ) =>
            {
                Err(Error::incompatible(format!(
                    "Can only use {what} queries on keyword and text fields - not on [{path}] which is of type [{}]",
                    if path == ID { ID } else { &field.type_name }
                )))
            }
            field => Ok(field),
        }
    }
}

fn normalizer(field: &FieldMapping) -> Option<&Analyzer> {
    if let FieldKind::Keyword { normalizer } = field.kind() { normalizer.as_ref() } else { None }
}

/// Scans only the terms that start with `prefix`.
fn prefix_range(
    path: &str,
    field: &FieldMapping,
    prefix: &str,
    pattern: Option<TermPattern>,
) -> QueryPlan {
    // UTF-8 never contains the byte 0xFF, so this is above every term with the prefix.
    let upper = Bound::Excluded([prefix.as_bytes(), &[0xFF]].concat());
    QueryPlan::TermRange {
        field: term_field(path, field),
        lower: Bound::Included(prefix.into()),
        upper,
        pattern,
    }
}

fn needs_geo_query(path: &str) -> Error {
    Error::incompatible(format!("[{path}] is a geo_point, which only geo queries can search"))
}

pub(super) fn term_field(path: &str, field: &FieldMapping) -> TermField {
    let is_text = matches!(field.kind(), FieldKind::Text { .. });
    TermField { path: path.into(), is_text, has_norms: is_text && field.has_norms }
}

/// Matches the values of a boolean field whose codes are in `min..=max`.
fn bool_term_plan(path: &str, (min, max): (i128, i128)) -> QueryPlan {
    match [0, 1].map(|code| (min..=max).contains(&code)) {
        [false, false] => QueryPlan::MatchNone,
        [true, true] => QueryPlan::Exists { path: path.into() },
        [_, value] => QueryPlan::BoolTerm { path: path.into(), value },
    }
}

fn numeric_range_plan(path: &str, (min, max): CodeBounds) -> QueryPlan {
    match (i64::try_from(min.max(i64::MIN.into())), i64::try_from(max.min(i64::MAX.into()))) {
        (Ok(min), Ok(max)) if min <= max => {
            QueryPlan::NumericRange { path: path.into(), codes: min..=max }
        }
        _ => QueryPlan::MatchNone,
    }
}

/// Adds the field's path to the error of an incompatible value.
fn field_error(path: &str) -> impl Fn(Error) -> Error {
    move |cause| Error::incompatible(format!("failed to create query on [{path}]: {cause}"))
}
