//! The date and time classes, such as `Instant` and `LocalDate`, and time zones.

use jiff::civil::{Date, DateTime, Time};
use jiff::{SignedDuration, Timestamp};
use pawl_date::PredefinedFormat;

use super::{BuiltinCall, CONSTANT, MethodTable, ValueResult, amount, formatter};
use crate::data::ValueKind::{
    self, Instant, LocalDate, LocalDateTime, OffsetDateTime, ZonedDateTime,
};
use crate::data::{Object, Value, overflow};
use crate::error::InterpResult;
use crate::time::{self, ChronoUnit, FormatSpec, Temporal, Zone, invalid, out_of_range};

/// The cost of one calendar computation.
pub const CALENDAR_STEPS: usize = 4;
/// The cost of looking up a zone's rules.
const ZONE_STEPS: usize = 100;

/// The methods of all date and time classes. In Java, each class has only a subset of them.
pub const METHODS: MethodTable = &[
    ("toEpochMilli", 0, millis),
    ("getTime", 0, millis),
    ("getMillis", 0, millis),
    ("getEpochSecond", 0, |c| receiver(c)?.instant().and_then(|_| get(c, "INSTANT_SECONDS"))),
    ("toEpochSecond", 0, |c| receiver(c)?.instant().and_then(|_| get(c, "INSTANT_SECONDS"))),
    ("toEpochSecond", 1, |c| Ok(in_zone(c, Instant)?.get("INSTANT_SECONDS").into())),
    ("toEpochDay", 0, |c| get(c, "EPOCH_DAY")),
    ("get", 1, |c| get(c, c.args[0].enum_constant(ValueKind::ChronoField)?)),
    ("getLong", 1, |c| {
        Ok(receiver(c)?.get(c.args[0].enum_constant(ValueKind::ChronoField)?).into())
    }),
    ("getYear", 0, |c| get(c, "YEAR")),
    ("getMonthValue", 0, |c| get(c, "MONTH_OF_YEAR")),
    ("getMonth", 0, |c| enum_field(c, "MONTH_OF_YEAR", ValueKind::Month, time::MONTH_NAMES)),
    ("getDayOfWeek", 0, |c| enum_field(c, "DAY_OF_WEEK", ValueKind::DayOfWeek, time::DAY_NAMES)),
    ("getDayOfMonth", 0, |c| get(c, "DAY_OF_MONTH")),
    ("getDayOfYear", 0, |c| get(c, "DAY_OF_YEAR")),
    ("getHour", 0, |c| get(c, "HOUR_OF_DAY")),
    ("getMinute", 0, |c| get(c, "MINUTE_OF_HOUR")),
    ("getSecond", 0, |c| get(c, "SECOND_OF_MINUTE")),
    ("getNano", 0, |c| get(c, "NANO_OF_SECOND")),
    ("getZone", 0, |c| receiver(c).and_then(|it| new_zone(c, it.zone()))),
    ("getOffset", 0, |c| receiver(c).and_then(|it| new_zone(c, Zone::fixed(it.zoned.offset())))),
    ("isLeapYear", 0, |c| Ok(receiver(c)?.zoned.in_leap_year().into())),
    ("lengthOfMonth", 0, |c| Ok(i32::from(receiver(c)?.zoned.days_in_month()).into())),
    ("lengthOfYear", 0, |c| Ok(i32::from(receiver(c)?.zoned.days_in_year()).into())),
    ("isBefore", 1, |c| Ok(c.heap.compare(c.this, &c.args[0])?.is_lt().into())),
    ("before", 1, |c| Ok(c.heap.compare(c.this, &c.args[0])?.is_lt().into())),
    ("isAfter", 1, |c| Ok(c.heap.compare(c.this, &c.args[0])?.is_gt().into())),
    ("after", 1, |c| Ok(c.heap.compare(c.this, &c.args[0])?.is_gt().into())),
    ("isEqual", 1, |c| Ok(c.heap.compare(c.this, &c.args[0])?.is_eq().into())),
    ("until", 2, |c| amount::between(c, &c.args[1], c.this, &c.args[0])),
    ("plus", 1, |c| add_amount(c, 1)),
    ("minus", 1, |c| add_amount(c, -1)),
    ("plus", 2, |c| add_units(c, amount::unit(&c.args[1])?, 1)),
    ("minus", 2, |c| add_units(c, amount::unit(&c.args[1])?, -1)),
    ("plusNanos", 1, |c| add_units(c, ChronoUnit::NANOS, 1)),
    ("minusNanos", 1, |c| add_units(c, ChronoUnit::NANOS, -1)),
    ("plusMillis", 1, |c| add_units(c, ChronoUnit::MILLIS, 1)),
    ("minusMillis", 1, |c| add_units(c, ChronoUnit::MILLIS, -1)),
    ("plusSeconds", 1, |c| add_units(c, ChronoUnit::SECONDS, 1)),
    ("minusSeconds", 1, |c| add_units(c, ChronoUnit::SECONDS, -1)),
    ("plusMinutes", 1, |c| add_units(c, ChronoUnit::MINUTES, 1)),
    ("minusMinutes", 1, |c| add_units(c, ChronoUnit::MINUTES, -1)),
    ("plusHours", 1, |c| add_units(c, ChronoUnit::HOURS, 1)),
    ("minusHours", 1, |c| add_units(c, ChronoUnit::HOURS, -1)),
    ("plusDays", 1, |c| add_units(c, ChronoUnit::DAYS, 1)),
    ("minusDays", 1, |c| add_units(c, ChronoUnit::DAYS, -1)),
    ("plusWeeks", 1, |c| add_units(c, ChronoUnit::WEEKS, 1)),
    ("minusWeeks", 1, |c| add_units(c, ChronoUnit::WEEKS, -1)),
    ("plusMonths", 1, |c| add_units(c, ChronoUnit::MONTHS, 1)),
    ("minusMonths", 1, |c| add_units(c, ChronoUnit::MONTHS, -1)),
    ("plusYears", 1, |c| add_units(c, ChronoUnit::YEARS, 1)),
    ("minusYears", 1, |c| add_units(c, ChronoUnit::YEARS, -1)),
    ("with", 2, |c| with(c, c.args[0].enum_constant(ValueKind::ChronoField)?)),
    ("withYear", 1, |c| with(c, "YEAR")),
    ("withMonth", 1, |c| with(c, "MONTH_OF_YEAR")),
    ("withDayOfMonth", 1, |c| with(c, "DAY_OF_MONTH")),
    ("withDayOfYear", 1, |c| with(c, "DAY_OF_YEAR")),
    ("withHour", 1, |c| with(c, "HOUR_OF_DAY")),
    ("withMinute", 1, |c| with(c, "MINUTE_OF_HOUR")),
    ("withSecond", 1, |c| with(c, "SECOND_OF_MINUTE")),
    ("withNano", 1, |c| with(c, "NANO_OF_SECOND")),
    ("truncatedTo", 1, |c| {
        amount::unit(&c.args[0])?.truncate(&receiver(c)?).and_then(|it| new(c, it))
    }),
    ("toInstant", 0, |c| from(c, Instant, c.this)),
    ("toInstant", 1, |c| in_zone(c, Instant).and_then(|it| new(c, it))),
    ("toLocalDate", 0, |c| from(c, LocalDate, c.this)),
    ("toLocalDateTime", 0, |c| from(c, LocalDateTime, c.this)),
    ("toOffsetDateTime", 0, |c| from(c, OffsetDateTime, c.this)),
    ("toZonedDateTime", 0, |c| from(c, ZonedDateTime, c.this)),
    ("atZone", 1, at_zone),
    ("atZoneSameInstant", 1, at_zone),
    ("withZoneSameInstant", 1, at_zone),
    ("atOffset", 1, |c| in_zone(c, OffsetDateTime).and_then(|it| new(c, it))),
    ("withOffsetSameInstant", 1, |c| in_zone(c, OffsetDateTime).and_then(|it| new(c, it))),
    ("withZoneSameLocal", 1, |c| {
        receiver(c).and_then(|it| of_local(c, ZonedDateTime, it.zoned.datetime()))
    }),
    ("atStartOfDay", 0, |c| from(c, LocalDateTime, c.this)),
    ("atStartOfDay", 1, at_zone),
    ("atTime", 2, at_time),
    ("atTime", 3, at_time),
    ("format", 1, format),
    ("format", 2, format),
];

