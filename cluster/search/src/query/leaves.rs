//! The plan for a value, a range or a pattern on one field, by the field's type.

use std::ops::Bound;

use ipnet::IpNet;
use regex::bytes::Regex;

use super::{Compiler, Occur, Plan, Target, matches_pattern};
use crate::analyzer::lowercase;
use crate::index::code_term;
use crate::json::legacy_boolean;
use crate::limits::PATTERN_BYTES;
use crate::mapping::{Calendar, Field, ID, INDEX, Kind, Numeric, Span, ip_term};
use crate::{Error, Result};

/// A part of a wildcard pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Piece {
    Letter(char),
    AnyLetter,
    AnyText,
}

impl Piece {
    /// Reads `*`, `?`, and a backslash before either.
    pub fn read(pattern: &str) -> Vec<Self> {
        let mut letters = pattern.chars();
        let next = || match letters.next()? {
            '*' => Some(Self::AnyText),
            '?' => Some(Self::AnyLetter),
            '\\' => Some(Self::Letter(letters.next().unwrap_or('\\'))),
            letter => Some(Self::Letter(letter)),
        };
        std::iter::from_fn(next).collect()
    }

    pub fn prefix(text: &str) -> Vec<Self> {
        text.chars().map(Self::Letter).chain([Self::AnyText]).collect()
    }

    pub fn lowercase(self) -> Self {
        self.letter().map_or(self, |it| Self::Letter(lowercase(it)))
    }

    pub fn letter(self) -> Option<char> {
        if let Self::Letter(letter) = self { Some(letter) } else { None }
    }
}

