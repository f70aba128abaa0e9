//! The static types that Painless gives to the results of methods, for `syntax::typing`.

use crate::data::{Primitive, Type};

/// Method names by result type. Any other method is assumed to return an object.
const RESULT_TYPES: &[(Type, &str)] = &[
    (
        Type::INT,
        "length size getLength indexOf lastIndexOf compareTo compareToIgnoreCase hashCode intValue \
         codePointAt signum scale precision start end groupCount getAsInt nextInt ordinal getYear \
         getMonthValue getDayOfMonth getDayOfYear getHour getMinute getSecond getNano getYears \
         getMonths getDays lengthOfMonth lengthOfYear getTotalSeconds",
    ),
    (
        Type::LONG,
        "longValue getAsLong nextLong getTime toEpochMilli toEpochSecond getEpochSecond toEpochDay \
         getLong between until getSeconds toDays toHours toMinutes toMillis toNanos count",
    ),
    (Type::FLOAT, "floatValue nextFloat"),
    (Type::DOUBLE, "doubleValue getAsDouble nextDouble"),
    (Type::CHAR, "charAt"),
    (Type::of(Primitive::Byte), "byteValue"),
    (Type::of(Primitive::Short), "shortValue"),
    (
        Type::DEF,
        "get getOrDefault getByPath put putIfAbsent remove set compute computeIfAbsent \
         computeIfPresent merge getKey getValue setValue next first last getFirst getLast firstKey \
         lastKey removeFirst removeLast poll pollFirst pollLast peekFirst peekLast pop find \
         findResult apply orElseGet orElseThrow collect reduce",
    ),
];

/// Returns the static type of calling `method` on a receiver of static type `receiver`. A numeric
/// stream or optional is modelled as an array of its element type.
pub fn method_result_type(receiver: Type, method: &str) -> Type {
    match method {
        "mapToInt" | "chars" => Type::INT.array(),
        "mapToLong" | "asLongStream" => Type::LONG.array(),
        "mapToDouble" | "asDoubleStream" | "average" => Type::DOUBLE.array(),
        "filter" | "map" | "distinct" | "sorted" | "limit" | "skip" | "min" | "max" => receiver,
        "sum" => receiver.element().unwrap_or(Type::DOUBLE),
        "orElse" => receiver.element().unwrap_or(Type::DEF),
        _ => {
            let has_method = |row: &&(Type, &str)| row.1.split_whitespace().any(|it| it == method);
            RESULT_TYPES.iter().find(has_method).map_or(Type::OBJECT, |row| row.0)
        }
    }
}

/// Returns the static type of a static method call, a constructor call or a constant.
pub fn static_result_type(class: &str, member: &str) -> Type {
    let boxed = Type::by_name(class).and_then(Type::primitive);
    match (class, member, boxed) {
        ("Math" | "StrictMath", "round", _) | ("System", ..) => Type::LONG,
        ("Math" | "StrictMath", ..) => Type::DOUBLE,
        (_, "compare" | "signum" | "bitCount" | "getNumericValue" | "frequency", _)
        | (_, "hash" | "hashCode", _) => Type::INT,
        ("Collections", "min" | "max", _) | ("Objects", "requireNonNull", _) => Type::DEF,
        (_, "valueOf", _) => Type::OBJECT,
        (_, "toUpperCase" | "toLowerCase", _) => Type::CHAR,
        (.., Some(_)) if member.starts_with("to") || member.starts_with("is") => Type::OBJECT,
        (.., Some(primitive)) => Type::of(primitive),
        _ => Type::OBJECT,
    }
}