/// The methods of a `DayOfWeek` or a `Month`.
pub const DAY_AND_MONTH_METHODS: MethodTable = &[
    ("name", 0, |c| Ok(c.heap.display(c.this)?.into())),
    ("ordinal", 0, |c| Ok(ordinal(c)?.into())),
    ("getValue", 0, |c| Ok((ordinal(c)? + 1).into())),
];

/// The methods of a zone.
pub const ZONE_METHODS: MethodTable = &[
    ("getId", 0, |c| Ok(c.heap.display(c.this)?.into())),
    ("getTotalSeconds", 0, |c| {
        Ok(c.heap.zone(c.this)?.rules().to_fixed_offset().map_err(invalid)?.seconds().into())
    }),
];

/// The static members of `ZoneId`, `ZoneOffset` and `TimeZone`.
pub const ZONE_STATICS: MethodTable = &[
    ("UTC", CONSTANT, |c| new_zone(c, Zone::UTC)),
    ("systemDefault", 0, |c| new_zone(c, Zone::NAMED_UTC)),
    ("of", 1, |c| zone_by_id(c, Zone::from_id)),
    ("getTimeZone", 1, |c| zone_by_id(c, Zone::from_legacy_id)),
    ("ofHours", 1, |c| new_zone(c, Zone::of_seconds(c.args[0].int()?.saturating_mul(3600))?)),
    ("ofTotalSeconds", 1, |c| new_zone(c, Zone::of_seconds(c.args[0].int()?)?)),
];

