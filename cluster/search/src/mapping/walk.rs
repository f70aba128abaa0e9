//! Goes through a document once, and says what its mapping makes of each value.

use std::borrow::Cow;
use std::sync::LazyLock;

use jiff::tz::TimeZone;
use pawl_proto::inferred_field::Type;

use super::{Field, Kind, Mapping, Node, Rule, Value, path_fault};
use crate::Error;
use crate::date::{End, Format};
use crate::limits::PATH_BYTES;
use crate::tokens::Tokens;

/// An error quotes no more of a value than this.
const PREVIEW_BYTES: usize = 100;

static DATES: LazyLock<[(Type, Format); 2]> = LazyLock::new(|| {
    [(Type::Date, "strict_date_optional_time"), (Type::SlashedDate, "yyyy/MM/dd[ HH:mm:ss]")]
        .map(|(kind, format)| (kind, Format::new(format).expect("the format is supported")))
});

/// `place` is that of the field or the object which has decided it.
#[derive(Debug)]
pub(crate) enum Event<'a> {
    Value {
        place: usize,
        field: &'a Field,
        value: Value<'a>,
    },
    /// A value is left out. With a `refusal`, a write that brings it is turned away.
    Misfit {
        place: Option<usize>,
        path: &'a str,
        refusal: Option<Error>,
    },
    /// A value is left out, as the mapping asks.
    Skipped {
        place: usize,
    },
    /// A value whose field could be inferred.
    New {
        path: &'a str,
        kind: Type,
    },
}

struct Walk<'a> {
    mapping: &'a Mapping,
    tokens: Tokens<'a>,
    path: String,
    root_rule: Option<Rule>,
    only_checks: bool,
    found: &'a mut dyn FnMut(Event<'_>),
}

impl Mapping {
    /// With `only_checks`, nothing is told but what might refuse the document.
    pub(crate) fn walk(
        &self,
        doc_type: &str,
        source: &[u8],
        only_checks: bool,
        found: &mut dyn FnMut(Event<'_>),
    ) {
        let root_rule = self.types.get(doc_type).or(self.types.get("_default_")).copied();
        let (tokens, path) = (Tokens(source), String::new());
        Walk { mapping: self, tokens, path, root_rule, only_checks, found }.object(0);
    }
}

impl Walk<'_> {
    fn rule(&self, place: usize) -> Option<Rule> {
        let Node::Object { rule, .. } = self.mapping.nodes[place] else { return None };
        Some(self.root_rule.filter(|_| place == 0).unwrap_or(rule))
    }

    /// Takes a value for the object at `place`.
    fn object(&mut self, place: usize) {
        match self.tokens.peek() {
            _ if self.rule(place) == Some(Rule::Disabled) => self.skip(place),
            Some(b'{') => self.fields(),
            Some(b'[') => self.items(|walk| walk.object(place)),
            Some(b'n') => drop(self.tokens.value()),
            _ => self.misfit(place, "an object was expected"),
        }
    }

    fn items(&mut self, mut item: impl FnMut(&mut Self)) {
        self.tokens.next();
        while self.tokens.has_more() {
            item(self);
        }
    }

    fn fields(&mut self) {
        let outside = self.path.len();
        self.items(|walk| {
            let name = unquote(walk.tokens.value());
            walk.path.extend((outside > 0).then_some('.'));
            // An empty name at the top must not be taken for the document itself.
            let name = if name.is_empty() { " " } else { &name };
            // No field has a path that is too long, so the rest of it makes no difference.
            let room = (PATH_BYTES + 1).saturating_sub(walk.path.len());
            walk.path += &name[..name.ceil_char_boundary(room)];
            match walk.mapping.nodes.get_full(&walk.path) {
                Some((place, _, Node::Object { .. })) => walk.object(place),
                Some((place, _, Node::Field(field))) if !field.is_multi_field => {
                    walk.field(place, field)
                }
                _ => walk.unknown(),
            }
            walk.path.truncate(outside);
        });
    }

    fn field(&mut self, place: usize, field: &Field) {
        match self.tokens.peek() {
            _ if *field.kind() == Kind::Opaque => self.skip(place),
            Some(b'[') => self.items(|walk| walk.field(place, field)),
            Some(b'{') => self.misfit(place, "an object was not expected"),
            _ => {
                let token = self.tokens.value();
                let text = (token != b"null").then(|| unquote(token));
                for place in std::iter::once(place).chain(field.also.iter().copied()) {
                    self.value(place, text.as_deref(), token);
                }
            }
        }
    }

