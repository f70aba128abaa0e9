//! Walks a document's JSON in one pass, and reports what the mapping does with each value.
//!
//! Both the check before a write and the segment builder consume these events. The walk reads
//! tokens directly from the source, without building a JSON tree.

use std::ops::ControlFlow;

use foldhash::fast::FixedState;
use indexmap::IndexSet;
use pawl_proto::InferredField;
use pawl_proto::inferred_field::Type;

use super::field::CONSTANT_KEYWORD;
use super::{
    DynamicMode, FieldKind, FieldMapping, IndexedValue, Mapping, MappingNode, RootOptions, infer,
    parent, path_error,
};
use crate::Error;
use crate::limits::MAX_PATH_BYTES;
use crate::tokens::{Token, Tokens, unquote};

/// The maximum length of a value that is quoted in an error.
const MAX_PREVIEW_BYTES: usize = 100;

/// What the mapping does with one value. `node_id` is the field or object that decided the outcome,
/// so a segment that holds the document depends on that node.
#[derive(Debug)]
pub(crate) enum WalkEvent<'a> {
    /// The value is valid for its field. `text` is what it was parsed from.
    Value { node_id: usize, field: &'a FieldMapping, value: IndexedValue<'a>, text: &'a str },
    /// The value cannot be indexed. If there is a `rejection`, a write that contains it fails.
    Incompatible { node_id: Option<usize>, path: &'a str, rejection: Option<ValueRejection<'a>> },
    /// The mapping says not to index the value.
    Skipped { node_id: usize },
    /// The value's field must first be inferred or widened.
    NewField(InferredField),
    /// A nested document begins. The events up to the matching `LeaveNested` are inside it.
    EnterNested { node_id: usize },
    /// A nested document ends. `source` is its object. If the document was only implied by a name
    /// with dots, `source` is the value, and `implied_name` is the rest of that name.
    LeaveNested { source: &'a [u8], implied_name: Option<&'a str> },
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
    /// Whether `on_event` has returned `Break`.
    is_stopped: bool,
    /// Whether the current value came by `copy_to`, and so is not copied again.
    is_copy: bool,
    /// The number of nested documents so far.
    nested_count: usize,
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
            is_stopped: false,
            is_copy: false,
            nested_count: 0,
            new_values: 0,
            requested_fields: IndexSet::default(),
            on_event,
        };
        walker.visit_object(0);
        walker.report_constants("");
    }
}

impl<'a> Walker<'a> {
    /// Returns the mode of an object, or `None` if the node is a field.
    fn dynamic_mode(&self, node_id: usize) -> Option<DynamicMode> {
        let MappingNode::Object { dynamic, follows_root, .. } = self.mapping.nodes[node_id] else {
            return None;
        };
        Some(if follows_root { self.root.dynamic } else { dynamic })
    }

    fn report(&mut self, event: WalkEvent<'_>) {
        self.is_stopped = self.is_stopped || (self.on_event)(event).is_break();
        if self.is_stopped {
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
            Some(b'{')
                if matches!(
                    self.mapping.nodes[node_id],
                    MappingNode::Object { nested: Some(_), .. }
                ) =>
            {
                self.visit_nested(node_id, None, Self::visit_fields);
            }
            Some(b'{') => self.visit_fields(),
            Some(b'[') => self.visit_items(|walker| walker.visit_object(node_id)),
            Some(b'n') => drop(self.tokens.take_value()),
            _ => self.skip_incompatible(node_id, "an object was expected"),
        }
    }

