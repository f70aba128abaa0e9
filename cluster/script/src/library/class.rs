//! The classes that scripts can name, with their static methods, constructors and constants.

use super::{
    Builtin, MethodTable, accepts_arity, amount, boxed, builder, character, collection, collector,
    decimal, formatter, list, map, math, number_format, object, optional, order, random, regex,
    stream, temporal, text,
};
use crate::data::{ROUNDING_MODES, ValueKind};
use crate::time;

/// The static members of a class. Its constructors are the methods named `new`.
#[derive(Debug)]
pub struct Class {
    /// The names of the class, separated by spaces.
    names: &'static str,
    tables: &'static [MethodTable],
    /// For an enum, the kind and the space-separated names of its constants.
    variants: (ValueKind, &'static str),
}

const fn class(names: &'static str, tables: &'static [MethodTable]) -> Class {
    Class { names, tables, variants: (ValueKind::Null, "") }
}

const fn enumeration(names: &'static str, kind: ValueKind, variants: &'static str) -> Class {
    Class { names, tables: &[], variants: (kind, variants) }
}

static CLASSES: &[Class] = &[
    class("ArrayList LinkedList ArrayDeque List", &[list::STATICS]),
    class("HashSet Set", &[collection::HASH_SET_STATICS]),
    class("LinkedHashSet", &[collection::LINKED_HASH_SET_STATICS]),
    class("TreeSet", &[collection::TREE_SET_STATICS]),
    class("HashMap Map", &[map::HASH_MAP_STATICS]),
    class("LinkedHashMap", &[map::LINKED_HASH_MAP_STATICS]),
    class("TreeMap", &[map::TREE_MAP_STATICS]),
    class("Map.Entry Entry", &[order::ENTRY_STATICS]),
    class("Arrays", &[list::ARRAYS_STATICS]),
    class("Collections", &[collection::COLLECTIONS_STATICS, order::COLLECTIONS_STATICS]),
    class("Comparator", &[order::COMPARATOR_STATICS]),
    class("Collectors", &[collector::STATICS]),
    class("Stream", &[stream::STREAM_STATICS]),
    class("IntStream", &[stream::INT_STREAM_STATICS]),
    class("LongStream", &[stream::LONG_STREAM_STATICS]),
    class("DoubleStream", &[stream::DOUBLE_STREAM_STATICS]),
    class("Optional", &[optional::STATICS]),
    class("Function", &[object::FUNCTION_STATICS]),
    class("Objects", &[object::OBJECTS_STATICS]),
    class("String", &[text::STRING_STATICS]),
    class("Character", &[character::STATICS]),
    class("Boolean", &[text::BOOLEAN_STATICS]),
    class("StringBuilder StringBuffer", &[builder::CONSTRUCTORS]),
    class("Pattern", &[regex::PATTERN_STATICS]),
    class("Matcher", &[regex::MATCHER_STATICS]),
    class("Math StrictMath", &[math::STATICS, random::MATH_STATICS]),
    class("Byte", boxed::BYTE),
    class("Short", boxed::SHORT),
    class("Integer", boxed::INTEGER),
    class("Long", boxed::LONG),
    class("Float", boxed::FLOAT),
    class("Double", boxed::DOUBLE),
    class("DecimalFormat NumberFormat", &[number_format::STATICS]),
    class("BigDecimal", &[decimal::STATICS]),
    class("Random", &[random::CONSTRUCTORS]),
    class("UUID", &[random::UUID_STATICS]),
    class("System", &[temporal::SYSTEM_STATICS]),
    class("Date", &[temporal::DATE_STATICS]),
    class("Instant", &[temporal::INSTANT_STATICS]),
    class("LocalDate", &[temporal::LOCAL_DATE_STATICS]),
    class("LocalDateTime", &[temporal::LOCAL_DATE_TIME_STATICS]),
    class("OffsetDateTime", &[temporal::OFFSET_DATE_TIME_STATICS]),
    class("ZonedDateTime", &[temporal::ZONED_DATE_TIME_STATICS]),
    class("ZoneId ZoneOffset TimeZone", &[temporal::ZONE_STATICS]),
    class("Duration", &[amount::DURATION_STATICS]),
    class("Period", &[amount::PERIOD_STATICS]),
    class("DateTimeFormatter", &[formatter::STATICS]),
    class("SimpleDateFormat", &[formatter::SIMPLE_DATE_FORMAT_STATICS]),
    enumeration("ChronoField", ValueKind::ChronoField, time::FIELD_NAMES),
    enumeration("ChronoUnit", ValueKind::ChronoUnit, time::UNIT_NAMES),
    enumeration("DayOfWeek", ValueKind::DayOfWeek, time::DAY_NAMES),
    enumeration("Month", ValueKind::Month, time::MONTH_NAMES),
    enumeration("Locale", ValueKind::Locale, "ROOT ENGLISH US"),
    enumeration("RoundingMode", ValueKind::RoundingMode, ROUNDING_MODES),
];

impl Class {
    pub fn by_name(name: &str) -> Option<&'static Class> {
        let is_possible = name.starts_with(char::is_uppercase);
        let has_name = |class: &&Class| class.names.split(' ').any(|known| known == name);
        is_possible.then(|| CLASSES.iter().find(has_name)).flatten()
    }

    pub fn static_method(&self, name: &str, arity: usize) -> Option<Builtin> {
        self.methods()
            .find(|method| method.0 == name && accepts_arity(method.1, arity))
            .map(|method| method.2)
    }

    /// Whether the class has a static method of this name, with any number of arguments.
    pub fn has_static_method(&self, name: &str) -> bool {
        self.methods().any(|method| method.0 == name)
    }

    pub fn variant(&self, name: &str) -> Option<(ValueKind, &'static str)> {
        let (kind, names) = self.variants;
        names.split_whitespace().find(|known| *known == name).map(|name| (kind, name))
    }

    fn methods(&self) -> impl Iterator<Item = &'static (&'static str, usize, Builtin)> {
        self.tables.iter().copied().flatten()
    }
}