/// The static methods of `System`. The time is constant throughout a run.
pub const SYSTEM_STATICS: MethodTable = &[
    ("currentTimeMillis", 0, |c| Ok(c.run.now_ms.into())),
    ("nanoTime", 0, |c| c.run.now_ms.checked_mul(1_000_000).map(Value::from).ok_or_else(overflow)),
];

/// The static members of `Date`.
pub const DATE_STATICS: MethodTable = &[
    ("new", 0, |c| now(c, ValueKind::Date)),
    ("new", 1, |c| of_millis(c, ValueKind::Date, c.args[0].int()?, &Zone::UTC)),
    ("from", 1, |c| from(c, ValueKind::Date, &c.args[0])),
    ("parse", 2, |c| {
        formatter::new_simple_date_format(c).and_then(|it| formatter::parse(c, &it, None))
    }),
];

/// The static members of `Instant`.
pub const INSTANT_STATICS: MethodTable = &[
    ("EPOCH", CONSTANT, |c| of_millis(c, Instant, 0, &Zone::UTC)),
    ("now", 0, |c| now(c, Instant)),
    ("parse", 1, |c| parse(c, Instant)),
    ("from", 1, |c| from(c, Instant, &c.args[0])),
    ("ofEpochMilli", 1, |c| of_millis(c, Instant, c.args[0].int()?, &Zone::UTC)),
    ("ofEpochSecond", 1, |c| of_seconds(c, Instant)),
    ("ofEpochSecond", 2, |c| of_seconds(c, Instant)),
];

