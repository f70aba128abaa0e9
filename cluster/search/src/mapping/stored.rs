//! Fields with the `store` option.
//!
//! Their values are not stored separately. They are read from the source, and converted to the form
//! in which Elasticsearch would have stored them.

use serde_json::Value as Json;

use super::{FieldKind, IndexedValue, Mapping, NumericKind, parent};
use crate::scalar;
use crate::tokens::unquote;

impl Mapping {
    /// Yields the path of each stored field, and the path of its values in the source.
    pub fn stored_fields(&self) -> impl Iterator<Item = (&str, &str)> {
        let stored = self.fields().filter(|(_, field)| field.is_stored);
        stored.map(|(path, field)| (path, if field.is_multi_field { parent(path) } else { path }))
    }

    /// Returns the value that the field at `path` would store for a JSON scalar or null, if any.
    pub fn stored_value(&self, path: &str, token: &[u8]) -> Option<Json> {
        let field = self.field(path)?;
        let unquoted = (token != b"null").then(|| unquote(token));
        let text = unquoted.as_deref().or(field.indexing.null_value.as_deref())?;
        Some(match (field.parse_value(text, token.starts_with(b"\""), true).ok()?, field.kind()) {
            (_, FieldKind::Opaque | FieldKind::GeoPoint | FieldKind::Text { .. }) => text.into(),
            (IndexedValue::Term(term), kind) => kind.render(&scalar::bytes(&term)),
            (IndexedValue::Code(code), FieldKind::Number(numeric))
                if let Some(date) = numeric.print_date(code, None) =>
            {
                date.into()
            }
            (IndexedValue::Code(code), FieldKind::Number(NumericKind::Boolean)) => {
                (code != 0).into()
            }
            // Elasticsearch stores even a `half_float` with 32 bits.
            (IndexedValue::Code(_), FieldKind::Number(NumericKind::Float { bits: ..=32 }))
                if let Ok(single) = text.trim().parse::<f32>() =>
            {
                scalar::widen_float(single).into()
            }
            (IndexedValue::Code(code), kind @ FieldKind::Number(numeric)) => {
                kind.render(&numeric.decode(code))
            }
            _ => return None,
        })
    }
}
