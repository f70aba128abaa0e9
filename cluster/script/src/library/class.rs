//! The classes that scripts can name, with their static methods, constructors and constants.

use super::{
    Builtin, Table, amount, boxed, builder, character, collection, collector, decimal, formatter,
    list, map, math, moment, number_format, object, optional, order, random, regex, stream, takes,
    text,
};
use crate::data::{Kind, ROUNDING_MODES};
use crate::time;

/// The static side of a class. Its constructors are the functions named `new`.
#[derive(Debug)]
pub struct Class {
    /// The names that it goes by, with spaces between them.
    names: &'static str,
    tables: &'static [Table],
    /// If it is an enum, the kind and the names of its constants.
    variants: (Kind, &'static str),
}

const fn class(names: &'static str, tables: &'static [Table]) -> Class {
    Class { names, tables, variants: (Kind::Null, "") }
}

const fn enumeration(names: &'static str, kind: Kind, variants: &'static str) -> Class {
    Class { names, tables: &[], variants: (kind, variants) }
}

static CLASSES: &[Class] = &[
    class("ArrayList LinkedList ArrayDeque List", &[list::CONSTRUCTORS]),
    class("HashSet Set", &[collection::HASH_SET]),
    class("LinkedHashSet", &[collection::LINKED_HASH_SET]),
    class("TreeSet", &[collection::TREE_SET]),
    class("HashMap Map", &[map::HASH_MAP]),
    class("LinkedHashMap", &[map::LINKED_HASH_MAP]),
    class("TreeMap", &[map::TREE_MAP]),
    class("Map.Entry Entry", &[order::ENTRY]),
    class("Arrays", &[list::ARRAYS]),
    class("Collections", &[collection::COLLECTIONS, order::COLLECTIONS]),
    class("Comparator", &[order::COMPARATORS]),
    class("Collectors", &[collector::COLLECTORS]),
    class("Stream", &[stream::OBJECTS]),
    class("IntStream", &[stream::INTS]),
    class("LongStream", &[stream::LONGS]),
    class("DoubleStream", &[stream::DOUBLES]),
    class("Optional", &[optional::CONSTRUCTORS]),
    class("Function", &[object::FUNCTIONS]),
    class("Objects", &[object::OBJECTS]),
    class("String", &[text::STRING]),
    class("Character", &[character::STATICS]),
    class("Boolean", &[text::BOOLEAN]),
    class("StringBuilder StringBuffer", &[builder::CONSTRUCTORS]),
    class("Pattern", &[regex::PATTERNS]),
    class("Matcher", &[regex::MATCHERS]),
    class("Math StrictMath", &[math::STATICS, random::MATH]),
    class("Byte", boxed::BYTE),
    class("Short", boxed::SHORT),
    class("Integer", boxed::INTEGER),
    class("Long", boxed::LONG),
    class("Float", boxed::FLOAT),
    class("Double", boxed::DOUBLE),
    class("DecimalFormat NumberFormat", &[number_format::CONSTRUCTORS]),
    class("BigDecimal", &[decimal::CONSTRUCTORS]),
    class("Random", &[random::CONSTRUCTORS]),
    class("UUID", &[random::UUID]),
    class("System", &[moment::SYSTEM]),
    class("Date", &[moment::DATE]),
    class("Instant", &[moment::INSTANT]),
    class("LocalDate", &[moment::LOCAL_DATE]),
    class("LocalDateTime", &[moment::LOCAL_DATE_TIME]),
    class("OffsetDateTime", &[moment::OFFSET_DATE_TIME]),
    class("ZonedDateTime", &[moment::ZONED_DATE_TIME]),
    class("ZoneId ZoneOffset TimeZone", &[moment::ZONES]),
    class("Duration", &[amount::DURATIONS]),
    class("Period", &[amount::PERIODS]),
    class("DateTimeFormatter", &[formatter::CONSTRUCTORS]),
    class("SimpleDateFormat", &[formatter::SIMPLE]),
    enumeration("ChronoField", Kind::ChronoField, time::FIELDS),
    enumeration("ChronoUnit", Kind::ChronoUnit, time::UNITS),
    enumeration("DayOfWeek", Kind::DayOfWeek, time::DAYS),
    enumeration("Month", Kind::Month, time::MONTHS),
    enumeration("Locale", Kind::Locale, "ROOT ENGLISH US"),
    enumeration("RoundingMode", Kind::RoundingMode, ROUNDING_MODES),
];

impl Class {
    pub fn named(name: &str) -> Option<&'static Class> {
        let is_possible = name.starts_with(char::is_uppercase);
        let has_name = |class: &&Class| class.names.split(' ').any(|known| known == name);
        is_possible.then(|| CLASSES.iter().find(has_name)).flatten()
    }

    pub fn function(&self, name: &str, arity: usize) -> Option<Builtin> {
        self.rows().find(|row| row.0 == name && takes(row.1, arity)).map(|row| row.2)
    }

    /// Whether it has a static method of this name, with any number of arguments.
    pub fn has(&self, name: &str) -> bool {
        self.rows().any(|row| row.0 == name)
    }

    pub fn variant(&self, name: &str) -> Option<(Kind, &'static str)> {
        let (kind, names) = self.variants;
        names.split_whitespace().find(|known| *known == name).map(|name| (kind, name))
    }

    fn rows(&self) -> impl Iterator<Item = &'static (&'static str, usize, Builtin)> {
        self.tables.iter().copied().flatten()
    }
}
