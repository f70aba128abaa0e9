//! Amounts of time: `Duration`, `Period` and `ChronoUnit`.

use jiff::{SignedDuration, Span};

use super::moment::CALENDAR_STEPS;
use super::{Answer, CONSTANT, Call, Table};
use crate::data::{Kind, Object, Value};
use crate::error::{DATE_TIME_PARSE, Fault, Outcome};
use crate::time::{Unit, out_of_range};

/// The methods of a duration.
pub const DURATION: Table = &[
    ("toNanos", 0, |c| count(c, Unit::NANOS)),
    ("toMillis", 0, |c| count(c, Unit::MILLIS)),
    ("toSeconds", 0, |c| count(c, Unit::SECONDS)),
    ("toMinutes", 0, |c| count(c, Unit::MINUTES)),
    ("toHours", 0, |c| count(c, Unit::HOURS)),
    ("toDays", 0, |c| count(c, Unit::DAYS)),
    ("getSeconds", 0, |c| {
        this(c).map(|it| (it.as_secs() - i64::from(it.subsec_nanos() < 0)).into())
    }),
    ("getNano", 0, |c| this(c).map(|it| it.subsec_nanos().rem_euclid(1_000_000_000).into())),
    ("isZero", 0, |c| Ok(this(c)?.is_zero().into())),
    ("isNegative", 0, |c| Ok(this(c)?.is_negative().into())),
    ("negated", 0, |c| this(c).and_then(|it| checked(c, it.checked_neg()))),
    ("abs", 0, |c| this(c).and_then(|it| checked(c, it.checked_mul(it.signum().into())))),
    ("multipliedBy", 1, |c| scaled(c, SignedDuration::checked_mul)),
    ("dividedBy", 1, |c| scaled(c, SignedDuration::checked_div)),
    ("plus", 1, |c| c.heap.duration(&c.args[0]).copied().and_then(|more| add(c, more, 1))),
    ("minus", 1, |c| c.heap.duration(&c.args[0]).copied().and_then(|more| add(c, more, -1))),
    ("plus", 2, |c| shift(c, unit(&c.args[1])?, 1)),
    ("minus", 2, |c| shift(c, unit(&c.args[1])?, -1)),
    ("plusNanos", 1, |c| shift(c, Unit::NANOS, 1)),
    ("minusNanos", 1, |c| shift(c, Unit::NANOS, -1)),
    ("plusMillis", 1, |c| shift(c, Unit::MILLIS, 1)),
    ("minusMillis", 1, |c| shift(c, Unit::MILLIS, -1)),
    ("plusSeconds", 1, |c| shift(c, Unit::SECONDS, 1)),
    ("minusSeconds", 1, |c| shift(c, Unit::SECONDS, -1)),
    ("plusMinutes", 1, |c| shift(c, Unit::MINUTES, 1)),
    ("minusMinutes", 1, |c| shift(c, Unit::MINUTES, -1)),
    ("plusHours", 1, |c| shift(c, Unit::HOURS, 1)),
    ("minusHours", 1, |c| shift(c, Unit::HOURS, -1)),
    ("plusDays", 1, |c| shift(c, Unit::DAYS, 1)),
    ("minusDays", 1, |c| shift(c, Unit::DAYS, -1)),
];

/// The static side of `Duration`.
pub const DURATIONS: Table = &[
    ("ZERO", CONSTANT, |c| new(c, SignedDuration::ZERO)),
    ("of", 2, |c| of(c, unit(&c.args[1])?)),
    ("ofNanos", 1, |c| of(c, Unit::NANOS)),
    ("ofMillis", 1, |c| of(c, Unit::MILLIS)),
    ("ofSeconds", 1, |c| of(c, Unit::SECONDS)),
    ("ofMinutes", 1, |c| of(c, Unit::MINUTES)),
    ("ofHours", 1, |c| of(c, Unit::HOURS)),
    ("ofDays", 1, |c| of(c, Unit::DAYS)),
    ("parse", 1, |c| new(c, parse(c)?.to_duration(jiff::SpanRelativeTo::days_are_24_hours())?)),
    ("between", 2, |c| {
        let start = c.heap.moment(&c.args[0])?.at.timestamp();
        let end = c.heap.moment(&c.args[1])?.at.timestamp();
        new(c, start.duration_until(end))
    }),
];

/// The methods of a period.
pub const PERIOD: Table = &[
    ("getYears", 0, |c| Ok(i32::from(c.heap.period(c.this)?.get_years()).into())),
    ("getMonths", 0, |c| Ok(c.heap.period(c.this)?.get_months().into())),
    ("getDays", 0, |c| Ok(c.heap.period(c.this)?.get_days().into())),
    ("isZero", 0, |c| Ok(c.heap.period(c.this)?.is_zero().into())),
    ("isNegative", 0, |c| Ok(c.heap.period(c.this)?.is_negative().into())),
];

