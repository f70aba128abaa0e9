//! Goes through a document once, and says what its mapping makes of each value.

use std::borrow::Cow;
use std::ops::ControlFlow;

use foldhash::fast::FixedState;
use indexmap::IndexSet;
use pawl_proto::InferredField;
use pawl_proto::inferred_field::Type;

use super::{
    DynamicMode, FieldKind, FieldMapping, IndexedValue, Mapping, MappingNode, RootOptions, infer,
    parent, path_error,
};
use crate::Error;
use crate::limits::MAX_PATH_BYTES;
use crate::tokens::Tokens;

/// An error quotes no more of a value than this.
const MAX_PREVIEW_BYTES: usize = 100;

/// `node_id` is that of the field or the object which has decided it.
#[derive(Debug)]
pub(crate) enum WalkEvent<'a> {
    Value {
        node_id: usize,
        field: &'a FieldMapping,
        value: IndexedValue<'a>,
    },
    /// A value is left out. With a `rejection`, a write that brings it is turned away.
    Incompatible {
        node_id: Option<usize>,
        path: &'a str,
        rejection: Option<ValueRejection<'a>>,
    },
    /// A value is left out, as the mapping asks.
    Skipped {
        node_id: usize,
    },
    /// A value whose field must first be inferred or widened.
    NewField(InferredField),
}

/// Why a value refuses its document.
#[derive(Debug)]
pub(crate) struct ValueRejection<'a> {
    pub error: Error,
    /// As it is spelt in the source.
    pub value: &'a [u8],
    /// Whether it is let through if the stored document has it already. Only `strict` says no.
    pub is_allowed_if_stored: bool,
}

struct Walker<'a> {
    mapping: &'a Mapping,
    tokens: Tokens<'a>,
    path: String,
    root: &'a RootOptions,
    is_check_only: bool,
    /// How many values have had no field so far.
    new_values: usize,
    /// The fields that have been asked for. Their further values say nothing new.
    requested_fields: IndexSet<String, FixedState>,
    on_event: &'a mut dyn FnMut(WalkEvent<'_>) -> ControlFlow<()>,
}

impl Mapping {
    /// Reports what the mapping makes of each value, until `on_event` breaks off.
    ///
    /// `is_check_only` is for a document that is not stored yet. Values that can neither refuse it nor
    /// change the mapping may then go unreported.
    pub(crate) fn walk(
        &self,
        doc_type: &str,
        source: &[u8],
        is_check_only: bool,
        on_event: &mut dyn FnMut(WalkEvent<'_>) -> ControlFlow<()>,
    ) {
        let mut walker = Walker {
            mapping: self,
            tokens: Tokens(source),
            path: String::new(),
            root: self.root(doc_type),
            is_check_only,
            new_values: 0,
            requested_fields: IndexSet::default(),
            on_event,
        };
        walker.visit_object(0);
    }
}

impl Walker<'_> {
    fn dynamic_mode(&self, node_id: usize) -> Option<DynamicMode> {
        let MappingNode::Object { dynamic, follows_root, .. } = self.mapping.nodes[node_id] else {
            return None;
        };
        Some(if follows_root { self.root.dynamic } else { dynamic })
    }

    fn report(&mut self, event: WalkEvent<'_>) {
        if (self.on_event)(event).is_break() {
            self.tokens = Tokens(&[]);
        }
    }

    /// Reports a value at the current path that has no field.
    fn report_unmapped(&mut self, node_id: Option<usize>, rejection: ValueRejection<'_>) {
        let path = std::mem::take(&mut self.path);
        self.report(WalkEvent::Incompatible { node_id, path: &path, rejection: Some(rejection) });
        self.path = path;
    }

    /// Takes a value for the object at `node_id`.
    fn visit_object(&mut self, node_id: usize) {
        match self.tokens.peek() {
            _ if self.dynamic_mode(node_id) == Some(DynamicMode::Disabled) => self.skip(node_id),
            Some(b'{') => self.visit_fields(),
            Some(b'[') => self.visit_items(|walker| walker.visit_object(node_id)),
            Some(b'n') => drop(self.tokens.take_value()),
            _ => self.skip_incompatible(node_id, "an object was expected"),
        }
    }

    fn visit_items(&mut self, mut item: impl FnMut(&mut Self)) {
        self.tokens.next();
        while self.tokens.has_more() {
            item(self);
        }
    }

