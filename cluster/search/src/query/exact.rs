//! Term-level queries, whose values are not analyzed: `term`, `terms`, `ids`, `prefix`, `wildcard`,
//! `regexp` and `range`.

use std::borrow::Cow;
use std::ops::Bound;

use serde_json::Value;

use super::leaves::WildcardElement;
use super::regexp::RegexpSyntax;
use super::{Occur, QueryCompiler, QueryPlan};
use crate::date::{self, DateFormat};
use crate::json::{self, JsonOptions};
use crate::mapping::{DOC_TYPE, DateContext, FieldKind, ID};
use crate::{Error, Result};

/// A reference to a document from which a `terms` query takes its values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TermsLookup {
    /// The key of the values in `SearchSpec::lookups`.
    pub key: String,
    /// The document's index.
    pub index: String,
    /// The document's type, in a typed request.
    pub doc_type: Option<String>,
    /// The document's id.
    pub id: String,
    /// The document's routing value.
    pub routing: Option<String>,
    /// The dotted path to the values.
    pub path: String,
}

impl QueryCompiler<'_> {
    /// Compiles a `term`, `prefix` or `wildcard` query, according to `name`.
    pub(super) fn term_query(
        &self,
        name: &str,
        path: &str,
        options: &mut JsonOptions<'_>,
    ) -> Result<QueryPlan> {
        let value = match options.text(name)? {
            Some(value) => value,
            None => options.required_text("value")?,
        };
        let ignores_case = self.flag(options, "case_insensitive")?.unwrap_or(false);
        options.allow_only("rewrite", &["constant_score", "constant_score_blended"])?;
        match (name, self.searchable_field(path)?) {
            ("prefix", _) => {
                self.wildcard_plan(path, &WildcardElement::prefix(&value), ignores_case)
            }
            ("wildcard", _) => {
                self.wildcard_plan(path, &WildcardElement::parse(&value), ignores_case)
            }
            (_, Some(field))
                if ignores_case
                    && !matches!(field.kind(), FieldKind::Number(_) | FieldKind::Ip) =>
            {
                self.wildcard_plan(
                    path,
                    &value.chars().map(WildcardElement::Char).collect::<Vec<_>>(),
                    true,
                )
            }
            _ => self.term_plan(path, &[value.into()], &DateContext::at(self.spec.now_ms)),
        }
    }

    pub(super) fn regexp_query(
        &self,
        path: &str,
        options: &mut JsonOptions<'_>,
    ) -> Result<QueryPlan> {
        let pattern = options.required_text("value")?;
        let mut syntax = RegexpSyntax::from_flags(&options.text("flags")?.unwrap_or_default())?;
        syntax.ignores_case = self.flag(options, "case_insensitive")?.unwrap_or(false);
        options.allow_only("rewrite", &["constant_score", "constant_score_blended"])?;
        // The Java client spells the default flags as a number.
        options.allow_only("flags_value", &["255", "65535"])?;
        // The expression is never turned into a deterministic automaton as a whole.
        options.ignore(&["max_determinized_states"]);
        self.regexp_plan(path, &pattern, syntax)
    }

    pub(super) fn terms(&mut self, options: &mut JsonOptions<'_>) -> Result<QueryPlan> {
        let [(path, body)] = options.take_remaining()[..] else {
            return Err(Error::parsing("[terms] must name exactly one field"));
        };
        let looked_up: Value;
        let values = match body {
            Value::Array(values) => values,
            Value::Object(_) => {
                let lookup = parse_lookup(body)?;
                let Some(json) = self.spec.lookups.get(&lookup.key) else {
                    self.missing_lookups.push(lookup);
                    return Ok(QueryPlan::MatchNone);
                };
                looked_up = serde_json::from_slice(json).map_err(Error::parsing)?;
                json::as_list(&looked_up)
            }
            _ => return Err(Error::parsing(format!("[terms] needs an array for [{path}]"))),
        };
        self.terms_from_json(path, values)
    }

    pub(super) fn ids(&self, options: &mut JsonOptions<'_>) -> Result<QueryPlan> {
        let ids = self
            .terms_from_json(ID, options.take("values").map(json::as_list).unwrap_or_default())?;
        Ok(match options.take("type").map(json::as_list).filter(|types| !types.is_empty()) {
            Some(types) => {
                QueryPlan::join(Occur::Filter, [ids, self.terms_from_json(DOC_TYPE, types)?])
                    .constant_score()
            }
            None => ids,
        })
    }

    fn terms_from_json(&self, path: &str, values: &[Value]) -> Result<QueryPlan> {
        let path =
            if path == DOC_TYPE { self.mapping.type_path() } else { self.mapping.resolve(path) };
        let count = values.len();
        let limit = self.mapping.settings().max_terms_count;
        // The limit is an index setting, so it cannot be applied while a query is only being
        // validated.
        if count > limit && !self.is_validating() && path != ID {
            return Err(Error::illegal(format!(
                "The number of terms [{count}] used in the Terms Query request has exceeded the \
                 allowed maximum of [{limit}]. This maximum can be set by changing the \
                 [index.max_terms_count] index level setting."
            )));
        }
        let texts: Vec<Cow<'_, str>> =
            values.iter().map(|it| json::text(path, it)).collect::<Result<_>>()?;
        self.terms_plan(path, &texts, &DateContext::at(self.spec.now_ms))
    }

    pub(super) fn range_query(
        &self,
        path: &str,
        options: &mut JsonOptions<'_>,
    ) -> Result<QueryPlan> {
        let lower = self.bound(options, ["gt", "gte", "from", "include_lower"])?;
        let upper = self.bound(options, ["lt", "lte", "to", "include_upper"])?;
        let mut date_context = self.date_context(options)?;
        date_context.format =
            options.text("format")?.map(|format| DateFormat::new(&format)).transpose()?;
        // These differ only for a field whose values are ranges, which Pawl does not have.
        options.allow_only("relation", &["intersects", "contains", "within"])?;
        self.range_plan(
            path,
            lower.as_ref().map(AsRef::as_ref),
            upper.as_ref().map(AsRef::as_ref),
            &date_context,
        )
    }

    pub(super) fn date_context(&self, options: &mut JsonOptions<'_>) -> Result<DateContext> {
        let mut date_context = DateContext::at(self.spec.now_ms);
        if let Some(name) = options.text("time_zone")? {
            date_context.zone = date::parse_zone(&name)?;
        }
        Ok(date_context)
    }

    /// Parses one end of a range. The option names are those of the exclusive bound, the inclusive
    /// bound, and the legacy pair such as `from` and `include_lower`.
    fn bound<'a>(
        &self,
        options: &mut JsonOptions<'a>,
        [open, closed, legacy, includes_name]: [&str; 4],
    ) -> Result<Bound<Cow<'a, str>>> {
        let includes = self.flag(options, includes_name)?;
        let legacy_bound = if includes == Some(false) { Bound::Excluded } else { Bound::Included };
        let bounds = [
            options.text(open)?.map(Bound::Excluded),
            options.text(closed)?.map(Bound::Included),
            options.text(legacy)?.map(legacy_bound),
        ];
        let mut bounds = bounds.into_iter().flatten();
        let contradiction = |name| {
            Err(Error::parsing(format!("[{includes_name}] contradicts [{name}] in [range]")))
        };
        match (bounds.next(), bounds.next(), includes) {
            (Some(Bound::Excluded(_)), None, Some(true)) => contradiction(open),
            (Some(Bound::Included(_)), None, Some(false)) => contradiction(closed),
            (bound, None, _) => Ok(bound.unwrap_or(Bound::Unbounded)),
            _ => Err(Error::parsing(format!(
                "[range] accepts only one of [{open}], [{closed}] and [{legacy}]"
            ))),
        }
    }
}

fn parse_lookup(body: &Value) -> Result<TermsLookup> {
    let mut options = JsonOptions::new("terms lookup", body)?;
    let lookup = TermsLookup {
        key: body.to_string(),
        index: options.required_text("index")?.into(),
        doc_type: options.text("type")?.map(Into::into),
        id: options.required_text("id")?.into(),
        routing: options.text("routing")?.map(Into::into),
        path: options.required_text("path")?.into(),
    };
    options.finish().map(|()| lookup)
}
