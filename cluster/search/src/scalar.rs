//! Helpers for [`Scalar`], the type of sort values and bucket keys.
//!
//! Unlike a term ordinal or a numeric code, a scalar can be compared across segments, partitions
//! and field types.

use std::cmp::Ordering;

use bytes::Bytes;
use pawl_proto::Scalar;
use pawl_proto::scalar::Value;

pub(crate) const MISSING: Scalar = Scalar { value: None };

pub(crate) fn integer(number: i128) -> Scalar {
    let value = i64::try_from(number).map_or(Value::Unsigned(number as u64), Value::Signed);
    Scalar { value: Some(value) }
}

pub(crate) fn real(number: f64) -> Scalar {
    Scalar { value: Some(Value::Real(number)) }
}

pub(crate) fn bytes(bytes: &[u8]) -> Scalar {
    Scalar { value: Some(Value::Bytes(Bytes::copy_from_slice(bytes))) }
}

pub(crate) fn as_integer(scalar: &Scalar) -> Option<i128> {
    match scalar.value {
        Some(Value::Signed(number)) => Some(number.into()),
        Some(Value::Unsigned(number)) => Some(number.into()),
        _ => None,
    }
}

pub(crate) fn as_real(scalar: &Scalar) -> Option<f64> {
    match scalar.value {
        Some(Value::Real(number)) => Some(number),
        _ => as_integer(scalar).map(|number| number as f64),
    }
}

pub(crate) fn as_bytes(scalar: &Scalar) -> Option<&[u8]> {
    if let Some(Value::Bytes(bytes)) = &scalar.value { Some(bytes) } else { None }
}

/// A total order: numbers of any type by value, then byte strings, then missing values.
pub(crate) fn compare(left: &Scalar, right: &Scalar) -> Ordering {
    if let (Some(left), Some(right)) = (as_bytes(left), as_bytes(right)) {
        return left.cmp(right);
    }
    match (as_real(left), as_real(right)) {
        // Distinct integers can round to the same `f64`, so their exact values break the tie.
        (Some(one), Some(other)) => one.total_cmp(&other).then_with(|| {
            as_integer(left).unwrap_or(one as i128).cmp(&as_integer(right).unwrap_or(other as i128))
        }),
        (one, other) => {
            (one.is_none(), left.value.is_none()).cmp(&(other.is_none(), right.value.is_none()))
        }
    }
}

/// Converts to the `f64` that prints with the same digits. A cast would print 0.1 as
/// 0.10000000149011612.
pub(crate) fn widen_float(float: f32) -> f64 {
    float.to_string().parse().expect("a printed float is a number")
}
