//! The [`Value`] type, with its checked accessors and its conversions from Rust types.

use std::cmp::Ordering;
use std::rc::Rc;

use super::{Decimal, ListId, MapId, Number, ObjectId, Primitive, Text, ValueKind};
use crate::error::{ARITHMETIC, CLASS_CAST, Fault, InterpResult, NULL_POINTER};

/// The cost of processing one digit of a `BigDecimal`, as an equivalent number of bytes copied.
pub(super) const DIGIT_COST_BYTES: usize = 64;

/// The result of an expression. Cloning is cheap, and the clone of a list or a map is an alias.
#[derive(Clone, Debug, Default)]
pub enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    /// A number, with its original JSON text if it came from the input, so that `1.50` is written
    /// back unchanged.
    Number(Number, Option<&'a str>),
    /// A `BigDecimal`.
    Decimal(Rc<Decimal>),
    Text(Text<'a>),
    List(ListId),
    Set(ListId),
    Map(MapId),
    /// An instance of any other class.
    Object(ValueKind, ObjectId),
    /// A constant such as `ChronoUnit.DAYS`, by its name.
    Enum(ValueKind, &'static str),
    /// A JSON value that no other variant can hold losslessly: a number beyond 64 bits, or a string
    /// with an unpaired surrogate. It can be copied, printed and tested for equality.
    Opaque(&'a str),
}

impl<'a> Value<'a> {
    pub fn kind(&self) -> ValueKind {
        match self {
            Value::Null => ValueKind::Null,
            Value::Bool(_) => ValueKind::Boolean,
            Value::Number(number, _) => match number.primitive() {
                Primitive::Byte => ValueKind::Byte,
                Primitive::Short => ValueKind::Short,
                Primitive::Char => ValueKind::Char,
                Primitive::Int => ValueKind::Int,
                Primitive::Long => ValueKind::Long,
                Primitive::Float => ValueKind::Float,
                Primitive::Double => ValueKind::Double,
            },
            Value::Decimal(_) => ValueKind::BigDecimal,
            Value::Text(_) => ValueKind::String,
            Value::List(_) => ValueKind::List,
            Value::Set(_) => ValueKind::Set,
            Value::Map(_) => ValueKind::Map,
            Value::Object(kind, _) | Value::Enum(kind, _) => *kind,
            Value::Opaque(json) if json.starts_with('"') => ValueKind::BrokenString,
            Value::Opaque(_) => ValueKind::HugeNumber,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// Returns the number of bytes to charge for one pass over this value. Collections count as
    /// zero, because they are charged item by item.
    pub fn text_bytes(&self) -> usize {
        match self {
            Value::Text(text) => text.len(),
            Value::Opaque(json) => json.len(),
            Value::Decimal(decimal) => decimal.approx_digits() * DIGIT_COST_BYTES,
            _ => 0,
        }
    }

    pub fn bool(&self) -> InterpResult<bool> {
        match self {
            Value::Bool(boolean) => Ok(*boolean),
            _ => Err(self.mismatch("boolean")),
        }
    }

    pub fn number(&self) -> InterpResult<Number> {
        match self {
            Value::Number(number, _) => Ok(*number),
            Value::Opaque(json) if !json.starts_with('"') => {
                Err(Fault::new(ARITHMETIC, format!("[{json}] does not fit in 64 bits"))
                    .uncatchable())
            }
            _ => Err(self.mismatch("Number")),
        }
    }

    /// Returns the value of a number of any type as a `long`. Fails unless the conversion is exact.
    pub fn int(&self) -> InterpResult<i64> {
        let integer = match self {
            Value::Decimal(decimal) => decimal.to_exact_long(),
            _ => self.number()?.to_exact_long(),
        };
        integer.ok_or_else(|| self.mismatch("long"))
    }

    /// Returns the value of a number of any type as a `double`.
    pub fn double(&self) -> InterpResult<f64> {
        match self {
            Value::Decimal(decimal) => Ok(decimal.double()),
            _ => self.number().map(Number::double),
        }
    }

    pub fn decimal(&self) -> InterpResult<&Decimal> {
        match self {
            Value::Decimal(decimal) => Ok(decimal),
            _ => Err(self.mismatch("BigDecimal")),
        }
    }

    /// Converts a string of exactly one UTF-16 code unit to a `char`.
    pub fn as_char(&self) -> Option<Number> {
        let Value::Text(text) = self else { return None };
        let mut units = text.encode_utf16();
        units.next().filter(|_| units.next().is_none()).map(Number::Char)
    }

    pub fn is_numeric(&self) -> bool {
        matches!(self, Value::Number(..) | Value::Decimal(_))
    }

    pub fn text(&self) -> InterpResult<&Text<'a>> {
        match self {
            Value::Text(text) => Ok(text),
            _ => Err(self.mismatch("String")),
        }
    }

    pub fn list(&self) -> InterpResult<ListId> {
        match self {
            Value::List(list) => Ok(*list),
            _ => Err(self.mismatch("List")),
        }
    }

    pub fn map(&self) -> InterpResult<MapId> {
        match self {
            Value::Map(map) => Ok(*map),
            _ => Err(self.mismatch("Map")),
        }
    }

    /// A list or a set.
    pub fn collection(&self) -> InterpResult<ListId> {
        match self {
            Value::List(list) | Value::Set(list) => Ok(*list),
            _ => Err(self.mismatch("Collection")),
        }
    }

    /// The name of a constant of the enum `kind`.
    pub fn enum_constant(&self, kind: ValueKind) -> InterpResult<&'static str> {
        match self {
            Value::Enum(actual, name) if *actual == kind => Ok(name),
            _ => Err(self.mismatch(&kind.to_string())),
        }
    }

    /// Returns the error for finding this value where the type `expected` is required.
    pub fn mismatch(&self, expected: &str) -> Fault {
        let class = if self.is_null() { NULL_POINTER } else { CLASS_CAST };
        Fault::new(class, format!("expected [{expected}] but found [{}]", self.kind()))
    }
}

impl From<bool> for Value<'_> {
    fn from(boolean: bool) -> Self {
        Value::Bool(boolean)
    }
}

impl From<Number> for Value<'_> {
    fn from(number: Number) -> Self {
        Value::Number(number, None)
    }
}

impl From<i32> for Value<'_> {
    fn from(int: i32) -> Self {
        Number::Int(int).into()
    }
}

impl From<i64> for Value<'_> {
    fn from(long: i64) -> Self {
        Number::Long(long).into()
    }
}

/// Sizes and positions are of type `int`.
impl From<usize> for Value<'_> {
    fn from(count: usize) -> Self {
        // No collection is longer than `isize::MAX`, so the cast is lossless.
        Number::int_or_long(count as i64).into()
    }
}

/// The result of `compareTo`.
impl From<Ordering> for Value<'_> {
    fn from(order: Ordering) -> Self {
        (order as i32).into()
    }
}

impl From<f32> for Value<'_> {
    fn from(float: f32) -> Self {
        Number::Float(float).into()
    }
}

impl From<f64> for Value<'_> {
    fn from(double: f64) -> Self {
        Number::Double(double).into()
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
