//! `StringBuilder`.

use super::text::{byte_range, utf16_len};
use super::{BuiltinCall, MethodTable, ValueResult, void};
use crate::data::{Object, Value};
use crate::error::InterpResult;

/// The methods of a builder.
pub const METHODS: MethodTable = &[
    ("append", 1, |c| append(c, c.this, &c.args[0])),
    ("length", 0, |c| Ok((len(c)? as usize).into())),
    ("isEmpty", 0, |c| Ok(c.heap.builder(c.this)?.is_empty().into())),
    ("insert", 2, |c| replace(c, c.args[0].int()?, c.args[0].int()?, &c.args[1])),
    ("replace", 3, |c| replace_to_end(c, &c.args[2])),
    ("delete", 2, |c| replace_to_end(c, &"".into())),
    ("deleteCharAt", 1, |c| {
        replace(c, c.args[0].int()?, c.args[0].int()?.saturating_add(1), &"".into())
    }),
    ("setLength", 1, |c| {
        len(c).and_then(|len| replace(c, c.args[0].int()?, len, &"".into())).map(void)
    }),
    ("reverse", 0, |c| {
        len(c)?;
        let text = c.heap.builder(c.this)?;
        *text = text.chars().rev().collect();
        Ok(c.this.clone())
    }),
    ("charAt", 1, |c| call_as_string(c, super::text::char_at)),
    ("indexOf", 1, |c| call_as_string(c, super::text::index_of)),
    ("substring", 1, |c| call_as_string(c, super::text::substring)),
    ("substring", 2, |c| call_as_string(c, super::text::substring)),
];

/// `new StringBuilder(...)`.
pub const CONSTRUCTORS: MethodTable = &[
    ("new", 0, new),
    ("new", 1, |c| match &c.args[0] {
        // A capacity, which is only a hint.
        Value::Number(..) => new(c),
        text => new(c).and_then(|builder| append(c, &builder, text)),
    }),
];

fn new<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    call.heap.new_object(Object::Builder(String::new()))
}

/// Returns the length in UTF-16 code units, and charges for one pass over the content.
fn len(call: &mut BuiltinCall<'_, '_>) -> InterpResult<i64> {
    let text = call.heap.builder(call.this)?;
    let (bytes, units) = (text.len(), utf16_len(text));
    call.heap.budget.charge_scan(bytes).map(|()| units as i64)
}

fn append<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    builder: &Value<'a>,
    value: &Value<'a>,
) -> ValueResult<'a> {
    let text = call.heap.display(value)?;
    call.heap.budget.charge_memory(text.len())?;
    call.heap.builder(builder)?.push_str(&text);
    Ok(builder.clone())
}

fn replace<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    begin: i64,
    end: i64,
    new: &Value<'a>,
) -> ValueResult<'a> {
    let new = len(call).and_then(|_| call.heap.display(new))?;
    call.heap.budget.charge_memory(new.len())?;
    let text = call.heap.builder(call.this)?;
    text.replace_range(byte_range(text, begin, end)?, &new);
    Ok(call.this.clone())
}

/// Like `replace`, but takes the range from the arguments, and clamps its end to the length.
fn replace_to_end<'a>(call: &mut BuiltinCall<'_, 'a>, new: &Value<'a>) -> ValueResult<'a> {
    let end = call.args[1].int()?.min(len(call)?);
    replace(call, call.args[0].int()?, end, new)
}

fn call_as_string<'a>(call: &mut BuiltinCall<'_, 'a>, method: super::Builtin) -> ValueResult<'a> {
    let this = &call.heap.display(call.this)?.into();
    BuiltinCall { heap: call.heap, run: call.run, this, args: call.args }.invoke(method)
}
