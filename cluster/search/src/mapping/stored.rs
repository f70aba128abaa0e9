//! The fields with `store`. Their values are read from the source, and shown as their types have them.

use serde_json::Value as Json;

use super::walk::unquote;
use super::{Kind, Mapping, Numeric, Value, parent};
use crate::scalar;

impl Mapping {
    /// The path of each stored field, and the path of its values in a source.
    pub fn stored_fields(&self) -> impl Iterator<Item = (&str, &str)> {
        let stored = self.fields().filter(|(_, field)| field.is_stored);
        stored.map(|(path, field)| (path, if field.is_multi_field { parent(path) } else { path }))
    }

    /// What the field at `path` stores for a JSON scalar or null, if anything.
    pub fn stored_value(&self, path: &str, token: &[u8]) -> Option<Json> {
        let field = self.field(path)?;
        let given = (token != b"null").then(|| unquote(token));
        let text = given.as_deref().or(field.recipe.null_value.as_deref())?;
        Some(match (field.read(text, token.starts_with(b"\""), true).ok()?, field.kind()) {
            (_, Kind::Opaque | Kind::Text { .. }) => text.into(),
            (Value::Term(term), kind) => kind.show(&scalar::bytes(&term)),
            (Value::Code(code), Kind::Number(Numeric::Date(format))) => format.write(code).into(),
            (Value::Code(code), Kind::Number(Numeric::Boolean)) => (code != 0).into(),
            // Elasticsearch stores even a `half_float` with 32 bits.
            (Value::Code(_), Kind::Number(Numeric::Float { bits: ..=32 }))
                if let Ok(single) = text.trim().parse::<f32>() =>
            {
                scalar::with_float_digits(single).into()
            }
            (Value::Code(code), kind @ Kind::Number(numeric)) => kind.show(&numeric.decode(code)),
            _ => return None,
        })
    }
}
