//! Map keys and set items.
//!
//! Any value can be a key, but hashing or comparing a list or a map needs the heap, which Rust's
//! `Hash` and `Eq` cannot access. So such a key is encoded once, as a string that identifies it.

use std::fmt::Write;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use indexmap::Equivalent;

use super::display::FORMAT_STEPS;
use super::{Heap, Number, Object, Text, Value};
use crate::error::InterpResult;

/// A value that can be hashed and compared without the heap.
#[derive(Clone)]
pub enum Key<'a> {
    Text(Text<'a>),
    /// The most common key after strings. It has its own variant to avoid an allocation.
    Int(i32),
    Other(Rc<OtherKey<'a>>),
}

/// A key of any other type. Its identity is fixed on insertion, so as in Java, a list or map that
/// is modified while it is a key can no longer be found.
pub struct OtherKey<'a> {
    value: Value<'a>,
    /// A canonical encoding. Two values have the same identity exactly if `equals` is true for
    /// them.
    identity: String,
}

impl<'a> Key<'a> {
    pub fn value(&self) -> Value<'a> {
        match self {
            Key::Text(text) => text.clone().into(),
            Key::Int(int) => (*int).into(),
            Key::Other(other) => other.value.clone(),
        }
    }

    /// Returns the memory that the key uses in addition to its slot in a map.
    pub(super) fn extra_bytes(&self) -> usize {
        match self {
            Key::Text(_) | Key::Int(_) => 0,
            Key::Other(other) => size_of::<OtherKey>() + other.identity.capacity(),
        }
    }
}

impl PartialEq for Key<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Key::Text(a), Key::Text(b)) => a == b,
            (Key::Int(a), Key::Int(b)) => a == b,
            (Key::Other(a), Key::Other(b)) => a.identity == b.identity,
            _ => false,
        }
    }
}

impl Eq for Key<'_> {}

impl Hash for Key<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Key::Text(text) => str::hash(text, state),
            Key::Int(int) => int.hash(state),
            Key::Other(other) => other.identity.hash(state),
        }
    }
}

/// A borrowed string for looking up a key. It hashes like the equivalent `Key::Text`.
#[derive(Hash)]
pub(super) struct FieldName<'n>(pub &'n str);

impl Equivalent<Key<'_>> for FieldName<'_> {
    fn equivalent(&self, key: &Key<'_>) -> bool {
        matches!(key, Key::Text(text) if **text == *self.0)
    }
}

impl<'a> Heap<'a> {
    pub(super) fn key(&mut self, value: &Value<'a>) -> InterpResult<Key<'a>> {
        Ok(match value {
            Value::Text(text) => {
                self.budget.charge_scan(text.len()).map(|()| Key::Text(text.clone()))?
            }
            Value::Number(Number::Int(int), _) => {
                self.budget.charge_step().map(|()| Key::Int(*int))?
            }
            _ => Key::Other(Rc::new(OtherKey {
                identity: self.identity(value, 0)?,
                value: value.clone(),
            })),
        })
    }

    /// Encodes a value as its kind followed by its length-prefixed components.
    fn identity(&mut self, value: &Value<'a>, depth: usize) -> InterpResult<String> {
        self.budget.charge_nesting(depth)?;
        let mut parts = match value {
            Value::Number(number, _) => {
                return Ok(format!("{}#{:x}", value.kind() as u8, number.to_bits()));
            }
            Value::List(list) if self.element_type(*list).is_some() || self.is_view(*list) => {
                vec![format!("{list:?}")]
            }
            Value::List(list) | Value::Set(list) => {
                self.copy_unordered(*list).and_then(|items| self.identities(&items, depth))?
            }
            Value::Map(map) => {
                let fields = self.copy_stored_fields(*map)?.into_iter();
                let pair =
                    |(key, value)| Ok(encode_parts(0, &self.identities(&[key, value], depth)?));
                fields.map(pair).collect::<InterpResult<_>>()?
            }
            Value::Object(_, id) => match self.object(*id) {
                Object::Entry(entry) => {
                    self.identities(&[entry.key.clone(), entry.value.clone()], depth)?
                }
                Object::Optional(it) => vec![self.identity(&it.content.clone(), depth + 1)?],
                Object::Temporal(temporal) => {
                    let parts = vec![temporal.to_document_text(), temporal.to_string()];
                    self.budget.charge_steps(2 * FORMAT_STEPS).map(|()| parts)?
                }
                Object::Duration(_) | Object::Period(_) | Object::Zone(_) => {
                    vec![self.display(value)?.to_string()]
                }
                _ => vec![format!("{id:?}")],
            },
            Value::Text(text) => vec![text.to_string()],
            _ => vec![self.display(value)?.to_string()],
        };

        // Equal sets and maps can have different orders, but must have the same identity.
        if matches!(value, Value::Set(_) | Value::Map(_)) {
            parts.sort_unstable();
        }
        let identity = encode_parts(value.kind() as u8, &parts);
        self.budget.charge_memory(identity.len()).map(|()| identity)
    }

    fn identities(&mut self, values: &[Value<'a>], depth: usize) -> InterpResult<Vec<String>> {
        values.iter().map(|value| self.identity(value, depth + 1)).collect()
    }
}

fn encode_parts(tag: u8, parts: &[String]) -> String {
    let mut text = tag.to_string();
    for part in parts {
        _ = write!(text, ",{}:{part}", part.len());
    }
    text
}
