//! What a value is, which decides the methods that it has.

use std::fmt;

/// The type of a value at run time. Most are named after their class in Java.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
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
    HugeNumber,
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

impl Kind {
    pub const NUMBERS: &[Kind] = &[
        Kind::Byte,
        Kind::Short,
        Kind::Int,
        Kind::Long,
        Kind::Float,
        Kind::Double,
        Kind::BigDecimal,
    ];
    pub const COLLECTIONS: &[Kind] = &[Kind::List, Kind::Set];
    /// The kinds that name a point in time.
    pub const MOMENTS: &[Kind] = &[
        Kind::Date,
        Kind::Instant,
        Kind::LocalDate,
        Kind::LocalDateTime,
        Kind::OffsetDateTime,
        Kind::ZonedDateTime,
    ];
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Kind::Null
            | Kind::Boolean
            | Kind::Byte
            | Kind::Short
            | Kind::Char
            | Kind::Int
            | Kind::Long
            | Kind::Float
            | Kind::Double => f.write_str(&format!("{self:?}").to_lowercase()),
            Kind::HugeNumber => f.write_str("number beyond 64 bits"),
            Kind::BrokenString => f.write_str("String that is not Unicode"),
            Kind::Entry => f.write_str("Map.Entry"),
            class => write!(f, "{class:?}"),
        }
    }
}
