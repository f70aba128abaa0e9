//! The methods of `DecimalFormat` and `NumberFormat`.

use super::{BuiltinCall, MethodTable, VARIADIC, ValueResult, decimal};
use crate::data::{NumberFormat, Object, Value, ValueKind};
use crate::error::{Fault, InterpResult};
use crate::limits::MAX_DECIMAL_DIGITS;

/// The cost of computing the exact digits of a `double` and rounding them.
const FORMAT_STEPS: usize = 50;

/// The methods of a format.
pub const METHODS: MethodTable = &[
    ("format", 1, |c| {
        let format = c.heap.number_format(c.this)?;
        let size = format.approx_len();
        let text = format.format(&c.args[0]);
        // The number of exact digits in a `double` is roughly the magnitude of its binary exponent.
        let exponent = Some(c.args[0].double()?.abs().log2().abs()).filter(|it| it.is_finite());
        c.heap.budget.charge_steps(FORMAT_STEPS + size + exponent.unwrap_or(0.0) as usize)?;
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

/// The static members of both classes. The factory methods accept an optional English locale.
pub const STATICS: MethodTable = &[
    ("new", 0, |c| new(c, "#,##0.###")),
    ("new", 1, |c| new(c, c.args[0].text()?)),
    ("getInstance", VARIADIC, |c| localized(c, "#,##0.###")),
    ("getNumberInstance", VARIADIC, |c| localized(c, "#,##0.###")),
    ("getIntegerInstance", VARIADIC, |c| localized(c, "#,##0")),
    ("getPercentInstance", VARIADIC, |c| localized(c, "#,##0%")),
];

fn new<'a>(call: &mut BuiltinCall<'_, 'a>, pattern: &str) -> ValueResult<'a> {
    call.heap.budget.charge_memory(size_of::<NumberFormat>() + 2 * pattern.len())?;
    call.heap.budget.charge_steps(pattern.len())?;
    call.heap.new_object(Object::NumberFormat(Box::new(NumberFormat::parse(pattern)?)))
}

fn localized<'a>(call: &mut BuiltinCall<'_, 'a>, pattern: &str) -> ValueResult<'a> {
    for locale in call.args {
        if !matches!(locale.enum_constant(ValueKind::Locale)?, "ROOT" | "ENGLISH" | "US") {
            return Err(Fault::unsupported("numbers can only be formatted in English"));
        }
    }
    new(call, pattern)
}

fn digits(call: &BuiltinCall<'_, '_>) -> InterpResult<usize> {
    Ok(call.args[0].int()?.clamp(0, MAX_DECIMAL_DIGITS as i64) as usize)
}

fn set<'a, T>(
    call: &mut BuiltinCall<'_, 'a>,
    value: T,
    change: fn(&mut NumberFormat, T),
) -> ValueResult<'a> {
    change(call.heap.number_format(call.this)?, value);
    Ok(Value::Null)
}