/// The static methods of `LocalDate`.
pub const LOCAL_DATE_STATICS: MethodTable = &[
    ("now", 0, |c| now(c, LocalDate)),
    ("now", 1, |c| now(c, LocalDate)),
    ("parse", 1, |c| parse(c, LocalDate)),
    ("parse", 2, |c| parse(c, LocalDate)),
    ("of", 3, |c| of(c, LocalDate)),
    ("from", 1, |c| from(c, LocalDate, &c.args[0])),
    ("ofInstant", 2, |c| of_instant(c, LocalDate)),
    ("ofEpochDay", 1, |c| {
        of_millis(c, LocalDate, c.args[0].int()?.saturating_mul(86_400_000), &Zone::UTC)
    }),
];

/// The static methods of `LocalDateTime`.
pub const LOCAL_DATE_TIME_STATICS: MethodTable = &[
    ("now", 0, |c| now(c, LocalDateTime)),
    ("now", 1, |c| now(c, LocalDateTime)),
    ("parse", 1, |c| parse(c, LocalDateTime)),
    ("parse", 2, |c| parse(c, LocalDateTime)),
    ("of", 5, |c| of(c, LocalDateTime)),
    ("of", 6, |c| of(c, LocalDateTime)),
    ("of", 7, |c| of(c, LocalDateTime)),
    ("from", 1, |c| from(c, LocalDateTime, &c.args[0])),
    ("ofInstant", 2, |c| of_instant(c, LocalDateTime)),
    ("ofEpochSecond", 3, |c| of_seconds(c, LocalDateTime)),
];

/// The static methods of `OffsetDateTime`.
pub const OFFSET_DATE_TIME_STATICS: MethodTable = &[
    ("now", 0, |c| now(c, OffsetDateTime)),
    ("now", 1, |c| now(c, OffsetDateTime)),
    ("parse", 1, |c| parse(c, OffsetDateTime)),
    ("parse", 2, |c| parse(c, OffsetDateTime)),
    ("of", 2, |c| of(c, OffsetDateTime)),
    ("of", 8, |c| of(c, OffsetDateTime)),
    ("from", 1, |c| from(c, OffsetDateTime, &c.args[0])),
    ("ofInstant", 2, |c| of_instant(c, OffsetDateTime)),
];

/// The static methods of `ZonedDateTime`.
pub const ZONED_DATE_TIME_STATICS: MethodTable = &[
    ("now", 0, |c| now(c, ZonedDateTime)),
    ("now", 1, |c| now(c, ZonedDateTime)),
    ("parse", 1, |c| parse(c, ZonedDateTime)),
    ("parse", 2, |c| parse(c, ZonedDateTime)),
    ("of", 2, |c| of(c, ZonedDateTime)),
    ("of", 8, |c| of(c, ZonedDateTime)),
    ("from", 1, |c| from(c, ZonedDateTime, &c.args[0])),
    ("ofInstant", 2, |c| of_instant(c, ZonedDateTime)),
];

pub fn new<'a>(call: &mut BuiltinCall<'_, 'a>, temporal: Temporal) -> ValueResult<'a> {
    call.heap.budget.charge_steps(CALENDAR_STEPS)?;
    call.heap.new_object(Object::Temporal(temporal))
}

fn new_zone<'a>(call: &mut BuiltinCall<'_, 'a>, zone: Zone) -> ValueResult<'a> {
    call.heap.new_object(Object::Zone(zone))
}

fn zone_by_id<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    find: fn(&str) -> pawl_date::Result<Zone>,
) -> ValueResult<'a> {
    call.heap.budget.charge_steps(ZONE_STEPS)?;
    new_zone(call, find(call.args[0].text()?)?)
}

fn receiver(call: &mut BuiltinCall<'_, '_>) -> InterpResult<Temporal> {
    call.heap.temporal(call.this).cloned()
}

/// Returns the zone in the last argument, or UTC if there are no arguments or the last is a number.
fn zone_arg(call: &mut BuiltinCall<'_, '_>) -> InterpResult<Zone> {
    match call.args.last() {
        None | Some(Value::Number(..)) => Ok(Zone::UTC),
        Some(zone) => call.heap.zone(zone).cloned(),
    }
}

