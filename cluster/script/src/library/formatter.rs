//! `DateTimeFormatter` and `SimpleDateFormat`.

use pawl_date::{Locale, PredefinedFormat};

use super::temporal::{self, CALENDAR_STEPS};
use super::{BuiltinCall, CONSTANT, MethodTable, ValueResult, void};
use crate::data::{Object, Value, ValueKind};
use crate::error::{Fault, InterpResult};
use crate::time::{FormatSpec, Formatter, Zone};

/// The methods of a formatter. Names of days and months are English.
pub const METHODS: MethodTable = &[
    ("format", 1, |c| format(c, c.this, &c.args[0])),
    ("parse", 1, |c| parse(c, c.this, None)),
    ("withZone", 1, |c| {
        let zone = Some(c.heap.zone(&c.args[0])?.clone());
        let formatter = Formatter { zone, ..c.heap.formatter(c.this)?.clone() };
        c.heap.new_object(Object::Formatter(formatter))
    }),
    ("setTimeZone", 1, |c| {
        let zone = Some(c.heap.zone(&c.args[0])?.clone());
        c.heap.formatter(c.this).map(|formatter| formatter.zone = zone).map(void)
    }),
    ("withLocale", 1, |c| {
        let formatter =
            Formatter { locale: locale(&c.args[0])?, ..c.heap.formatter(c.this)?.clone() };
        c.heap.new_object(Object::Formatter(formatter))
    }),
    ("setLenient", 1, |c| {
        let Value::Bool(is_lenient) = c.args[0] else {
            return Err(c.args[0].mismatch("boolean"));
        };
        c.heap.formatter(c.this).map(|formatter| formatter.is_lenient = is_lenient).map(void)
    }),
];

/// The static members of `DateTimeFormatter`.
pub const STATICS: MethodTable = &[
    ("ofPattern", 1, of_pattern),
    ("ofPattern", 2, |c| of_pattern(c).and_then(|it| with_locale(c, it))),
    ("BASIC_ISO_DATE", CONSTANT, |c| {
        new(c, FormatSpec::Predefined(PredefinedFormat::BasicIsoDate))
    }),
    ("ISO_DATE", CONSTANT, |c| new(c, FormatSpec::Predefined(PredefinedFormat::IsoDate))),
    ("ISO_DATE_TIME", CONSTANT, |c| new(c, FormatSpec::Predefined(PredefinedFormat::IsoDateTime))),
    ("ISO_INSTANT", CONSTANT, |c| new(c, FormatSpec::Predefined(PredefinedFormat::IsoInstant))),
    ("ISO_LOCAL_DATE", CONSTANT, |c| {
        new(c, FormatSpec::Predefined(PredefinedFormat::IsoLocalDate))
    }),
    ("ISO_LOCAL_DATE_TIME", CONSTANT, |c| {
        new(c, FormatSpec::Predefined(PredefinedFormat::IsoLocalDateTime))
    }),
    ("ISO_LOCAL_TIME", CONSTANT, |c| {
        new(c, FormatSpec::Predefined(PredefinedFormat::IsoLocalTime))
    }),
    ("ISO_OFFSET_DATE", CONSTANT, |c| {
        new(c, FormatSpec::Predefined(PredefinedFormat::IsoOffsetDate))
    }),
    ("ISO_OFFSET_DATE_TIME", CONSTANT, |c| {
        new(c, FormatSpec::Predefined(PredefinedFormat::IsoOffsetDateTime))
    }),
    ("ISO_ORDINAL_DATE", CONSTANT, |c| {
        new(c, FormatSpec::Predefined(PredefinedFormat::IsoOrdinalDate))
    }),
    ("ISO_WEEK_DATE", CONSTANT, |c| new(c, FormatSpec::Predefined(PredefinedFormat::IsoWeekDate))),
    ("ISO_ZONED_DATE_TIME", CONSTANT, |c| {
        new(c, FormatSpec::Predefined(PredefinedFormat::IsoZonedDateTime))
    }),
    ("RFC_1123_DATE_TIME", CONSTANT, |c| {
        new(c, FormatSpec::Predefined(PredefinedFormat::Rfc1123DateTime))
    }),
];

/// `new SimpleDateFormat(...)`.
pub const SIMPLE_DATE_FORMAT_STATICS: MethodTable = &[
    ("new", 1, new_simple_date_format),
    ("new", 2, |c| new_simple_date_format(c).and_then(|it| with_locale(c, it))),
];

pub fn new<'a>(call: &mut BuiltinCall<'_, 'a>, spec: FormatSpec<'a>) -> ValueResult<'a> {
    call.heap.budget.charge_steps(call.args.first().map_or(0, Value::text_bytes))?;
    call.heap.new_object(Object::Formatter(Formatter::new(spec)?))
}

pub fn of_pattern<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    new(call, FormatSpec::Pattern(call.args[0].text()?.clone()))
}

pub fn new_simple_date_format<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    new(call, FormatSpec::Simple(call.args[0].text()?.clone()))
}

/// Sets the locale of a newly created formatter from the call's second argument.
fn with_locale<'a>(call: &mut BuiltinCall<'_, 'a>, formatter: Value<'a>) -> ValueResult<'a> {
    call.heap.formatter(&formatter)?.locale = locale(&call.args[1])?;
    Ok(formatter)
}

fn locale(value: &Value<'_>) -> InterpResult<Locale> {
    match value.enum_constant(ValueKind::Locale)? {
        "ROOT" => Ok(Locale::Root),
        "ENGLISH" | "US" => Ok(Locale::English),
        name => Err(Fault::unsupported(format!("dates in the locale [{name}] are not supported"))),
    }
}

/// Returns a copy of the formatter, and charges for one use of it.
fn charged_formatter<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    formatter: &Value<'a>,
) -> InterpResult<Formatter<'a>> {
    let formatter = call.heap.formatter(formatter)?.clone();
    call.heap.budget.charge_steps(CALENDAR_STEPS + formatter.pattern_bytes()).map(|()| formatter)
}

/// Formats a date or time. A number is interpreted as milliseconds since the epoch.
pub fn format<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    formatter: &Value<'a>,
    temporal: &Value<'a>,
) -> ValueResult<'a> {
    let temporal = match temporal {
        Value::Number(..) => {
            &temporal::of_millis(call, ValueKind::Instant, temporal.int()?, &Zone::UTC)?
        }
        _ => temporal,
    };
    let text = charged_formatter(call, formatter)?.format(call.heap.temporal(temporal)?)?;
    call.text(&text)
}

/// Parses the last string argument with `formatter`.
pub fn parse<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    formatter: &Value<'a>,
    target_kind: Option<ValueKind>,
) -> ValueResult<'a> {
    let text = call
        .args
        .iter()
        .rfind(|it| it.kind() == ValueKind::String)
        .unwrap_or(&call.args[0])
        .text()?;
    call.heap.budget.charge_steps(text.len())?;
    let mut used = charged_formatter(call, formatter)?;
    let temporal = used.parse(text, target_kind, call.run.now_ms)?;
    // As in Java, parsing a zone name changes the zone of a `SimpleDateFormat`.
    call.heap.formatter(formatter)?.zone = used.zone;
    temporal::new(call, temporal)
}