/// The static methods of `Period`.
pub const PERIODS: Table = &[
    ("ofDays", 1, |c| period(c, Unit::DAYS.span(c.args[0].int()?)?)),
    ("ofWeeks", 1, |c| period(c, Unit::DAYS.span(c.args[0].int()?.saturating_mul(7))?)),
    ("ofMonths", 1, |c| period(c, Unit::MONTHS.span(c.args[0].int()?)?)),
    ("ofYears", 1, |c| period(c, Unit::YEARS.span(c.args[0].int()?)?)),
    ("of", 3, |c| {
        let parts = [c.args[0].int()?, c.args[1].int()?, c.args[2].int()?];
        if parts.iter().any(|it| *it < 0) && parts.iter().any(|it| *it > 0) {
            return Err(Fault::illegal("the parts of a period must have one sign"));
        }
        period(c, Span::new().try_years(parts[0])?.try_months(parts[1])?.try_days(parts[2])?)
    }),
    ("parse", 1, |c| period(c, parse(c)?)),
    ("between", 2, |c| {
        let start = c.heap.moment(&c.args[0])?.at.date();
        let end = c.heap.moment(&c.args[1])?.at.date();
        period(c, start.until((jiff::Unit::Year, end))?)
    }),
];

/// The methods of a `ChronoUnit`.
pub const UNIT: Table = &[
    ("between", 2, |c| between(c, c.this, &c.args[0], &c.args[1])),
    ("getDuration", 0, |c| new(c, unit(c.this)?.duration(1)?)),
];

pub fn unit(value: &Value<'_>) -> Outcome<Unit> {
    value.constant(Kind::ChronoUnit).map(Unit::named)
}

pub fn between<'a>(
    call: &mut Call<'_, 'a>,
    by: &Value<'a>,
    start: &Value<'a>,
    end: &Value<'a>,
) -> Answer<'a> {
    call.heap.budget.spend(CALENDAR_STEPS)?;
    let start = call.heap.moment(start)?.clone();
    Ok(unit(by)?.between(&start, call.heap.moment(end)?)?.into())
}

fn new<'a>(call: &mut Call<'_, 'a>, duration: SignedDuration) -> Answer<'a> {
    call.heap.budget.spend(CALENDAR_STEPS)?;
    call.heap.new_object(Object::Duration(duration))
}

fn checked<'a>(call: &mut Call<'_, 'a>, duration: Option<SignedDuration>) -> Answer<'a> {
    // The least duration has no opposite, so it is kept out.
    new(call, duration.filter(|it| it.as_secs() > i64::MIN).ok_or_else(out_of_range)?)
}

fn period<'a>(call: &mut Call<'_, 'a>, span: Span) -> Answer<'a> {
    call.heap.budget.spend(CALENDAR_STEPS)?;
    call.heap.new_object(Object::Period(span))
}

fn parse(call: &Call<'_, '_>) -> Outcome<Span> {
    let text = call.args[0].text()?;
    jiff::fmt::temporal::SpanParser::new().parse_span(&**text).map_err(|error| {
        Fault::new(
            DATE_TIME_PARSE,
            format!("cannot read [{}] as an amount of time: {error}", &**text),
        )
    })
}

fn this(call: &mut Call<'_, '_>) -> Outcome<SignedDuration> {
    call.heap.duration(call.this).copied()
}

fn of<'a>(call: &mut Call<'_, 'a>, unit: Unit) -> Answer<'a> {
    new(call, unit.duration(call.args[0].int()?)?)
}

fn count<'a>(call: &mut Call<'_, 'a>, unit: Unit) -> Answer<'a> {
    Ok(unit.count(this(call)?)?.into())
}

fn scaled<'a>(
    call: &mut Call<'_, 'a>,
    op: fn(SignedDuration, i32) -> Option<SignedDuration>,
) -> Answer<'a> {
    let (duration, by) = (this(call)?, i32::try_from(call.args[0].int()?).ok());
    checked(call, by.and_then(|by| op(duration, by)))
}

fn add<'a>(call: &mut Call<'_, 'a>, more: SignedDuration, sign: i32) -> Answer<'a> {
    let duration = this(call)?;
    checked(call, more.checked_mul(sign).and_then(|more| duration.checked_add(more)))
}

fn shift<'a>(call: &mut Call<'_, 'a>, unit: Unit, sign: i32) -> Answer<'a> {
    add(call, unit.duration(call.args[0].int()?)?, sign)
}