    fn visit_fields(&mut self) {
        let parent_len = self.path.len();
        self.visit_items(|walker| {
            let name = unquote(walker.tokens.take_value());
            walker.path.extend((parent_len > 0).then_some('.'));
            // An empty name at the top must not be taken for the document itself.
            let name = if name.is_empty() { " " } else { &name };
            // No field has a path that is too long, so the rest of it makes no difference.
            let remaining_bytes = (MAX_PATH_BYTES + 1).saturating_sub(walker.path.len());
            walker.path += &name[..name.ceil_char_boundary(remaining_bytes)];
            match walker.mapping.nodes.get_full(&walker.path) {
                Some((node_id, _, MappingNode::Object { .. })) => walker.visit_object(node_id),
                Some((node_id, _, MappingNode::Field(field))) if !field.is_multi_field => {
                    walker.field(node_id, field)
                }
                _ => walker.visit_unmapped(),
            }
            walker.path.truncate(parent_len);
        });
    }

    fn field(&mut self, node_id: usize, field: &FieldMapping) {
        match self.tokens.peek() {
            _ if *field.kind() == FieldKind::Opaque => self.skip(node_id),
            Some(b'[') => self.visit_items(|walker| walker.field(node_id, field)),
            Some(b'{') => self.skip_incompatible(node_id, "an object was not expected"),
            _ => {
                let token = self.tokens.take_value();
                if self.is_check_only && self.trivially_accepts(field, token) {
                    return;
                }
                let text = (token != b"null").then(|| unquote(token));
                for node_id in std::iter::once(node_id).chain(field.multi_fields.iter().copied()) {
                    self.visit_value(node_id, text.as_deref(), token);
                }
            }
        }
    }

    fn trivially_accepts(&self, field: &FieldMapping, token: &[u8]) -> bool {
        let accepts = |node_id: &usize| matches!(&self.mapping.nodes[*node_id], MappingNode::Field(it) if it.trivially_accepts(token));
        field.trivially_accepts(token) && field.multi_fields.iter().all(accepts)
    }

    fn visit_value(&mut self, node_id: usize, text: Option<&str>, token: &[u8]) {
        let MappingNode::Field(field) = &self.mapping.nodes[node_id] else { return };
        let text = text.or(field.indexing.null_value.as_deref());
        let is_already_stored = !self.is_check_only;
        // A value that was accepted as malformed widens nothing.
        let widened_type =
            |(kind, text)| infer::widened_type(kind, text, is_already_stored && field.is_enforced);
        let parsed = match field.inferred.zip(text).map(widened_type) {
            Some(Ok(Some(wider))) => {
                return self.request_field(infer::new_field(&self.path, wider));
            }
            Some(Err(cause)) => Err(cause),
            _ => text.map_or(Ok(IndexedValue::Null), |it| {
                field.parse_value(it, token.starts_with(b"\""), is_already_stored)
            }),
        };
        match parsed {
            Ok(IndexedValue::Ignored) => self.report_incompatible(node_id, None),
            Ok(value) => self.report(WalkEvent::Value { node_id, field, value }),
            Err(cause) => self
                .report_incompatible(node_id, self.rejection(node_id, token, &cause.to_string())),
        }
    }

    /// Takes a value whose path the mapping does not have.
    fn visit_unmapped(&mut self) {
        let nodes = &self.mapping.nodes;
        let ancestors = self.path.match_indices('.').map(|(end, _)| &self.path[..end]);
        let node_id = ancestors.map_while(|path| nodes.get_index_of(path)).last().unwrap_or(0);
        match self.dynamic_mode(node_id) {
            None if matches!(&nodes[node_id], MappingNode::Field(it) if *it.kind() == FieldKind::Opaque) =>
            {
                self.skip(node_id);
            }
            None => self.skip_incompatible(node_id, "an object was not expected"),
            Some(DynamicMode::Strict) => {
                let (path, parent_path) = (&self.path, self.mapping.path(node_id));
                let name = path[parent_path.len()..].trim_start_matches('.');
                let parent_path = if parent_path.is_empty() { "_doc" } else { parent_path };
                let reason = format!(
                    "mapping set to strict, dynamic introduction of [{name}] within [{parent_path}] is not allowed"
                );
                let error = Error::invalid("strict_dynamic_mapping_exception", reason);
                let value = self.tokens.take_value();
                self.report_unmapped(
                    Some(node_id),
                    ValueRejection { error, value, is_allowed_if_stored: false },
                );
            }
            Some(DynamicMode::Infer) => {
                let before = self.new_values;
                self.infer(node_id);
                // A name with dots implies objects, even if its value is null.
                let parent_len = parent(&self.path).len();
                if self.new_values == before && parent_len > self.mapping.path(node_id).len() {
                    self.path.truncate(parent_len);
                    self.add_object(node_id);
                }
            }
            Some(_) => self.skip(node_id),
        }
    }

