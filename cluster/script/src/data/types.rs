//! The types that a declaration, a cast or `instanceof` can name.

use super::{KeyOrder, Number, Primitive, Text, Value, ValueKind};
use crate::error::{ARITHMETIC, Fault, InterpResult, is_exception};

/// A type as written in a script. It is enforced at run time, when a value is assigned or cast.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Type {
    name: &'static str,
    category: TypeCategory,
    /// The number of array dimensions, or 0 if the type is not an array.
    dimensions: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum TypeCategory {
    Any,
    Bool,
    Numeric(Primitive),
    Number,
    Text,
    OneOf(&'static [ValueKind]),
}

const TYPE_NAMES: &[(&[&str], TypeCategory)] = &[
    (&["def", "var", "Object"], TypeCategory::Any),
    (&["boolean", "Boolean"], TypeCategory::Bool),
    (&["byte", "Byte"], TypeCategory::Numeric(Primitive::Byte)),
    (&["short", "Short"], TypeCategory::Numeric(Primitive::Short)),
    (&["char", "Character"], TypeCategory::Numeric(Primitive::Char)),
    (&["int", "Integer"], TypeCategory::Numeric(Primitive::Int)),
    (&["long", "Long"], TypeCategory::Numeric(Primitive::Long)),
    (&["float", "Float"], TypeCategory::Numeric(Primitive::Float)),
    (&["double", "Double"], TypeCategory::Numeric(Primitive::Double)),
    (&["Number"], TypeCategory::Number),
    (&["String", "CharSequence"], TypeCategory::Text),
    (&["List", "ArrayList", "LinkedList", "ArrayDeque"], TypeCategory::OneOf(&[ValueKind::List])),
    (&["Deque", "Queue"], TypeCategory::OneOf(&[ValueKind::List])),
    (
        &["Set", "HashSet", "LinkedHashSet", "TreeSet", "SortedSet"],
        TypeCategory::OneOf(&[ValueKind::Set]),
    ),
    (&["Collection", "Iterable"], TypeCategory::OneOf(ValueKind::COLLECTIONS)),
    (
        &["Map", "HashMap", "LinkedHashMap", "TreeMap", "SortedMap"],
        TypeCategory::OneOf(&[ValueKind::Map]),
    ),
    (&["Map.Entry", "Entry"], TypeCategory::OneOf(&[ValueKind::Entry])),
    (&["Iterator"], TypeCategory::OneOf(&[ValueKind::Iterator])),
    (&["StringBuilder", "StringBuffer"], TypeCategory::OneOf(&[ValueKind::StringBuilder])),
    (&["BigDecimal"], TypeCategory::OneOf(&[ValueKind::BigDecimal])),
    (&["DecimalFormat", "NumberFormat"], TypeCategory::OneOf(&[ValueKind::NumberFormat])),
    (&["RoundingMode"], TypeCategory::OneOf(&[ValueKind::RoundingMode])),
    (&["Random"], TypeCategory::OneOf(&[ValueKind::Random])),
    (&["UUID"], TypeCategory::Text),
    (
        &["Stream", "IntStream", "LongStream", "DoubleStream"],
        TypeCategory::OneOf(&[ValueKind::Stream]),
    ),
    (
        &["Optional", "OptionalInt", "OptionalLong", "OptionalDouble"],
        TypeCategory::OneOf(&[ValueKind::Optional]),
    ),
    (&["Function", "BiFunction", "Predicate", "BiPredicate"], FUNCTION),
    (&["Consumer", "BiConsumer", "Supplier", "UnaryOperator", "BinaryOperator"], FUNCTION),
    (&["Comparator", "Collector", "Closure"], FUNCTION),
    (&["Pattern"], TypeCategory::OneOf(&[ValueKind::Pattern])),
    (&["Matcher"], TypeCategory::OneOf(&[ValueKind::Matcher])),
    (&["Date"], TypeCategory::OneOf(&[ValueKind::Date])),
    (&["Instant"], TypeCategory::OneOf(&[ValueKind::Instant])),
    (&["LocalDate"], TypeCategory::OneOf(&[ValueKind::LocalDate])),
    (&["LocalDateTime"], TypeCategory::OneOf(&[ValueKind::LocalDateTime])),
    (&["OffsetDateTime"], TypeCategory::OneOf(&[ValueKind::OffsetDateTime])),
    (&["ZonedDateTime"], TypeCategory::OneOf(&[ValueKind::ZonedDateTime])),
    (&["Temporal", "TemporalAccessor"], TypeCategory::OneOf(ValueKind::TEMPORALS)),
    (&["Duration"], TypeCategory::OneOf(&[ValueKind::Duration])),
    (&["Period"], TypeCategory::OneOf(&[ValueKind::Period])),
    (&["ZoneId", "ZoneOffset", "TimeZone"], TypeCategory::OneOf(&[ValueKind::ZoneId])),
    (
        &["DateTimeFormatter", "SimpleDateFormat", "DateFormat"],
        TypeCategory::OneOf(&[ValueKind::DateTimeFormatter]),
    ),
    (&["ChronoUnit"], TypeCategory::OneOf(&[ValueKind::ChronoUnit])),
    (&["DayOfWeek"], TypeCategory::OneOf(&[ValueKind::DayOfWeek])),
    (&["Month"], TypeCategory::OneOf(&[ValueKind::Month])),
];

const FUNCTION: TypeCategory = TypeCategory::OneOf(&[ValueKind::Function]);

impl Type {
    pub const DEF: Type = Type::new("def", TypeCategory::Any);
    pub const OBJECT: Type = Type::new("Object", TypeCategory::Any);
    pub const STRING: Type = Type::new("String", TypeCategory::Text);
    pub const CHAR: Type = Type::of(Primitive::Char);
    pub const INT: Type = Type::of(Primitive::Int);
    pub const LONG: Type = Type::of(Primitive::Long);
    pub const FLOAT: Type = Type::of(Primitive::Float);
    pub const DOUBLE: Type = Type::of(Primitive::Double);
    const EXCEPTION: Type = Type::new("Exception", TypeCategory::OneOf(&[ValueKind::Exception]));

    const fn new(name: &'static str, category: TypeCategory) -> Type {
        Type { name, category, dimensions: 0 }
    }

    pub const fn of(primitive: Primitive) -> Type {
        let name = ["byte", "short", "char", "int", "long", "float", "double"][primitive as usize];
        Type::new(name, TypeCategory::Numeric(primitive))
    }

    pub fn by_name(name: &str) -> Option<Type> {
        if is_exception(name) {
            return Some(Type::EXCEPTION);
        }
        TYPE_NAMES.iter().find_map(|&(names, category)| {
            names.iter().find(|known| **known == name).map(|name| Type::new(name, category))
        })
    }

    /// If instances of the class `name` are indistinguishable at run time from those of a more
    /// general class, returns that class.
    pub fn represented_as(name: &str) -> Option<&'static str> {
        match name {
            "LinkedList" | "ArrayDeque" | "Deque" | "Queue" => Some("List"),
            "UUID" => Some("String"),
            _ => None,
        }
    }

    /// The type of an array of this type.
    pub fn array(self) -> Type {
        Type { dimensions: self.dimensions.saturating_add(1), ..self }
    }

    /// The type of the items, if this is an array.
    pub fn element(self) -> Option<Type> {
        self.dimensions.checked_sub(1).map(|dimensions| Type { dimensions, ..self })
    }

    /// Returns the category of this type's values. An array is represented as a list.
    fn category(self) -> TypeCategory {
        if self.dimensions > 0 { TypeCategory::OneOf(&[ValueKind::List]) } else { self.category }
    }

    pub fn is_any(self) -> bool {
        matches!(self.category, TypeCategory::Any) && self.dimensions == 0
    }

    /// Returns the primitive type, if this type is a numeric primitive or its box.
    pub fn primitive(self) -> Option<Primitive> {
        if let TypeCategory::Numeric(primitive) = self.category() { Some(primitive) } else { None }
    }

    /// Returns the kind that all values of this type have. Returns `None` for numeric primitives,
    /// for arrays, and for types that cover several kinds.
    pub fn kind(self) -> Option<ValueKind> {
        match self.category {
            _ if self.dimensions > 0 => None,
            TypeCategory::Bool => Some(ValueKind::Boolean),
            TypeCategory::Text => Some(ValueKind::String),
            TypeCategory::OneOf(&[kind]) => Some(kind),
            _ => None,
        }
    }

    /// Returns the order of the set that Groovy creates when it converts a value to this type.
    pub(super) fn key_order(self) -> KeyOrder {
        match self.name {
            "HashSet" => KeyOrder::Hash,
            "TreeSet" | "SortedSet" | "TreeMap" | "SortedMap" => KeyOrder::Sorted,
            _ => KeyOrder::Insertion,
        }
    }

    /// Whether a map or a set with this order can be an instance of this type.
    pub(super) fn allows_key_order(self, order: KeyOrder) -> bool {
        match self.name {
            "HashMap" | "HashSet" => order != KeyOrder::Sorted,
            "LinkedHashMap" | "LinkedHashSet" => order == KeyOrder::Insertion,
            _ => self.key_order() != KeyOrder::Sorted || order == KeyOrder::Sorted,
        }
    }

    /// Returns the initial value of a variable that is declared without one.
    pub fn default_value<'a>(self) -> Value<'a> {
        match self.primitive() {
            _ if self.is_nullable() => Value::Null,
            Some(primitive) => Number::Int(0).cast(primitive).into(),
            None => false.into(),
        }
    }

    /// Whether the value has this type, judging only by its kind.
    pub(super) fn matches_kind(self, value: &Value<'_>) -> bool {
        match (self.category(), value) {
            (_, Value::Null) | (TypeCategory::Number, Value::Number(Number::Char(_), _)) => false,
            (TypeCategory::Numeric(primitive), Value::Number(number, _)) => {
                number.primitive() == primitive
            }
            (TypeCategory::Text, Value::Opaque(json)) => json.starts_with('"'),
            (TypeCategory::Number, Value::Opaque(json)) => !json.starts_with('"'),
            (TypeCategory::OneOf(kinds), _) => kinds.contains(&value.kind()),
            (TypeCategory::Any, _)
            | (TypeCategory::Bool, Value::Bool(_))
            | (TypeCategory::Number, Value::Number(..) | Value::Decimal(_))
            | (TypeCategory::Text, Value::Text(_)) => true,
            _ => false,
        }
    }

    /// Applies Painless's assignment conversion. It also accepts some lossless conversions that
    /// Painless rejects, such as a small `long` to an `int`.
    pub fn convert_implicitly(self, value: Value<'_>) -> InterpResult<Value<'_>> {
        match (self.category(), &value) {
            _ if self.matches_kind(&value) => Ok(value),
            (_, Value::Null) if self.is_nullable() => Ok(value),
            (TypeCategory::Numeric(to), Value::Number(number, _)) => match number.convert(to) {
                Some(number) => Ok(number.into()),
                None if number.double().fract() == 0.0 || !number.double().is_finite() => {
                    Err(Fault::new(
                        ARITHMETIC,
                        format!(
                            "{} overflow: [{number}] does not fit; use a wider type or a cast",
                            self.name
                        ),
                    )
                    .uncatchable())
                }
                None => Err(value.mismatch(self.name)),
            },
            (TypeCategory::Numeric(Primitive::Char), Value::Text(_)) => {
                value.as_char().map(Value::from).ok_or_else(|| value.mismatch(self.name))
            }
            (TypeCategory::Text, Value::Number(char @ Number::Char(_), _)) => {
                Ok(Text::Shared(char.character()?.to_string().into()).into())
            }
            _ => Err(value.mismatch(self.name)),
        }
    }

    /// Whether the type accepts null. Only primitives do not, and their names start in lower case.
    pub fn is_nullable(self) -> bool {
        self.is_any() || self.dimensions > 0 || self.name.starts_with(char::is_uppercase)
    }
}