impl Compiler<'_> {
    /// Any of some values, which are not analyzed.
    pub(super) fn any_of(
        &self,
        path: &str,
        values: &[impl AsRef<str>],
        calendar: &Calendar,
    ) -> Result<Plan> {
        let mut values = values.iter().map(AsRef::as_ref);
        let field = match path {
            ID => return Ok(Plan::Ids(values.map(String::from).collect())),
            INDEX => {
                let names: Vec<&str> = self.index_names().collect();
                let is_named = |value: &str| {
                    value == "_all" || names.iter().any(|name| matches_pattern(value, name))
                };
                return Ok(Plan::all_if(values.any(is_named)));
            }
            _ => self.searchable(path)?,
        };
        let Some(field) = field else { return Ok(Plan::Nothing) };
        if let Kind::Number(numeric @ Numeric::Boolean) = field.kind() {
            let mut span = (i128::MAX, i128::MIN);
            for value in values {
                let code = match legacy_boolean(value).filter(|_| self.question.is_typed()) {
                    Some(value) => value.into(),
                    None => numeric.span(value, calendar).map_err(on(path))?.0,
                };
                span = (span.0.min(code), span.1.max(code));
            }
            return Ok(truth(path, span));
        }
        let (mut terms, mut plans) = (Vec::new(), Vec::new());
        for value in values {
            match field.kind() {
                Kind::Number(numeric) => {
                    match codes(path, numeric.span(value, calendar).map_err(on(path))?) {
                        // Metadata has only a column.
                        Plan::Codes { codes, .. }
                            if codes.start() == codes.end() && !path.starts_with('_') =>
                        {
                            terms.push(code_term(*codes.start()).into());
                        }
                        Plan::Nothing => {}
                        plan => plans.push(plan),
                    }
                }
                Kind::Ip if value.contains('/') => {
                    let wrong = |_| on(path)(Error::illegal(format!("[{value}] is no network")));
                    let network: IpNet = value.parse().map_err(wrong)?;
                    let [lower, upper] = [network.network(), network.broadcast()]
                        .map(|it| Bound::Included(ip_term(it)));
                    plans.push(Plan::Span {
                        field: target(path, field),
                        lower,
                        upper,
                        pattern: None,
                    });
                }
                kind => terms.push(kind.term(value).map_err(on(path))?.into_owned()),
            }
        }
        if plans.len() > crate::limits::CLAUSES {
            return Err(Error::misfit(format!(
                "[{path}] is given too many networks or spans of time"
            )));
        }
        plans
            .extend((!terms.is_empty()).then(|| Plan::Terms { field: target(path, field), terms }));
        Ok(if plans.len() > 1 {
            Plan::join(Occur::Should, plans).constant()
        } else {
            Plan::join(Occur::Should, plans)
        })
    }

    pub(super) fn between(
        &self,
        path: &str,
        lower: Bound<&str>,
        upper: Bound<&str>,
        calendar: &Calendar,
    ) -> Result<Plan> {
        let Some(field) = self.searchable(path)? else { return Ok(Plan::Nothing) };
        if path == ID || path == INDEX {
            return Err(Error::misfit(format!("Field [{path}] does not support range queries")));
        }
        if (lower, upper) == (Bound::Unbounded, Bound::Unbounded) {
            return self.exists(path);
        }
        let Kind::Number(numeric) = field.kind() else {
            let term = |bound: Bound<&str>| match bound.map(|text| field.kind().term(text)) {
                Bound::Included(term) => term.map(|term| Bound::Included(term.into_owned())),
                Bound::Excluded(term) => term.map(|term| Bound::Excluded(term.into_owned())),
                Bound::Unbounded => Ok(Bound::Unbounded),
            };
            let (lower, upper) = (term(lower).map_err(on(path))?, term(upper).map_err(on(path))?);
            return Ok(Plan::Span { field: target(path, field), lower, upper, pattern: None });
        };
        let span = |text| numeric.span(text, calendar).map_err(on(path));
        let least = match lower {
            Bound::Included(text) => span(text)?.0,
            Bound::Excluded(text) => span(text)?.1 + 1,
            Bound::Unbounded => i128::MIN,
        };
        let most = match upper {
            Bound::Included(text) => span(text)?.1,
            Bound::Excluded(text) => span(text)?.0 - 1,
            Bound::Unbounded => i128::MAX,
        };
        let plan = if matches!(numeric, Numeric::Boolean) { truth } else { codes };
        Ok(plan(path, (least, most)))
    }

    pub(super) fn like(&self, path: &str, pieces: &[Piece], ignores_case: bool) -> Result<Plan> {
        if pieces.len() > PATTERN_BYTES {
            return Err(Error::illegal(format!("a pattern may have {PATTERN_BYTES} characters")));
        }
        let Some(field) = self.searchable(path)? else { return Ok(Plan::Nothing) };
        if path == ID || !matches!(field.kind(), Kind::Keyword { .. } | Kind::Text { .. }) {
            return Err(Error::misfit(format!(
                "Can only use prefix and wildcard queries on keyword and text fields - not on \
                 [{path}] which is of type [{}]",
                if path == ID { ID } else { &field.type_name }
            )));
        }
        let lowercases = *field.kind() == Kind::Keyword { lowercases: true };
        let pieces: Vec<_> =
            pieces.iter().map(|it| if lowercases { it.lowercase() } else { *it }).collect();
        let expression = pieces.iter().map(|piece| match piece {
            // As in Lucene, only ASCII letters have another case.
            Piece::Letter(letter) if ignores_case && letter.is_ascii_alphabetic() => {
                format!("[{}{}]", letter.to_ascii_lowercase(), letter.to_ascii_uppercase())
            }
            Piece::Letter(letter) => regex::escape(letter.encode_utf8(&mut [0; 4])),
            Piece::AnyLetter => ".".into(),
            Piece::AnyText => ".*".into(),
        });
        let pattern = || {
            Regex::new(&format!("(?s)^{}$", expression.collect::<String>())).map_err(Error::illegal)
        };
        if path == INDEX {
            let pattern = pattern()?;
            let is_named = self.index_names().any(|name| pattern.is_match(name.as_bytes()));
            return Ok(Plan::all_if(is_named));
        }
        let known =
            if ignores_case { 0 } else { pieces.iter().map_while(|it| it.letter()).count() };
        let start =
            pieces[..known].iter().filter_map(|it| it.letter()).collect::<String>().into_bytes();
        // No UTF-8 text holds the byte 0xFF.
        let upper = Bound::Excluded([&start[..], &[0xFF]].concat());
        let pattern = (pieces[known..] != [Piece::AnyText]).then(pattern).transpose()?;
        Ok(Plan::Span { field: target(path, field), lower: Bound::Included(start), upper, pattern })
    }
}

fn target(path: &str, field: &Field) -> Target {
    Target { path: path.into(), is_text: matches!(field.kind(), Kind::Text { .. }) }
}

/// The values of a boolean field whose codes are in a span.
fn truth(path: &str, (least, most): (i128, i128)) -> Plan {
    match [0, 1].map(|code| (least..=most).contains(&code)) {
        [false, false] => Plan::Nothing,
        [true, true] => Plan::Exists { path: path.into() },
        [_, value] => Plan::Truth { path: path.into(), value },
    }
}

fn codes(path: &str, (least, most): Span) -> Plan {
    match (i64::try_from(least.max(i64::MIN.into())), i64::try_from(most.min(i64::MAX.into()))) {
        (Ok(least), Ok(most)) if least <= most => {
            Plan::Codes { path: path.into(), codes: least..=most }
        }
        _ => Plan::Nothing,
    }
}

/// Says which field a value does not fit.
fn on(path: &str) -> impl Fn(Error) -> Error {
    move |cause| Error::misfit(format!("failed to create query on [{path}]: {cause}"))
}
