//! Goes through a document once, and says what its mapping makes of each value.

use std::borrow::Cow;
use std::ops::ControlFlow;

use foldhash::fast::FixedState;
use indexmap::IndexSet;
use pawl_proto::InferredField;
use pawl_proto::inferred_field::Type;

use super::{Field, Kind, Mapping, Node, Root, Rule, Value, infer, parent, path_fault};
use crate::Error;
use crate::limits::PATH_BYTES;
use crate::tokens::Tokens;

/// An error quotes no more of a value than this.
const PREVIEW_BYTES: usize = 100;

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
        refusal: Option<Refusal<'a>>,
    },
    /// A value is left out, as the mapping asks.
    Skipped {
        place: usize,
    },
    /// A value whose field must first be inferred or widened.
    New(InferredField),
}

/// Why a value refuses its document.
#[derive(Debug)]
pub(crate) struct Refusal<'a> {
    pub error: Error,
    /// As it is spelt in the source.
    pub value: &'a [u8],
    /// Whether it is let through if the stored document has it already. Only `strict` says no.
    pub may_stay: bool,
}

struct Walk<'a> {
    mapping: &'a Mapping,
    tokens: Tokens<'a>,
    path: String,
    root: &'a Root,
    only_checks: bool,
    /// How many values have had no field so far.
    new_values: usize,
    /// The fields that have been asked for. Their further values say nothing new.
    asked_for: IndexSet<String, FixedState>,
    found: &'a mut dyn FnMut(Event<'_>) -> ControlFlow<()>,
}

impl Mapping {
    /// Reports what the mapping makes of each value, until `found` breaks off.
    ///
    /// `only_checks` is for a document that is not stored yet. Values that can neither refuse it nor
    /// change the mapping may then go unreported.
    pub(crate) fn walk(
        &self,
        doc_type: &str,
        source: &[u8],
        only_checks: bool,
        found: &mut dyn FnMut(Event<'_>) -> ControlFlow<()>,
    ) {
        let mut walk = Walk {
            mapping: self,
            tokens: Tokens(source),
            path: String::new(),
            root: self.root(doc_type),
            only_checks,
            new_values: 0,
            asked_for: IndexSet::default(),
            found,
        };
        walk.object(0);
    }
}

impl Walk<'_> {
    fn rule(&self, place: usize) -> Option<Rule> {
        let Node::Object { rule, follows_root, .. } = self.mapping.nodes[place] else {
            return None;
        };
        Some(if follows_root { self.root.rule } else { rule })
    }

    fn report(&mut self, event: Event<'_>) {
        if (self.found)(event).is_break() {
            self.tokens = Tokens(&[]);
        }
    }