    /// Calls `visit` inside a new document of the nested object `node_id`.
    fn visit_nested(
        &mut self,
        node_id: usize,
        implied_name: Option<&str>,
        visit: impl FnOnce(&mut Self),
    ) {
        let path = self.mapping.path(node_id);
        let limit = self.mapping.settings.max_nested_objects;
        self.nested_count += 1;
        if self.is_check_only && self.nested_count > limit {
            let reason = format!(
                "The number of nested documents has exceeded the allowed limit of [{limit}]. This limit \
                 can be set by changing the [index.mapping.nested_objects.limit] index level setting."
            );
            let error = Error::invalid("mapper_parsing_exception", reason);
            let rejection = Some(ValueRejection { error, value: b"", is_allowed_if_stored: false });
            self.report(WalkEvent::Incompatible { node_id: None, path, rejection });
        }

        self.report(WalkEvent::EnterNested { node_id });
        self.tokens.peek();
        let start = self.tokens.0;
        visit(self);
        self.report_constants(path);
        let source = &start[..start.len() - self.tokens.0.len()];
        self.report(WalkEvent::LeaveNested { source, implied_name });
    }

    /// Reports the values of the `constant_keyword` fields of the document that is ending.
    fn report_constants(&mut self, scope: &str) {
        let mapping = self.mapping;
        for &node_id in if self.is_check_only { &[][..] } else { &mapping.constants } {
            if let MappingNode::Field(field) = &mapping.nodes[node_id]
                && let Some(constant) = &field.indexing.constant
                && mapping.nested_scope(mapping.path(node_id)) == scope
            {
                let value = IndexedValue::Term(constant.as_bytes().into());
                self.report(WalkEvent::Value { node_id, field, value, text: constant });
            }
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
            match walker.mapping.nested_count {
                0 => walker.visit_path(),
                _ => walker.visit_dotted_name(parent_len + 1),
            }
            walker.path.truncate(parent_len);
        });
    }

    /// Consumes the value of the current path. A dot after the offset `from` is part of the field's
    /// name, and may imply a nested document, as in `{"variants.colour":"red"}`.
    fn visit_dotted_name(&mut self, from: usize) {
        let nested_at = |(end, _): (usize, &str)| {
            let path = self.path.get(..end).filter(|_| end >= from)?;
            self.mapping.nested_options(path)?;
            Some((end, self.mapping.nodes.get_index_of(path)?))
        };
        match self.path.match_indices('.').find_map(nested_at) {
            Some((end, node_id)) => {
                let rest = self.path[end + 1..].to_owned();
                self.visit_nested(node_id, Some(&rest), |walker| walker.visit_dotted_name(end + 1));
            }
            None => self.visit_path(),
        }
    }

    /// Consumes the value of the current path.
    fn visit_path(&mut self) {
        match self.mapping.nodes.get_full(&self.path) {
            Some((node_id, _, MappingNode::Object { .. })) => self.visit_object(node_id),
            Some((node_id, _, MappingNode::Field(field))) if !field.is_multi_field => {
                self.visit_field(node_id, field)
            }
            Some((node_id, _, MappingNode::Alias(_))) => {
                self.skip_incompatible(node_id, "a field alias cannot be written to")
            }
            _ => self.visit_unmapped(),
        }
    }

    /// Consumes a value whose path is mapped as `field`, and passes it to the multi-fields and the
    /// `copy_to` targets too.
    fn visit_field(&mut self, node_id: usize, field: &FieldMapping) {
        let is_point = *field.kind() == FieldKind::GeoPoint;
        match self.tokens.peek() {
            _ if *field.kind() == FieldKind::Opaque && !field.indexing.tracks_presence => {
                self.skip(node_id)
            }
            Some(b'[') if !(is_point && self.is_at_coordinates()) => {
                self.visit_items(|walker| walker.visit_field(node_id, field))
            }
            Some(b'{') if !is_point => {
                self.skip_incompatible(node_id, "an object was not expected")
            }
            _ => {
                let token = self.tokens.take_value();
                if !(self.is_check_only && self.trivially_accepts(field, token)) {
                    let text = (token != b"null").then(|| unquote(token));
                    for node_id in
                        std::iter::once(node_id).chain(field.multi_fields.iter().copied())
                    {
                        self.visit_value(node_id, text.as_deref(), token);
                    }
                }
                if !self.is_copy {
                    field.indexing.copy_to.iter().for_each(|target| self.copy(token, target));
                }
            }
        }
    }

    /// Whether the next value, an array, starts with a number. It is then one point, and not a list.
    fn is_at_coordinates(&self) -> bool {
        let mut ahead = Tokens(self.tokens.0);
        ahead.next();
        matches!(ahead.peek(), Some(b'-' | b'0'..=b'9'))
    }

    /// Visits `token` again, as if it were the value of `target`.
    fn copy(&mut self, token: &'a [u8], target: &str) {
        // A field that was inferred later can make a copy invalid.
        if self.is_stopped || self.mapping.check_copy(&self.path, target).is_err() {
            return;
        }
        let path = std::mem::replace(&mut self.path, target.into());
        let rest = std::mem::replace(&mut self.tokens, Tokens(token));
        self.is_copy = true;
        self.visit_path();
        self.is_copy = false;
        self.path = path;
        if !self.is_stopped {
            self.tokens = rest;
        }
    }

    fn trivially_accepts(&self, field: &FieldMapping, token: &[u8]) -> bool {
        let accepts = |node_id: &usize| matches!(&self.mapping.nodes[*node_id], MappingNode::Field(it) if it.trivially_accepts(token));
        field.trivially_accepts(token) && field.multi_fields.iter().all(accepts)
    }

    fn visit_value(&mut self, node_id: usize, text: Option<&str>, token: &[u8]) {
        let MappingNode::Field(field) = &self.mapping.nodes[node_id] else { return };
        let text = text.or(field.indexing.null_value.as_deref());
        if let Some(text) = text
            .filter(|_| field.indexing.constant.is_none() && field.type_name == CONSTANT_KEYWORD)
        {
            return self.request_field(infer::constant(self.mapping.path(node_id), text));
        }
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
            Ok(value) => self.report(WalkEvent::Value {
                node_id,
                field,
                value,
                text: text.unwrap_or_default(),
            }),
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
            // The value is visited again once the object is in the mapping.
            Some(DynamicMode::Infer) if let Some(object) = self.templated_object(node_id) => {
                let value = self.tokens.take_value();
                self.add_field(node_id, object, value);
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

    /// Returns the outermost unmapped object of the current value that a dynamic template matches:
    /// one that a name with dots implies, or else the value itself.
    fn templated_object(&self, parent_id: usize) -> Option<InferredField> {
        if self.root.templates.is_empty() {
            return None;
        }
        let mut ahead = Tokens(self.tokens.0);
        let first = ahead.find(|it| !matches!(it, Token::Open(b'[') | Token::Scalar(b"null")));
        let is_object =
            first == Some(Token::Open(b'{')) && Tokens(self.tokens.0).peek() != Some(b'n');
        let mapped_len = self.mapping.path(parent_id).len();
        let implied =
            self.path.match_indices('.').map(|(end, _)| end).filter(|end| *end > mapped_len);
        let mut ends = implied.chain(is_object.then_some(self.path.len()));
        ends.find_map(|end| {
            self.root.templates.apply(&infer::new_field(&self.path[..end], Type::Object))
        })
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
                    &self.root.detection,
                );
                let field = self.root.templates.apply(&field).unwrap_or(field);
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
        let (node_id, error) = if let Some(reason) = path_error(path) {
            let name = &path[..path.floor_char_boundary(MAX_PREVIEW_BYTES)];
            (
                None,
                Error::invalid("mapper_parsing_exception", format!("the field [{name}] {reason}")),
            )
        } else if mapping.new_node_count(&field) > mapping.remaining_fields() {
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
    fn rejection<'v>(
        &self,
        node_id: usize,
        token: &'v [u8],
        cause: &str,
    ) -> Option<ValueRejection<'v>> {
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
