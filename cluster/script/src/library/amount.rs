//! Amounts of time: `Duration`, `Period` and `ChronoUnit`.

use std::sync::LazyLock;

use jiff::{SignedDuration, Span};
use regex_automata::nfa::thompson::pikevm::PikeVM;

use super::temporal::CALENDAR_STEPS;
use super::{BuiltinCall, CONSTANT, MethodTable, ValueResult};
use crate::data::{Object, Value, ValueKind};
use crate::error::{DATE_TIME_PARSE, Fault, InterpResult};
use crate::time::{ChronoUnit, invalid, out_of_range};

/// The text that Java's `Duration.parse` and `Period.parse` accept.
static DURATION_SYNTAX: LazyLock<PikeVM> =
    LazyLock::new(|| syntax("(#D)?(T(#H)?(#M)?(#([.,][0-9]{0,9})?S)?)?"));
static PERIOD_SYNTAX: LazyLock<PikeVM> = LazyLock::new(|| syntax("(#Y)?(#M)?(#W)?(#D)?"));

/// The methods of a duration.
pub const DURATION_METHODS: MethodTable = &[
    ("toNanos", 0, |c| count(c, ChronoUnit::NANOS)),
    ("toMillis", 0, |c| count(c, ChronoUnit::MILLIS)),
    ("toSeconds", 0, |c| count(c, ChronoUnit::SECONDS)),
    ("toMinutes", 0, |c| count(c, ChronoUnit::MINUTES)),
    ("toHours", 0, |c| count(c, ChronoUnit::HOURS)),
    ("toDays", 0, |c| count(c, ChronoUnit::DAYS)),
    ("getSeconds", 0, |c| {
        receiver(c).map(|it| (it.as_secs() - i64::from(it.subsec_nanos() < 0)).into())
    }),
    ("getNano", 0, |c| receiver(c).map(|it| it.subsec_nanos().rem_euclid(1_000_000_000).into())),
    ("isZero", 0, |c| Ok(receiver(c)?.is_zero().into())),
    ("isNegative", 0, |c| Ok(receiver(c)?.is_negative().into())),
    ("negated", 0, |c| receiver(c).and_then(|it| checked_duration(c, it.checked_neg()))),
    ("abs", 0, |c| {
        receiver(c).and_then(|it| checked_duration(c, it.checked_mul(it.signum().into())))
    }),
    ("multipliedBy", 1, |c| scaled(c, SignedDuration::checked_mul)),
    ("dividedBy", 1, |c| scaled(c, SignedDuration::checked_div)),
    ("plus", 1, |c| c.heap.duration(&c.args[0]).copied().and_then(|amount| add(c, amount, 1))),
    ("minus", 1, |c| c.heap.duration(&c.args[0]).copied().and_then(|amount| add(c, amount, -1))),
    ("plus", 2, |c| add_units(c, unit(&c.args[1])?, 1)),
    ("minus", 2, |c| add_units(c, unit(&c.args[1])?, -1)),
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
];

/// The static members of `Duration`.
pub const DURATION_STATICS: MethodTable = &[
    ("ZERO", CONSTANT, |c| new_duration(c, SignedDuration::ZERO)),
    ("of", 2, |c| of(c, unit(&c.args[1])?)),
    ("ofNanos", 1, |c| of(c, ChronoUnit::NANOS)),
    ("ofMillis", 1, |c| of(c, ChronoUnit::MILLIS)),
    ("ofSeconds", 1, |c| of(c, ChronoUnit::SECONDS)),
    ("ofMinutes", 1, |c| of(c, ChronoUnit::MINUTES)),
    ("ofHours", 1, |c| of(c, ChronoUnit::HOURS)),
    ("ofDays", 1, |c| of(c, ChronoUnit::DAYS)),
    ("parse", 1, |c| {
        let span = parse(c, &DURATION_SYNTAX)?;
        let duration = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
        new_duration(c, duration.map_err(invalid)?)
    }),
    ("between", 2, |c| {
        let start = c.heap.temporal(&c.args[0])?.zoned.timestamp();
        let end = c.heap.temporal(&c.args[1])?.zoned.timestamp();
        new_duration(c, start.duration_until(end))
    }),
];

/// The methods of a period.
pub const PERIOD_METHODS: MethodTable = &[
    ("getYears", 0, |c| Ok(i32::from(c.heap.period(c.this)?.get_years()).into())),
    ("getMonths", 0, |c| Ok(c.heap.period(c.this)?.get_months().into())),
    ("getDays", 0, |c| Ok(c.heap.period(c.this)?.get_days().into())),
    ("isZero", 0, |c| Ok(c.heap.period(c.this)?.is_zero().into())),
    ("isNegative", 0, |c| Ok(c.heap.period(c.this)?.is_negative().into())),
];

