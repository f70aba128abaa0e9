//! The parts of a mapping that refer to other parts: field aliases, `copy_to`, the nested object
//! that a field belongs to, and the fields of `index.sort`.

use super::{FieldKind, FieldMapping, Mapping, MappingNode, ancestors, parent, path_error};
use crate::{Error, Result};

/// Where the values of a nested object are indexed besides in the object's own document.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct NestedOptions {
    /// `include_in_parent`.
    pub in_parent: bool,
    /// `include_in_root`.
    pub in_root: bool,
}

/// A reference from one path to another. It can be checked only once the mapping is complete.
#[derive(Debug)]
pub(super) enum Reference {
    Alias { path: String, target: String },
    Copy { path: String, target: String },
}

impl Mapping {
    /// Returns the path that a field alias stands for. Any other path is returned as it is.
    pub(crate) fn resolve<'a>(&'a self, path: &'a str) -> &'a str {
        if let Some(MappingNode::Alias(target)) = self.nodes.get(path) { target } else { path }
    }

    /// Each field under each of its names, which are its path and its aliases, with its node id.
    pub(crate) fn named_fields(&self) -> impl Iterator<Item = (&str, usize, &FieldMapping)> {
        self.nodes.keys().filter_map(|name| match self.nodes.get_full(self.resolve(name))? {
            (node_id, _, MappingNode::Field(field)) => Some((name.as_str(), node_id, field)),
            _ => None,
        })
    }

    /// Returns the options of the nested object at `path`, or `None` if there is none.
    pub(crate) fn nested_options(&self, path: &str) -> Option<NestedOptions> {
        match self.nodes.get(path)? {
            MappingNode::Object { nested, .. } => *nested,
            _ => None,
        }
    }

    /// Whether `path` is an object that is not nested.
    pub(crate) fn is_plain_object(&self, path: &str) -> bool {
        matches!(self.nodes.get(path), Some(MappingNode::Object { nested: None, .. }))
    }

    /// Yields the nested objects that `path` is or lies inside, innermost first.
    pub(crate) fn nested_ancestors<'a>(&self, path: &'a str) -> impl Iterator<Item = &'a str> {
        ancestors(path).filter(|it| self.nested_options(it).is_some())
    }

    /// The *scope* of a path: the innermost nested object that it is or lies inside, or the empty
    /// path if it belongs to the root document.
    pub(crate) fn nested_scope<'a>(&self, path: &'a str) -> &'a str {
        self.nested_ancestors(path).next().unwrap_or("")
    }

    /// Rejects a `copy_to` whose target lies in a nested object that the source is not inside,
    /// because no single nested document would be the right one to receive the value.
    pub(super) fn check_copy(&self, path: &str, target: &str) -> Result<()> {
        let scope = self.nested_scope(target);
        let reason = match self.nodes.get(target) {
            Some(MappingNode::Object { .. }) => "is an object".into(),
            Some(MappingNode::Alias(_)) => "is an alias".into(),
            Some(MappingNode::Field(field)) if field.is_multi_field => "is a multi-field".into(),
            _ if !ancestors(path).any(|it| it == scope) => {
                format!("is in the nested object [{scope}]")
            }
            _ => match path_error(target) {
                Some(reason) => reason,
                None => return Ok(()),
            },
        };
        Err(Error::illegal(format!(
            "[{path}] cannot have a [copy_to] to [{target}], which {reason}"
        )))
    }

    pub(super) fn check_reference(&self, reference: &Reference) -> Result<()> {
        let (path, target) = match reference {
            Reference::Copy { path, target } => return self.check_copy(path, target),
            Reference::Alias { path, target } => (path, target),
        };
        let reason = match self.nodes.get(target) {
            Some(MappingNode::Field(_))
                if self.nested_scope(parent(path)) == self.nested_scope(target) =>
            {
                return Ok(());
            }
            Some(MappingNode::Field(_)) => "an alias must have the same nested scope as its target",
            Some(MappingNode::Alias(_)) => "an alias cannot refer to another alias",
            _ => "an alias must refer to an existing field in the mappings",
        };
        let reason = format!("Invalid [path] value [{target}] for field alias [{path}]: {reason}.");
        Err(Error::invalid("mapper_parsing_exception", reason))
    }

    /// Checks that `index.sort.field` names fields that documents can be sorted by.
    pub fn check_index_sort(&self) -> Result<()> {
        for path in &self.settings.sort_fields {
            match self.column_kind(self.resolve(path))? {
                None => return Err(Error::illegal(format!("unknown index sort field:[{path}]"))),
                Some(kind)
                    if *kind == FieldKind::GeoPoint || !self.nested_scope(path).is_empty() =>
                {
                    return Err(Error::illegal(format!("invalid index sort field:[{path}]")));
                }
                Some(_) => {}
            }
        }
        Ok(())
    }
}