    fn value(&mut self, place: usize, text: Option<&str>, token: &[u8]) {
        let Node::Field(field) = &self.mapping.nodes[place] else { return };
        if self.only_checks && !field.is_enforced {
            return;
        }
        let text = text.or(field.recipe.null_value.as_deref());
        match text.map_or(Ok(Value::Nothing), |text| field.read(text, token.starts_with(b"\""))) {
            Ok(Value::Ignored) => self.leave_out(place, None),
            Ok(value) => (self.found)(Event::Value { place, field, value }),
            Err(cause) => self.leave_out(place, self.refusal(place, token, &cause.to_string())),
        }
    }

    /// Takes a value whose path the mapping does not have.
    fn unknown(&mut self) {
        let nodes = &self.mapping.nodes;
        let ancestors = self.path.match_indices('.').map(|(end, _)| &self.path[..end]);
        let place = ancestors.map_while(|path| nodes.get_index_of(path)).last().unwrap_or(0);
        match self.rule(place) {
            None => self.misfit(place, "an object was not expected"),
            Some(Rule::Strict) => {
                let (path, outer) = (&self.path, self.mapping.path(place));
                let name = path[outer.len()..].trim_start_matches('.');
                let outer = if outer.is_empty() { "_doc" } else { outer };
                let reason = format!(
                    "mapping set to strict, dynamic introduction of [{name}] within [{outer}] is not allowed"
                );
                let refusal = Some(Error::invalid("strict_dynamic_mapping_exception", reason));
                self.tokens.value();
                (self.found)(Event::Misfit { place: Some(place), path, refusal });
            }
            Some(Rule::Infer) if !self.only_checks => self.infer(place),
            Some(_) => self.skip(place),
        }
    }

    fn infer(&mut self, outer: usize) {
        let first = self.tokens.peek();
        match first {
            Some(b'{') => return self.fields(),
            Some(b'[') => return self.items(|walk| walk.infer(outer)),
            _ => {}
        }
        let (text, path) = (unquote(self.tokens.value()), self.path.as_str());
        let kind = match first {
            Some(b'n') => return,
            Some(b't' | b'f') => Type::Boolean,
            Some(b'"') => {
                date_type(&text).filter(|_| self.mapping.detects_dates).unwrap_or(Type::Text)
            }
            _ if text.parse::<i64>().is_ok() => Type::Long,
            _ => Type::Float,
        };
        (self.found)(
            if path_fault(path).is_some() || path_fault(&format!("{path}.keyword")).is_some() {
                Event::Misfit { place: None, path, refusal: None }
            } else if self.mapping.cost(path) + usize::from(kind == Type::Text)
                > self.mapping.room()
                || self.mapping.unplaced.contains(path)
            {
                Event::Misfit { place: Some(outer), path, refusal: None }
            } else {
                Event::New { path, kind }
            },
        );
    }

    fn skip(&mut self, place: usize) {
        self.tokens.value();
        (self.found)(Event::Skipped { place });
    }

    fn misfit(&mut self, place: usize, cause: &str) {
        let token = self.tokens.value();
        let (path, refusal) = (self.mapping.path(place), self.refusal(place, token, cause));
        // The path of an object stays one, whatever fields are added to it.
        let place = self.rule(place).is_none().then_some(place);
        (self.found)(Event::Misfit { place, path, refusal });
    }

    fn leave_out(&mut self, place: usize, refusal: Option<Error>) {
        (self.found)(Event::Misfit { place: Some(place), path: self.mapping.path(place), refusal });
    }

    fn refusal(&self, place: usize, token: &[u8], cause: &str) -> Option<Error> {
        let (path, node) = self.mapping.nodes.get_index(place)?;
        let (Node::Object { is_enforced, .. } | Node::Field(Field { is_enforced, .. })) = node;
        is_enforced.then(|| {
            let preview = String::from_utf8_lossy(&token[..token.len().min(PREVIEW_BYTES)]);
            let cause = &cause[..cause.floor_char_boundary(3 * PREVIEW_BYTES)];
            let reason = format!(
                "failed to parse field [{path}] of type [{}] with the value {preview}: {cause}",
                node.type_name()
            );
            Error::invalid("mapper_parsing_exception", reason)
        })
    }
}

/// A year alone, or with its month, is more often some other thing.
fn date_type(text: &str) -> Option<Type> {
    let has_day = text.matches(['-', '/']).count() >= 2;
    let fits = |format: &Format| has_day && format.read(text, End::First, &TimeZone::UTC).is_ok();
    DATES.iter().find(|(_, format)| fits(format)).map(|(kind, _)| *kind)
}

/// The text of a string, or a number or a word as it is spelt.
fn unquote(token: &[u8]) -> Cow<'_, str> {
    match token {
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => String::from_utf8_lossy(inner),
        [b'"', ..] => serde_json::from_slice::<String>(token).unwrap_or_default().into(),
        _ => String::from_utf8_lossy(token),
    }
}