    fn infer(&mut self, parent_id: usize) {
        match self.tokens.peek() {
            Some(b'n') => drop(self.tokens.take_value()),
            Some(b'[') => self.visit_items(|walker| walker.infer(parent_id)),
            Some(b'{') => {
                // An object is implied by its fields, and needs an entry only if it has none.
                let before = self.new_values;
                self.visit_fields();
                if self.new_values == before {
                    self.add_object(parent_id);
                }
            }
            _ if self.requested_fields.contains(&self.path) => {
                self.tokens.take_value();
                self.new_values += 1;
            }
            _ => {
                let token = self.tokens.take_value();
                let field = infer::from_first_value(
                    &self.path,
                    token,
                    &unquote(token),
                    &self.root.date_detection,
                );
                self.add_field(parent_id, field, token);
            }
        }
    }

    fn add_object(&mut self, parent_id: usize) {
        if self.requested_fields.contains(&self.path) {
            self.new_values += 1;
        } else {
            self.add_field(parent_id, infer::new_field(&self.path, Type::Object), b"{}");
        }
    }

    /// Asks for a new field inside the object at `outer`, unless the mapping can have no such field.
    fn add_field(&mut self, parent_id: usize, field: InferredField, value: &[u8]) {
        self.new_values += 1;
        let (mapping, path) = (self.mapping, self.path.as_str());
        let is_text = field.r#type() == Type::Text;
        let (node_id, error) = if let Some(reason) = path_error(path) {
            let name = &path[..path.floor_char_boundary(MAX_PREVIEW_BYTES)];
            (
                None,
                Error::invalid("mapper_parsing_exception", format!("the field [{name}] {reason}")),
            )
        } else if mapping.new_node_count(path) + usize::from(is_text) > mapping.remaining_fields() {
            (Some(parent_id), mapping.too_many_fields())
        } else {
            return self.request_field(field);
        };
        self.report_unmapped(node_id, ValueRejection { error, value, is_allowed_if_stored: true });
    }

    fn request_field(&mut self, field: InferredField) {
        // No mapping takes more fields than its limit, so this many are enough to refuse a write.
        if self.requested_fields.len() <= self.mapping.settings.max_total_fields
            && self.requested_fields.insert(field.path.clone())
        {
            self.report(WalkEvent::NewField(field));
        }
    }

    fn skip(&mut self, node_id: usize) {
        self.tokens.take_value();
        self.report(WalkEvent::Skipped { node_id });
    }

    fn skip_incompatible(&mut self, node_id: usize, cause: &str) {
        let token = self.tokens.take_value();
        let (path, rejection) = (self.mapping.path(node_id), self.rejection(node_id, token, cause));
        // The path of an object stays one, whatever fields are added to it.
        let node_id = self.dynamic_mode(node_id).is_none().then_some(node_id);
        self.report(WalkEvent::Incompatible { node_id, path, rejection });
    }

    fn report_incompatible(&mut self, node_id: usize, rejection: Option<ValueRejection<'_>>) {
        self.report(WalkEvent::Incompatible {
            node_id: Some(node_id),
            path: self.mapping.path(node_id),
            rejection,
        });
    }

    fn rejection<'a>(
        &self,
        node_id: usize,
        token: &'a [u8],
        cause: &str,
    ) -> Option<ValueRejection<'a>> {
        let (path, node) = self.mapping.nodes.get_index(node_id)?;
        let is_enforced = !matches!(node, MappingNode::Field(field) if !field.is_enforced);
        is_enforced.then(|| {
            let preview = String::from_utf8_lossy(&token[..token.len().min(MAX_PREVIEW_BYTES)]);
            let cause = &cause[..cause.floor_char_boundary(3 * MAX_PREVIEW_BYTES)];
            let reason = format!(
                "failed to parse field [{path}] of type [{}] with the value {preview}: {cause}",
                node.type_name()
            );
            ValueRejection {
                error: Error::invalid("mapper_parsing_exception", reason),
                value: token,
                is_allowed_if_stored: true,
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
