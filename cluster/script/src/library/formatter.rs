//! `DateTimeFormatter` and `SimpleDateFormat`.

use pawl_date::{Locale, Standard};

use super::moment::{self, CALENDAR_STEPS};
use super::{Answer, CONSTANT, Call, Table, void};
use crate::data::{Kind, Object, Value};
use crate::error::{Fault, Outcome};
use crate::time::{Formatter, Style, Zone};

/// The methods of a formatter. Names of days and months are English.
pub const METHODS: Table = &[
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

/// The static side of `DateTimeFormatter`.
pub const CONSTRUCTORS: Table = &[
    ("ofPattern", 1, of_pattern),
    ("ofPattern", 2, |c| of_pattern(c).and_then(|it| in_locale(c, it))),
    ("BASIC_ISO_DATE", CONSTANT, |c| new(c, Style::Standard(Standard::BasicIsoDate))),
    ("ISO_DATE", CONSTANT, |c| new(c, Style::Standard(Standard::IsoDate))),
    ("ISO_DATE_TIME", CONSTANT, |c| new(c, Style::Standard(Standard::IsoDateTime))),
    ("ISO_INSTANT", CONSTANT, |c| new(c, Style::Standard(Standard::IsoInstant))),
    ("ISO_LOCAL_DATE", CONSTANT, |c| new(c, Style::Standard(Standard::IsoLocalDate))),
    ("ISO_LOCAL_DATE_TIME", CONSTANT, |c| new(c, Style::Standard(Standard::IsoLocalDateTime))),
    ("ISO_LOCAL_TIME", CONSTANT, |c| new(c, Style::Standard(Standard::IsoLocalTime))),
    ("ISO_OFFSET_DATE", CONSTANT, |c| new(c, Style::Standard(Standard::IsoOffsetDate))),
    ("ISO_OFFSET_DATE_TIME", CONSTANT, |c| new(c, Style::Standard(Standard::IsoOffsetDateTime))),
    ("ISO_ORDINAL_DATE", CONSTANT, |c| new(c, Style::Standard(Standard::IsoOrdinalDate))),
    ("ISO_WEEK_DATE", CONSTANT, |c| new(c, Style::Standard(Standard::IsoWeekDate))),
    ("ISO_ZONED_DATE_TIME", CONSTANT, |c| new(c, Style::Standard(Standard::IsoZonedDateTime))),
    ("RFC_1123_DATE_TIME", CONSTANT, |c| new(c, Style::Standard(Standard::Rfc1123DateTime))),
];

/// `new SimpleDateFormat(...)`.
pub const SIMPLE: Table =
    &[("new", 1, simple), ("new", 2, |c| simple(c).and_then(|it| in_locale(c, it)))];

pub fn new<'a>(call: &mut Call<'_, 'a>, style: Style<'a>) -> Answer<'a> {
    call.heap.budget.spend(call.args.first().map_or(0, Value::text_bytes))?;
    call.heap.new_object(Object::Formatter(Formatter::new(style)?))
}

pub fn of_pattern<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    new(call, Style::Pattern(call.args[0].text()?.clone()))
}

pub fn simple<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    new(call, Style::Simple(call.args[0].text()?.clone()))
}

/// Gives a new formatter the locale in the second argument.
fn in_locale<'a>(call: &mut Call<'_, 'a>, formatter: Value<'a>) -> Answer<'a> {
    call.heap.formatter(&formatter)?.locale = locale(&call.args[1])?;
    Ok(formatter)
}

fn locale(value: &Value<'_>) -> Outcome<Locale> {
    match value.constant(Kind::Locale)? {
        "ROOT" => Ok(Locale::Root),
        "ENGLISH" | "US" => Ok(Locale::English),
        name => Err(Fault::unsupported(format!("dates in the locale [{name}] are not supported"))),
    }
}

fn paid<'a>(call: &mut Call<'_, 'a>, formatter: &Value<'a>) -> Outcome<Formatter<'a>> {
    let formatter = call.heap.formatter(formatter)?.clone();
    call.heap.budget.spend(CALENDAR_STEPS + formatter.pattern_bytes()).map(|()| formatter)
}

/// A number is a time in milliseconds.
pub fn format<'a>(
    call: &mut Call<'_, 'a>,
    formatter: &Value<'a>,
    moment: &Value<'a>,
) -> Answer<'a> {
    let moment = match moment {
        Value::Number(..) => &moment::of_millis(call, Kind::Instant, moment.int()?, &Zone::UTC)?,
        _ => moment,
    };
    let text = paid(call, formatter)?.format(call.heap.moment(moment)?)?;
    call.text(&text)
}

/// Reads the last argument that is a string.
pub fn parse<'a>(
    call: &mut Call<'_, 'a>,
    formatter: &Value<'a>,
    wanted: Option<Kind>,
) -> Answer<'a> {
    let text =
        call.args.iter().rfind(|it| it.kind() == Kind::String).unwrap_or(&call.args[0]).text()?;
    call.heap.budget.spend(text.len())?;
    let mut used = paid(call, formatter)?;
    let moment = used.parse(text, wanted, call.run.now_ms)?;
    call.heap.formatter(formatter)?.zone = used.zone;
    moment::new(call, moment)
}
