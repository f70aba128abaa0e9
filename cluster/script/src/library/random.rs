//! Random numbers and UUIDs, all derived from the run's seed.

use rand::RngExt;

use super::{BuiltinCall, MethodTable, ValueResult};
use crate::data::{Number, Value, ValueKind};
use crate::error::Fault;

/// `Math.random`.
pub const MATH_STATICS: MethodTable = &[("random", 0, next_double)];

/// `new Random()`. All instances share the run's generator.
pub const CONSTRUCTORS: MethodTable =
    &[("new", 0, |_| Ok(Value::Enum(ValueKind::Random, "Random")))];

/// The methods of a `Random`.
pub const METHODS: MethodTable = &[
    ("nextDouble", 0, next_double),
    ("nextFloat", 0, |c| Ok(c.heap.rng.random::<f32>().into())),
    ("nextBoolean", 0, |c| Ok(c.heap.rng.random::<bool>().into())),
    ("nextLong", 0, |c| Ok(c.heap.rng.random::<i64>().into())),
    ("nextInt", 0, |c| Ok(c.heap.rng.random::<i32>().into())),
    ("nextInt", 1, |c| match c.args[0].int()? {
        bound @ 1.. => Ok(Number::int_or_long(c.heap.rng.random_range(0..bound)).into()),
        _ => Err(Fault::illegal_argument("the bound must be positive")),
    }),
];

/// The static methods of `UUID`. A UUID is represented as a string.
pub const UUID_STATICS: MethodTable = &[
    ("randomUUID", 0, |c| {
        let uuid = uuid::Builder::from_random_bytes(c.heap.rng.random()).into_uuid();
        c.text(&uuid.to_string())
    }),
    ("fromString", 1, |c| match uuid::Uuid::try_parse(c.args[0].text()?) {
        Ok(uuid) => c.text(&uuid.to_string()),
        Err(_) => Err(Fault::illegal_argument(format!("[{}] is not a UUID", &**c.args[0].text()?))),
    }),
];

fn next_double<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    Ok(call.heap.rng.random::<f64>().into())
}
