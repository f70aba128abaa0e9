//! The run-time type of a value, which determines its methods.

use std::fmt;

/// The type of a value at run time. Most variants are named after the Java class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    Null,
    Boolean,
    Byte,
    Short,
    Char,
    Int,
    Long,
    Float,
    Double,
    String,
    List,
    Set,
    Map,
    /// A JSON integer beyond 64 bits, or a decimal beyond the range of a `double`.
    HugeNumber,
    /// A JSON string with an unpaired surrogate.
    BrokenString,

    BigDecimal,
    Entry,
    Exception,
    Function,
    Iterator,
    Matcher,
    NumberFormat,
    Optional,
    Pattern,
    Random,
    Stream,
    StringBuilder,

    Date,
    DateTimeFormatter,
    Duration,
    Instant,
    LocalDate,
    LocalDateTime,
    OffsetDateTime,
    Period,
    ZoneId,
    ZonedDateTime,

    ChronoField,
    ChronoUnit,
    DayOfWeek,
    Locale,
    Month,
    RoundingMode,
}

impl ValueKind {
    pub const NUMBERS: &[ValueKind] = &[
        ValueKind::Byte,
        ValueKind::Short,
        ValueKind::Int,
        ValueKind::Long,
        ValueKind::Float,
        ValueKind::Double,
        ValueKind::BigDecimal,
    ];
    pub const COLLECTIONS: &[ValueKind] = &[ValueKind::List, ValueKind::Set];
    /// The date and time classes.
    pub const TEMPORALS: &[ValueKind] = &[
        ValueKind::Date,
        ValueKind::Instant,
        ValueKind::LocalDate,
        ValueKind::LocalDateTime,
        ValueKind::OffsetDateTime,
        ValueKind::ZonedDateTime,
    ];
}

impl fmt::Display for ValueKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ValueKind::Null
            | ValueKind::Boolean
            | ValueKind::Byte
            | ValueKind::Short
            | ValueKind::Char
            | ValueKind::Int
            | ValueKind::Long
            | ValueKind::Float
            | ValueKind::Double => f.write_str(&format!("{self:?}").to_lowercase()),
            ValueKind::HugeNumber => f.write_str("number beyond 64 bits"),
            ValueKind::BrokenString => f.write_str("String that is not Unicode"),
            ValueKind::Entry => f.write_str("Map.Entry"),
            class => write!(f, "{class:?}"),
        }
    }
}
