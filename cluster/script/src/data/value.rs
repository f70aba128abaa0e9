//! What an expression evaluates to.

use super::{Kind, ListId, MapId, Number, ObjectId, Text};
use crate::error::{ARITHMETIC, CLASS_CAST, Fault, NULL_POINTER, Outcome};

/// A value. Cloning is cheap, and the clone of a list or map is an alias.
#[derive(Clone, Debug, Default)]
pub enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    /// A number, and how the input spelled it if it came from there.
    Number(Number, Option<&'a str>),
    Text(Text<'a>),
    List(ListId),
    Set(ListId),
    Map(MapId),
    /// An instance of any other class.
    Object(Kind, ObjectId),
    /// A constant such as `ChronoUnit.DAYS`, by its name.
    Enum(Kind, &'static str),
    /// JSON that no other variant can hold without damage: a number beyond 64 bits, or a string
    /// with half a surrogate pair. It can be moved, printed and tested for equality.
    Opaque(&'a str),
}

impl<'a> Value<'a> {
    pub fn kind(&self) -> Kind {
        match self {
            Value::Null => Kind::Null,
            Value::Bool(_) => Kind::Boolean,
            Value::Number(Number::Int(_), _) => Kind::Long,
            Value::Number(Number::Float(_), _) => Kind::Double,
            Value::Text(_) => Kind::String,
            Value::List(_) => Kind::List,
            Value::Set(_) => Kind::Set,
            Value::Map(_) => Kind::Map,
            Value::Object(kind, _) | Value::Enum(kind, _) => *kind,
            Value::Opaque(json) if json.starts_with('"') => Kind::BrokenString,
            Value::Opaque(_) => Kind::HugeNumber,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// How many bytes of text an operation on this value may have to read.
    pub fn text_bytes(&self) -> usize {
        match self {
            Value::Text(text) => text.len(),
            Value::Opaque(json) => json.len(),
            _ => 0,
        }
    }

    pub fn bool(&self) -> Outcome<bool> {
        match self {
            Value::Bool(truth) => Ok(*truth),
            _ => Err(self.mismatch("boolean")),
        }
    }

    pub fn number(&self) -> Outcome<Number> {
        match self {
            Value::Number(number, _) => Ok(*number),
            Value::Opaque(json) if !json.starts_with('"') => {
                Err(Fault::new(ARITHMETIC, format!("[{json}] does not fit in 64 bits")))
            }
            _ => Err(self.mismatch("Number")),
        }
    }

    pub fn int(&self) -> Outcome<i64> {
        match self.number()? {
            Number::Int(int) => Ok(int),
            Number::Float(_) => Err(self.mismatch("long")),
        }
    }

    pub fn float(&self) -> Outcome<f64> {
        self.number().map(Number::float)
    }

    pub fn text(&self) -> Outcome<&Text<'a>> {
        match self {
            Value::Text(text) => Ok(text),
            _ => Err(self.mismatch("String")),
        }
    }

    pub fn list(&self) -> Outcome<ListId> {
        match self {
            Value::List(list) => Ok(*list),
            _ => Err(self.mismatch("List")),
        }
    }

    pub fn map(&self) -> Outcome<MapId> {
        match self {
            Value::Map(map) => Ok(*map),
            _ => Err(self.mismatch("Map")),
        }
    }

    /// A list or a set.
    pub fn collection(&self) -> Outcome<ListId> {
        match self {
            Value::List(list) | Value::Set(list) => Ok(*list),
            _ => Err(self.mismatch("Collection")),
        }
    }

    /// The name of a constant of the enum `kind`.
    pub fn constant(&self, kind: Kind) -> Outcome<&'static str> {
        match self {
            Value::Enum(own, name) if *own == kind => Ok(name),
            _ => Err(self.mismatch(&kind.to_string())),
        }
    }

    /// The fault for finding this value where a `wanted` belongs.
    pub fn mismatch(&self, wanted: &str) -> Fault {
        let class = if self.is_null() { NULL_POINTER } else { CLASS_CAST };
        Fault::new(class, format!("expected [{wanted}] but found [{}]", self.kind()))
    }
}

impl From<bool> for Value<'_> {
    fn from(truth: bool) -> Self {
        Value::Bool(truth)
    }
}

impl From<Number> for Value<'_> {
    fn from(number: Number) -> Self {
        Value::Number(number, None)
    }
}

impl From<i64> for Value<'_> {
    fn from(int: i64) -> Self {
        Number::Int(int).into()
    }
}

impl From<usize> for Value<'_> {
    fn from(count: usize) -> Self {
        // No collection holds more than `isize::MAX` of anything.
        Number::Int(count as i64).into()
    }
}

impl From<f64> for Value<'_> {
    fn from(float: f64) -> Self {
        Number::Float(float).into()
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Value::Text(text.into())
    }
}

impl<'a> From<Text<'a>> for Value<'a> {
    fn from(text: Text<'a>) -> Self {
        Value::Text(text)
    }
}

impl From<ListId> for Value<'_> {
    fn from(list: ListId) -> Self {
        Value::List(list)
    }
}

impl From<MapId> for Value<'_> {
    fn from(map: MapId) -> Self {
        Value::Map(map)
    }
}
