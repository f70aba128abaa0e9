//! `DateTimeFormatter` and `SimpleDateFormat`.

use super::moment::{self, CALENDAR_STEPS};
use super::{Answer, CONSTANT, Call, Table, void};
use crate::data::{Kind, Object, Value};
use crate::error::Outcome;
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
    ("withLocale", 1, |c| Ok(c.this.clone())),
];

/// The static side of `DateTimeFormatter`.
pub const CONSTRUCTORS: Table = &[
    ("ofPattern", 1, of_pattern),
    ("ofPattern", 2, of_pattern),
    ("ISO_INSTANT", CONSTANT, |c| new(c, Style::Iso(Kind::Instant))),
    ("ISO_DATE", CONSTANT, |c| new(c, Style::Iso(Kind::LocalDate))),
    ("ISO_LOCAL_DATE", CONSTANT, |c| new(c, Style::Iso(Kind::LocalDate))),
    ("ISO_LOCAL_DATE_TIME", CONSTANT, |c| new(c, Style::Iso(Kind::LocalDateTime))),
    ("ISO_OFFSET_DATE_TIME", CONSTANT, |c| new(c, Style::Iso(Kind::OffsetDateTime))),
    ("ISO_DATE_TIME", CONSTANT, |c| new(c, Style::Iso(Kind::ZonedDateTime))),
    ("ISO_ZONED_DATE_TIME", CONSTANT, |c| new(c, Style::Iso(Kind::ZonedDateTime))),
    ("BASIC_ISO_DATE", CONSTANT, |c| new(c, Style::Pattern("yyyyMMdd".into()))),
];

/// `new SimpleDateFormat(...)`.
pub const SIMPLE: Table = &[("new", 1, simple), ("new", 2, simple)];

pub fn new<'a>(call: &mut Call<'_, 'a>, style: Style<'a>) -> Answer<'a> {
    call.heap.budget.spend(call.args.first().map_or(0, Value::text_bytes))?;
    call.heap.new_object(Object::Formatter(Formatter::new(style)?))
}

fn of_pattern<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    new(call, Style::Pattern(call.args[0].text()?.clone()))
}

pub fn simple<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    new(call, Style::Simple(call.args[0].text()?.clone()))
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
    let moment = paid(call, formatter)?.parse(text, wanted)?;
    moment::new(call, moment)
}