    /// Reports a value at the current path that has no field.
    fn report_unmapped(&mut self, place: Option<usize>, refusal: Refusal<'_>) {
        let path = std::mem::take(&mut self.path);
        self.report(Event::Misfit { place, path: &path, refusal: Some(refusal) });
        self.path = path;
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
                if self.only_checks && self.surely_takes(field, token) {
                    return;
                }
                let text = (token != b"null").then(|| unquote(token));
                for place in std::iter::once(place).chain(field.also.iter().copied()) {
                    self.value(place, text.as_deref(), token);
                }
            }
        }
    }

    fn surely_takes(&self, field: &Field, token: &[u8]) -> bool {
        let takes = |place: &usize| matches!(&self.mapping.nodes[*place], Node::Field(it) if it.surely_takes(token));
        field.surely_takes(token) && field.also.iter().all(takes)
    }

    fn value(&mut self, place: usize, text: Option<&str>, token: &[u8]) {
        let Node::Field(field) = &self.mapping.nodes[place] else { return };
        let text = text.or(field.recipe.null_value.as_deref());
        let is_stored = !self.only_checks;
        // A value that was accepted as malformed widens nothing.
        let widening = |(kind, text)| infer::widening(kind, text, is_stored && field.is_enforced);
        let read = match field.inferred.zip(text).map(widening) {
            Some(Ok(Some(wider))) => return self.ask_for(infer::field(&self.path, wider)),
            Some(Err(cause)) => Err(cause),
            _ => text.map_or(Ok(Value::Nothing), |it| {
                field.read(it, token.starts_with(b"\""), is_stored)
            }),
        };
        match read {
            Ok(Value::Ignored) => self.leave_out(place, None),
            Ok(value) => self.report(Event::Value { place, field, value }),
            Err(cause) => self.leave_out(place, self.refusal(place, token, &cause.to_string())),
        }
    }

    /// Takes a value whose path the mapping does not have.
    fn unknown(&mut self) {
        let nodes = &self.mapping.nodes;
        let ancestors = self.path.match_indices('.').map(|(end, _)| &self.path[..end]);
        let place = ancestors.map_while(|path| nodes.get_index_of(path)).last().unwrap_or(0);
        match self.rule(place) {
            None if matches!(&nodes[place], Node::Field(it) if *it.kind() == Kind::Opaque) => {
                self.skip(place);
            }
            None => self.misfit(place, "an object was not expected"),
            Some(Rule::Strict) => {
                let (path, outer) = (&self.path, self.mapping.path(place));
                let name = path[outer.len()..].trim_start_matches('.');
                let outer = if outer.is_empty() { "_doc" } else { outer };
                let reason = format!(
                    "mapping set to strict, dynamic introduction of [{name}] within [{outer}] is not allowed"
                );
                let error = Error::invalid("strict_dynamic_mapping_exception", reason);
                let value = self.tokens.value();
                self.report_unmapped(Some(place), Refusal { error, value, may_stay: false });
            }
            Some(Rule::Infer) => {
                let before = self.new_values;
                self.infer(place);
                // A name with dots implies objects, even if its value is null.
                let around = parent(&self.path).len();
                if self.new_values == before && around > self.mapping.path(place).len() {
                    self.path.truncate(around);
                    self.add_object(place);
                }
            }
            Some(_) => self.skip(place),
        }
    }

    fn infer(&mut self, outer: usize) {
        match self.tokens.peek() {
            Some(b'n') => drop(self.tokens.value()),
            Some(b'[') => self.items(|walk| walk.infer(outer)),
            Some(b'{') => {
                // An object is implied by its fields, and needs an entry only if it has none.
                let before = self.new_values;
                self.fields();
                if self.new_values == before {
                    self.add_object(outer);
                }
            }
            _ if self.asked_for.contains(&self.path) => {
                self.tokens.value();
                self.new_values += 1;
            }
            _ => {
                let token = self.tokens.value();
                let field = infer::first(&self.path, token, &unquote(token), &self.root.dates);
                self.add(outer, field, token);
            }
        }
    }

    fn add_object(&mut self, outer: usize) {
        if self.asked_for.contains(&self.path) {
            self.new_values += 1;
        } else {
            self.add(outer, infer::field(&self.path, Type::Object), b"{}");
        }
    }

    /// Asks for a new field inside the object at `outer`, unless the mapping can have no such field.
    fn add(&mut self, outer: usize, field: InferredField, value: &[u8]) {
        self.new_values += 1;
        let (mapping, path) = (self.mapping, self.path.as_str());
        let is_text = field.r#type() == Type::Text;
        let (place, error) = if let Some(fault) = path_fault(path) {
            let name = &path[..path.floor_char_boundary(PREVIEW_BYTES)];
            (
                None,
                Error::invalid("mapper_parsing_exception", format!("the field [{name}] {fault}")),
            )
        } else if mapping.cost(path) + usize::from(is_text) > mapping.room() {
            (Some(outer), mapping.too_many_fields())
        } else {
            return self.ask_for(field);
        };
        self.report_unmapped(place, Refusal { error, value, may_stay: true });
    }

    fn ask_for(&mut self, field: InferredField) {
        // No mapping takes more fields than its limit, so this many are enough to refuse a write.
        if self.asked_for.len() <= self.mapping.settings.fields
            && self.asked_for.insert(field.path.clone())
        {
            self.report(Event::New(field));
        }
    }

    fn skip(&mut self, place: usize) {
        self.tokens.value();
        self.report(Event::Skipped { place });
    }

    fn misfit(&mut self, place: usize, cause: &str) {
        let token = self.tokens.value();
        let (path, refusal) = (self.mapping.path(place), self.refusal(place, token, cause));
        // The path of an object stays one, whatever fields are added to it.
        let place = self.rule(place).is_none().then_some(place);
        self.report(Event::Misfit { place, path, refusal });
    }

    fn leave_out(&mut self, place: usize, refusal: Option<Refusal<'_>>) {
        self.report(Event::Misfit { place: Some(place), path: self.mapping.path(place), refusal });
    }

    fn refusal<'a>(&self, place: usize, token: &'a [u8], cause: &str) -> Option<Refusal<'a>> {
        let (path, node) = self.mapping.nodes.get_index(place)?;
        let is_enforced = !matches!(node, Node::Field(field) if !field.is_enforced);
        is_enforced.then(|| {
            let preview = String::from_utf8_lossy(&token[..token.len().min(PREVIEW_BYTES)]);
            let cause = &cause[..cause.floor_char_boundary(3 * PREVIEW_BYTES)];
            let reason = format!(
                "failed to parse field [{path}] of type [{}] with the value {preview}: {cause}",
                node.type_name()
            );
            Refusal {
                error: Error::invalid("mapper_parsing_exception", reason),
                value: token,
                may_stay: true,
            }
        })
    }
}

/// The text of a string, or a number or a word as it is spelt.
pub(super) fn unquote(token: &[u8]) -> Cow<'_, str> {
    match token {
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => String::from_utf8_lossy(inner),
        [b'"', ..] => serde_json::from_slice::<String>(token).unwrap_or_default().into(),
        _ => String::from_utf8_lossy(token),
    }
}
