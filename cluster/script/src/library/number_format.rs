//! The methods of `DecimalFormat` and `NumberFormat`.

use super::{Answer, Call, Table, VARIADIC, decimal};
use crate::data::{Kind, NumberFormat, Object, Value};
use crate::error::{Fault, Outcome};
use crate::limits::MAX_DECIMAL_DIGITS;

/// What it costs to find the exact digits of a `double` and to round them.
const FORMAT_STEPS: usize = 50;

/// The methods of a format.
pub const METHODS: Table = &[
    ("format", 1, |c| {
        let format = c.heap.number_format(c.this)?;
        let (size, text) = (format.size(), format.format(&c.args[0]));
        // A `double` has about as many exact digits as its exponent is far from zero.
        let exponent = Some(c.args[0].float()?.abs().log2().abs()).filter(|it| it.is_finite());
        c.heap.budget.spend(FORMAT_STEPS + size + exponent.unwrap_or(0.0) as usize)?;
        c.text(&text?)
    }),
    ("setRoundingMode", 1, |c| {
        set(c, decimal::rounding_mode(&c.args[0])?, |it, mode| it.rounding = mode)
    }),
    ("setGroupingUsed", 1, |c| set(c, c.args[0].bool()?, |it, used| it.grouping_used = used)),
    ("setGroupingSize", 1, |c| set(c, digits(c)?, |it, size| it.grouping_size = size)),
    ("setMinimumIntegerDigits", 1, |c| set(c, digits(c)?, |it, min| it.min_integer_digits = min)),
    ("setMinimumFractionDigits", 1, |c| {
        set(c, digits(c)?, |it, min| {
            it.min_fraction_digits = min;
            it.max_fraction_digits = it.max_fraction_digits.max(min);
        })
    }),
    ("setMaximumFractionDigits", 1, |c| {
        set(c, digits(c)?, |it, max| {
            it.max_fraction_digits = max;
            it.min_fraction_digits = it.min_fraction_digits.min(max);
        })
    }),
];

/// The static side of both classes. The factories may be given an English locale.
pub const CONSTRUCTORS: Table = &[
    ("new", 0, |c| new(c, "#,##0.###")),
    ("new", 1, |c| new(c, c.args[0].text()?)),
    ("getInstance", VARIADIC, |c| localized(c, "#,##0.###")),
    ("getNumberInstance", VARIADIC, |c| localized(c, "#,##0.###")),
    ("getIntegerInstance", VARIADIC, |c| localized(c, "#,##0")),
    ("getPercentInstance", VARIADIC, |c| localized(c, "#,##0%")),
];

fn new<'a>(call: &mut Call<'_, 'a>, pattern: &str) -> Answer<'a> {
    call.heap.budget.allocate(size_of::<NumberFormat>() + 2 * pattern.len())?;
    call.heap.budget.spend(pattern.len())?;
    call.heap.new_object(Object::NumberFormat(Box::new(NumberFormat::parse(pattern)?)))
}

fn localized<'a>(call: &mut Call<'_, 'a>, pattern: &str) -> Answer<'a> {
    for locale in call.args {
        if !matches!(locale.constant(Kind::Locale)?, "ROOT" | "ENGLISH" | "US") {
            return Err(Fault::unsupported("numbers can only be formatted in English"));
        }
    }
    new(call, pattern)
}

fn digits(call: &Call<'_, '_>) -> Outcome<usize> {
    Ok(call.args[0].int()?.clamp(0, MAX_DECIMAL_DIGITS as i64) as usize)
}

fn set<'a, T>(call: &mut Call<'_, 'a>, value: T, change: fn(&mut NumberFormat, T)) -> Answer<'a> {
    change(call.heap.number_format(call.this)?, value);
    Ok(Value::Null)
}
