//! Walks a document's JSON in one pass, and reports what the mapping does with each value.
//!
//! Both the check before a write and the segment builder consume these events. The walk reads
//! tokens directly from the source, without building a JSON tree.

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

/// The maximum length of a value that is quoted in an error.
const MAX_PREVIEW_BYTES: usize = 100;

/// What the mapping does with one value. `node_id` is the field or object that decided the outcome,
/// so a segment that holds the document depends on that node.
#[derive(Debug)]
pub(crate) enum WalkEvent<'a> {
    /// The value is valid for its field.
    Value { node_id: usize, field: &'a FieldMapping, value: IndexedValue<'a> },
    /// The value cannot be indexed. If there is a `rejection`, a write that contains it fails.
    Incompatible { node_id: Option<usize>, path: &'a str, rejection: Option<ValueRejection<'a>> },
    /// The mapping says not to index the value.
    Skipped { node_id: usize },
    /// The value's field must first be inferred or widened.
    NewField(InferredField),
}

/// The reason that a value causes its document to be rejected.
#[derive(Debug)]
pub(crate) struct ValueRejection<'a> {
    pub error: Error,
    /// The value as it is spelt in the source.
    pub value: &'a [u8],
    /// Whether the value is accepted if the stored document already has it. False only for an
    /// unmapped field under `dynamic: strict`.
    pub is_allowed_if_stored: bool,
}

struct Walker<'a> {
    mapping: &'a Mapping,
    tokens: Tokens<'a>,
    path: String,
    root: &'a RootOptions,
    is_check_only: bool,
    /// The number of unmapped values seen so far. It shows whether an object contained any.
    new_values: usize,
    /// The paths already reported as `NewField`, so that each is reported only once.
    requested_fields: IndexSet<String, FixedState>,
    on_event: &'a mut dyn FnMut(WalkEvent<'_>) -> ControlFlow<()>,
}

impl Mapping {
    /// Calls `on_event` for each value of a document, until it returns `Break`.
    ///
    /// `is_check_only` is for a document that is not stored yet. Values that can neither cause a
    /// rejection nor change the mapping may then go unreported.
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
    /// Returns the mode of an object, or `None` if the node is a field.
    fn dynamic_mode(&self, node_id: usize) -> Option<DynamicMode> {
        let MappingNode::Object { dynamic, follows_root, .. } = self.mapping.nodes[node_id] else {
            return None;
        };
        Some(if follows_root { self.root.dynamic } else { dynamic })
    }

    fn report(&mut self, event: WalkEvent<'_>) {
        if (self.on_event)(event).is_break() {
            // With no input left, every level of the recursion returns.
            self.tokens = Tokens(&[]);
        }
    }

    /// Reports an incompatible value at the current path, which has no field.
    fn report_unmapped(&mut self, node_id: Option<usize>, rejection: ValueRejection<'_>) {
        let path = std::mem::take(&mut self.path);
        self.report(WalkEvent::Incompatible { node_id, path: &path, rejection: Some(rejection) });
        self.path = path;
    }

    /// Consumes a value whose path is mapped as the object `node_id`.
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
            // An empty name at the top level would give the path of the document itself.
            let name = if name.is_empty() { " " } else { &name };
            // A path that is too long is invalid whatever follows, so the rest is not copied.
            let remaining_bytes = (MAX_PATH_BYTES + 1).saturating_sub(walker.path.len());
            walker.path += &name[..name.ceil_char_boundary(remaining_bytes)];
            match walker.mapping.nodes.get_full(&walker.path) {
                Some((node_id, _, MappingNode::Object { .. })) => walker.visit_object(node_id),
                Some((node_id, _, MappingNode::Field(field))) if !field.is_multi_field => {
                    walker.visit_field(node_id, field)
                }
                _ => walker.visit_unmapped(),
            }
            walker.path.truncate(parent_len);
        });
    }

    /// Consumes a value whose path is mapped as `field`, and passes it to the multi-fields too.
    fn visit_field(&mut self, node_id: usize, field: &FieldMapping) {
        match self.tokens.peek() {
            _ if *field.kind() == FieldKind::Opaque => self.skip(node_id),
            Some(b'[') => self.visit_items(|walker| walker.visit_field(node_id, field)),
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
        // With `ignore_malformed`, a stored value may have been accepted as malformed. It is judged
        // like a new value, so that it cannot force a widening.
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

    /// Consumes a value whose path is not mapped. Its nearest mapped ancestor decides what happens.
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
                let path = &self.path;
                let parent_path = self.mapping.path(node_id);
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

    /// Consumes an unmapped value, and requests the fields that it needs.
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

    /// Requests a new field inside the object `parent_id`. Reports the value as incompatible
    /// instead if the path is invalid or the field limit is reached.
    fn add_field(&mut self, parent_id: usize, field: InferredField, value: &[u8]) {
        self.new_values += 1;
        let mapping = self.mapping;
        let path = self.path.as_str();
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
        // One field more than the limit is enough to reject the write, so the set stays bounded.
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
        let path = self.mapping.path(node_id);
        let rejection = self.rejection(node_id, token, cause);
        // An object stays an object whatever fields are added to it, so the segment need not depend
        // on its digest.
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

    /// Builds the rejection for an incompatible value, or returns `None` if the field tolerates
    /// them.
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

/// Returns the unescaped text of a JSON string, or any other scalar as it is spelt.
pub(super) fn unquote(token: &[u8]) -> Cow<'_, str> {
    match token {
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => String::from_utf8_lossy(inner),
        [b'"', ..] => serde_json::from_slice::<String>(token).unwrap_or_default().into(),
        _ => String::from_utf8_lossy(token),
    }
}