fn narrow<T: TryFrom<i64>>(value: &Value<'_>) -> InterpResult<T> {
    T::try_from(value.int()?).map_err(|_| out_of_range())
}

fn now<'a>(call: &mut BuiltinCall<'_, 'a>, kind: ValueKind) -> ValueResult<'a> {
    zone_arg(call).and_then(|zone| of_millis(call, kind, call.run.now_ms, &zone))
}

pub fn of_millis<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    kind: ValueKind,
    millis: i64,
    zone: &Zone,
) -> ValueResult<'a> {
    new(call, Temporal::of_instant(kind, Timestamp::from_millisecond(millis)?, zone)?)
}

fn of_seconds<'a>(call: &mut BuiltinCall<'_, 'a>, kind: ValueKind) -> ValueResult<'a> {
    let nanos = SignedDuration::from_nanos(call.args.get(1).map_or(Ok(0), Value::int)?);
    let instant = Timestamp::from_second(call.args[0].int()?)?.checked_add(nanos)?;
    Temporal::of_instant(kind, instant, &zone_arg(call)?).and_then(|temporal| new(call, temporal))
}

fn of_instant<'a>(call: &mut BuiltinCall<'_, 'a>, kind: ValueKind) -> ValueResult<'a> {
    let instant = call.heap.temporal(&call.args[0])?.instant()?;
    Temporal::of_instant(kind, instant, &zone_arg(call)?).and_then(|temporal| new(call, temporal))
}

fn of_local<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    kind: ValueKind,
    local: DateTime,
) -> ValueResult<'a> {
    Temporal::of_local(kind, local, &zone_arg(call)?).and_then(|temporal| new(call, temporal))
}

/// Implements the `of` factories. The arguments are either a year, month, day and optional time
/// fields, or a local date and time. A zone may follow.
fn of<'a>(call: &mut BuiltinCall<'_, 'a>, kind: ValueKind) -> ValueResult<'a> {
    let local = match call.args {
        [year, month, day, rest @ ..] => {
            date(narrow(year)?, narrow(month)?, narrow(day)?)?.to_datetime(time_of_day(rest)?)
        }
        _ => call.heap.temporal(&call.args[0])?.zoned.datetime(),
    };
    of_local(call, kind, local)
}

fn date(year: i16, month: i8, day: i8) -> InterpResult<Date> {
    // The calendar repeats every 400 years, so this also works for years beyond 9999.
    let exists = || Date::new(year % 400, month, day).is_ok();
    Date::new(year, month, day)
        .map_err(|error| if exists() { error.into() } else { invalid(error) })
}

fn time_of_day(args: &[Value<'_>]) -> InterpResult<Time> {
    let zero = Value::from(0_i64);
    let [hour, minute, second, nanos] = [0, 1, 2, 3].map(|index| args.get(index).unwrap_or(&zero));
    Time::new(narrow(hour)?, narrow(minute)?, narrow(second)?, narrow(nanos)?).map_err(invalid)
}

fn at_time<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let local = receiver(call)?.zoned.date().to_datetime(time_of_day(call.args)?);
    of_local(call, LocalDateTime, local)
}

fn parse<'a>(call: &mut BuiltinCall<'_, 'a>, kind: ValueKind) -> ValueResult<'a> {
    let iso = FormatSpec::Predefined(match kind {
        Instant => PredefinedFormat::IsoInstant,
        LocalDate => PredefinedFormat::IsoLocalDate,
        LocalDateTime => PredefinedFormat::IsoLocalDateTime,
        OffsetDateTime => PredefinedFormat::IsoOffsetDateTime,
        _ => PredefinedFormat::IsoZonedDateTime,
    });
    let formatter = call.args.get(1).cloned().map_or_else(|| formatter::new(call, iso), Ok)?;
    formatter::parse(call, &formatter, Some(kind))
}