/// The static methods of `Period`.
pub const PERIOD_STATICS: MethodTable = &[
    ("ofDays", 1, |c| new_period(c, ChronoUnit::DAYS.span(c.args[0].int()?)?)),
    ("ofWeeks", 1, |c| new_period(c, ChronoUnit::DAYS.span(c.args[0].int()?.saturating_mul(7))?)),
    ("ofMonths", 1, |c| new_period(c, ChronoUnit::MONTHS.span(c.args[0].int()?)?)),
    ("ofYears", 1, |c| new_period(c, ChronoUnit::YEARS.span(c.args[0].int()?)?)),
    ("of", 3, |c| {
        let parts = [c.args[0].int()?, c.args[1].int()?, c.args[2].int()?];
        if parts.iter().any(|it| *it < 0) && parts.iter().any(|it| *it > 0) {
            return Err(Fault::unsupported("the parts of a period must have the same sign"));
        }
        new_period(c, Span::new().try_years(parts[0])?.try_months(parts[1])?.try_days(parts[2])?)
    }),
    ("parse", 1, |c| new_period(c, parse(c, &PERIOD_SYNTAX)?)),
    ("between", 2, |c| {
        let start = c.heap.temporal(&c.args[0])?.zoned.date();
        let end = c.heap.temporal(&c.args[1])?.zoned.date();
        new_period(c, start.until((jiff::Unit::Year, end))?)
    }),
];

/// The methods of a `ChronoUnit`.
pub const UNIT_METHODS: MethodTable = &[
    ("between", 2, |c| between(c, c.this, &c.args[0], &c.args[1])),
    ("getDuration", 0, |c| new_duration(c, unit(c.this)?.estimated_duration()?)),
];

pub fn unit(value: &Value<'_>) -> InterpResult<ChronoUnit> {
    value.enum_constant(ValueKind::ChronoUnit).map(ChronoUnit::by_name)
}

pub fn between<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    chrono_unit: &Value<'a>,
    start: &Value<'a>,
    end: &Value<'a>,
) -> ValueResult<'a> {
    call.heap.budget.charge_steps(CALENDAR_STEPS)?;
    let start = call.heap.temporal(start)?.clone();
    Ok(unit(chrono_unit)?.between(&start, call.heap.temporal(end)?)?.into())
}

fn new_duration<'a>(call: &mut BuiltinCall<'_, 'a>, duration: SignedDuration) -> ValueResult<'a> {
    call.heap.budget.charge_steps(CALENDAR_STEPS)?;
    call.heap.new_object(Object::Duration(duration))
}

fn checked_duration<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    duration: Option<SignedDuration>,
) -> ValueResult<'a> {
    // Exclude the minimum duration, which cannot be negated.
    new_duration(call, duration.filter(|it| it.as_secs() > i64::MIN).ok_or_else(out_of_range)?)
}

fn new_period<'a>(call: &mut BuiltinCall<'_, 'a>, span: Span) -> ValueResult<'a> {
    call.heap.budget.charge_steps(CALENDAR_STEPS)?;
    call.heap.new_object(Object::Period(span))
}

/// Compiles the syntax of an ISO 8601 amount. In `parts`, `#` stands for a signed integer.
fn syntax(parts: &str) -> PikeVM {
    let parts = parts.replace('#', "[-+]?[0-9]+");
    PikeVM::new(&format!("(?i-u)^[-+]?P{parts}$")).expect("the pattern is valid")
}

fn parse(call: &BuiltinCall<'_, '_>, java_syntax: &LazyLock<PikeVM>) -> InterpResult<Span> {
    let text = call.args[0].text()?;
    jiff::fmt::temporal::SpanParser::new().parse_span(&**text).map_err(|error| {
        let fault = Fault::new(
            DATE_TIME_PARSE,
            format!("cannot read [{}] as an amount of time: {error}", &**text),
        );
        // Unlike `jiff`, Java accepts large parts and a sign on each part. Both require a part.
        let has_part = !text.ends_with(['P', 'p', 'T', 't']);
        let is_valid = has_part && java_syntax.is_match(&mut java_syntax.create_cache(), &**text);
        if is_valid { fault.uncatchable() } else { fault }
    })
}

fn receiver(call: &mut BuiltinCall<'_, '_>) -> InterpResult<SignedDuration> {
    call.heap.duration(call.this).copied()
}

fn of<'a>(call: &mut BuiltinCall<'_, 'a>, unit: ChronoUnit) -> ValueResult<'a> {
    new_duration(call, unit.duration(call.args[0].int()?)?)
}

fn count<'a>(call: &mut BuiltinCall<'_, 'a>, unit: ChronoUnit) -> ValueResult<'a> {
    Ok(unit.count(receiver(call)?)?.into())
}

fn scaled<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    op: fn(SignedDuration, i32) -> Option<SignedDuration>,
) -> ValueResult<'a> {
    let duration = receiver(call)?;
    let factor = i32::try_from(call.args[0].int()?).ok();
    checked_duration(call, factor.and_then(|factor| op(duration, factor)))
}

fn add<'a>(call: &mut BuiltinCall<'_, 'a>, amount: SignedDuration, sign: i32) -> ValueResult<'a> {
    let duration = receiver(call)?;
    checked_duration(call, amount.checked_mul(sign).and_then(|amount| duration.checked_add(amount)))
}

fn add_units<'a>(call: &mut BuiltinCall<'_, 'a>, unit: ChronoUnit, sign: i32) -> ValueResult<'a> {
    add(call, unit.duration(call.args[0].int()?)?, sign)
}
