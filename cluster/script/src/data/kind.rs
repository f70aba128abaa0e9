//! What a value is, which decides the methods that it has.

use std::fmt;

/// The type of a value at run time. Most are named after their class in Java.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    Long,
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
            Kind::Null => f.write_str("null"),
            Kind::Boolean => f.write_str("boolean"),
            Kind::Long => f.write_str("long"),
            Kind::Double => f.write_str("double"),
            Kind::HugeNumber => f.write_str("number beyond 64 bits"),
            Kind::BrokenString => f.write_str("String that is not Unicode"),
            Kind::Entry => f.write_str("Map.Entry"),
            class => write!(f, "{class:?}"),
        }
    }
}
