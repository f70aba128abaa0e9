//! The queries whose values are not analyzed: `term`, `terms`, `ids`, `prefix`, `wildcard` and `range`.

use std::borrow::Cow;
use std::ops::Bound;

use serde_json::Value;

use super::leaves::Piece;
use super::{Compiler, Occur, Plan};
use crate::date::{self, Format};
use crate::json::{self, Options};
use crate::mapping::{Calendar, DOC_TYPE, ID, Kind};
use crate::{Error, Result};

/// A `terms` query's order to take its values from a document.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup {
    /// The name under which its values are expected.
    pub key: String,
    /// The document's index.
    pub index: String,
    /// Its type, in a typed request.
    pub doc_type: Option<String>,
    /// Its id.
    pub id: String,
    /// Its routing value.
    pub routing: Option<String>,
    /// The dotted path to the values.
    pub path: String,
}

impl Compiler<'_> {
    /// `name` is `term`, `prefix` or `wildcard`.
    pub(super) fn term_query(
        &self,
        name: &str,
        path: &str,
        options: &mut Options<'_>,
    ) -> Result<Plan> {
        let value = match options.text(name)? {
            Some(value) => value,
            None => options.required_text("value")?,
        };
        let ignores_case = self.flag(options, "case_insensitive")?.unwrap_or(false);
        options.only("rewrite", &["constant_score", "constant_score_blended"])?;
        match (name, self.searchable(path)?) {
            ("prefix", _) => self.like(path, &Piece::prefix(&value), ignores_case),
            ("wildcard", _) => self.like(path, &Piece::read(&value), ignores_case),
            (_, Some(field))
                if ignores_case && !matches!(field.kind(), Kind::Number(_) | Kind::Ip) =>
            {
                self.like(path, &value.chars().map(Piece::Letter).collect::<Vec<_>>(), true)
            }
            (_, Some(field)) if matches!(field.kind(), Kind::Text { .. }) => {
                let (path, has_norms) = (path.into(), field.has_norms);
                Ok(Plan::Words { path, words: vec![value.into()], slop: 0, has_norms })
            }
            _ => self.any_of(path, &[value], &Calendar::at(self.question.now_ms)),
        }
    }

    pub(super) fn terms(&mut self, options: &mut Options<'_>) -> Result<Plan> {
        let [(path, given)] = options.rest()[..] else {
            return Err(Error::parsing("[terms] takes one field"));
        };
        let found: Value;
        let values = match given {
            Value::Array(values) => values,
            Value::Object(_) => {
                let lookup = lookup(given)?;
                let Some(json) = self.question.lookups.get(&lookup.key) else {
                    self.wanted.push(lookup);
                    return Ok(Plan::Nothing);
                };
                found = serde_json::from_slice(json).map_err(Error::parsing)?;
                json::list(&found)
            }
            _ => return Err(Error::parsing(format!("[terms] needs an array for [{path}]"))),
        };
        self.listed(path, values)
    }

    pub(super) fn ids(&self, options: &mut Options<'_>) -> Result<Plan> {
        let ids = self.listed(ID, options.get("values").map(json::list).unwrap_or_default())?;
        Ok(match options.get("type").map(json::list).filter(|types| !types.is_empty()) {
            Some(types) => {
                Plan::join(Occur::Filter, [ids, self.listed(DOC_TYPE, types)?]).constant()
            }
            None => ids,
        })
    }

    fn listed(&self, path: &str, values: &[Value]) -> Result<Plan> {
        let path = if path == DOC_TYPE { self.mapping.type_path() } else { path };
        let (count, limit) = (values.len(), self.mapping.settings().terms);
        // Which index is asked is not known while a query is only being checked.
        if count > limit && !self.index.is_empty() && path != ID {
            return Err(Error::illegal(format!(
                "The number of terms [{count}] used in the Terms Query request has exceeded the \
                 allowed maximum of [{limit}]. This maximum can be set by changing the \
                 [index.max_terms_count] index level setting."
            )));
        }
        let texts: Vec<Cow<'_, str>> =
            values.iter().map(|it| json::text(path, it)).collect::<Result<_>>()?;
        self.any_of(path, &texts, &Calendar::at(self.question.now_ms))
    }

    pub(super) fn range_query(&self, path: &str, options: &mut Options<'_>) -> Result<Plan> {
        let lower = self.bound(options, ["gt", "gte", "from", "include_lower"])?;
        let upper = self.bound(options, ["lt", "lte", "to", "include_upper"])?;
        let mut calendar = self.calendar(options)?;
        calendar.format = options.text("format")?.map(|format| Format::new(&format)).transpose()?;
        // These differ only for a field whose values are ranges, which Pawl does not have.
        options.only("relation", &["intersects", "contains", "within"])?;
        self.between(
            path,
            lower.as_ref().map(AsRef::as_ref),
            upper.as_ref().map(AsRef::as_ref),
            &calendar,
        )
    }

    pub(super) fn calendar(&self, options: &mut Options<'_>) -> Result<Calendar> {
        let mut calendar = Calendar::at(self.question.now_ms);
        if let Some(name) = options.text("time_zone")? {
            calendar.zone = date::zone(&name)?;
        }
        Ok(calendar)
    }

    fn bound<'a>(
        &self,
        options: &mut Options<'a>,
        [open, closed, old, includes_name]: [&str; 4],
    ) -> Result<Bound<Cow<'a, str>>> {
        let includes = self.flag(options, includes_name)?;
        let old_bound = if includes == Some(false) { Bound::Excluded } else { Bound::Included };
        let given = [
            options.text(open)?.map(Bound::Excluded),
            options.text(closed)?.map(Bound::Included),
            options.text(old)?.map(old_bound),
        ];
        let mut given = given.into_iter().flatten();
        let contradiction = |name| {
            Err(Error::parsing(format!("[{includes_name}] contradicts [{name}] in [range]")))
        };
        match (given.next(), given.next(), includes) {
            (Some(Bound::Excluded(_)), None, Some(true)) => contradiction(open),
            (Some(Bound::Included(_)), None, Some(false)) => contradiction(closed),
            (bound, None, _) => Ok(bound.unwrap_or(Bound::Unbounded)),
            _ => Err(Error::parsing(format!(
                "[range] takes only one of [{open}], [{closed}] and [{old}]"
            ))),
        }
    }
}

fn lookup(given: &Value) -> Result<Lookup> {
    let mut options = Options::of("terms lookup", given)?;
    let lookup = Lookup {
        key: given.to_string(),
        index: options.required_text("index")?.into(),
        doc_type: options.text("type")?.map(Into::into),
        id: options.required_text("id")?.into(),
        routing: options.text("routing")?.map(Into::into),
        path: options.required_text("path")?.into(),
    };
    options.finish().map(|()| lookup)
}