/// Formats the receiver. Accepts a formatter, or as in Groovy, a pattern and an optional zone.
fn format<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    if call.args[0].kind() != ValueKind::String {
        return formatter::format(call, &call.args[0], call.this);
    }
    let formatter = match call.this.kind() {
        ValueKind::Date => formatter::new_simple_date_format(call)?,
        _ => formatter::of_pattern(call)?,
    };
    if let Some(zone) = call.args.get(1) {
        call.heap.formatter(&formatter)?.zone = Some(call.heap.zone(zone)?.clone());
    }
    formatter::format(call, &formatter, call.this)
}

/// Converts `temporal` to `kind`, keeping the parts that `kind` has.
fn from<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    kind: ValueKind,
    temporal: &Value<'a>,
) -> ValueResult<'a> {
    let temporal = call.heap.temporal(temporal)?;
    let is_local = matches!(kind, LocalDate | LocalDateTime);
    let instant = if is_local { temporal.zoned.timestamp() } else { temporal.instant()? };
    Temporal::of_instant(kind, instant, &temporal.zone()).and_then(|temporal| new(call, temporal))
}

/// Moves the receiver to the zone in the first argument. A local value keeps its date and time of
/// day, and any other value keeps its instant.
fn in_zone(call: &mut BuiltinCall<'_, '_>, kind: ValueKind) -> InterpResult<Temporal> {
    let temporal = receiver(call)?;
    let zone = call.heap.zone(&call.args[0])?;
    match temporal.is_local() {
        true => Temporal::of_local(kind, temporal.zoned.datetime(), zone),
        false => Temporal::of_instant(kind, temporal.zoned.timestamp(), zone),
    }
}

fn at_zone<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    in_zone(call, ZonedDateTime).and_then(|temporal| new(call, temporal))
}

fn millis<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let millis = receiver(call)?.instant()?.as_nanosecond().div_euclid(1_000_000);
    i64::try_from(millis).map(Value::from).map_err(|_| overflow())
}

fn get<'a>(call: &mut BuiltinCall<'_, 'a>, field: &str) -> ValueResult<'a> {
    let value = receiver(call)?.get(field);
    // Java's getters return an `int`, except those that count from the epoch.
    let is_long = matches!(field, "INSTANT_SECONDS" | "EPOCH_DAY");
    Ok(i32::try_from(value).ok().filter(|_| !is_long).map_or(value.into(), Value::from))
}

fn with<'a>(call: &mut BuiltinCall<'_, 'a>, field: &str) -> ValueResult<'a> {
    let value = call.args[call.args.len() - 1].int()?;
    receiver(call)?.with(field, value).and_then(|temporal| new(call, temporal))
}

fn enum_field<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    field: &str,
    kind: ValueKind,
    names: &'static str,
) -> ValueResult<'a> {
    let name = names.split(' ').nth(receiver(call)?.get(field) as usize - 1);
    Ok(Value::Enum(kind, name.expect("every day and month has a name")))
}

fn ordinal(call: &BuiltinCall<'_, '_>) -> InterpResult<usize> {
    let names =
        if call.this.kind() == ValueKind::Month { time::MONTH_NAMES } else { time::DAY_NAMES };
    let name = call.this.enum_constant(call.this.kind())?;
    Ok(names.split(' ').take_while(|known| *known != name).count())
}

fn add_units<'a>(call: &mut BuiltinCall<'_, 'a>, unit: ChronoUnit, sign: i64) -> ValueResult<'a> {
    let span = unit.span(call.args[0].int()?.saturating_mul(sign))?;
    receiver(call)?.plus(span).and_then(|temporal| new(call, temporal))
}

fn add_amount<'a>(call: &mut BuiltinCall<'_, 'a>, sign: i64) -> ValueResult<'a> {
    let span = match call.args[0].kind() {
        ValueKind::Period => *call.heap.period(&call.args[0])?,
        _ => (*call.heap.duration(&call.args[0])?).try_into()?,
    };
    receiver(call)?.plus(span.checked_mul(sign)?).and_then(|temporal| new(call, temporal))
}
