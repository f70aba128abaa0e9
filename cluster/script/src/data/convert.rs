//! Type conversions: on assignment, in a cast, and with Groovy's `as`.

use super::{Decimal, Heap, Number, Primitive, Type, Value, ValueKind, overflow, parse_number};
use crate::error::InterpResult;

impl<'a> Heap<'a> {
    /// `instanceof`.
    pub fn is_instance(&self, ty: Type, value: &Value<'a>) -> bool {
        match value {
            Value::List(list) if !ty.is_any() => match (ty.element(), self.element_type(*list)) {
                (Some(expected), Some(actual)) => {
                    expected == actual || (expected.is_any() && actual.is_nullable())
                }
                // A map's `values()` view is a `Collection`, but not a `List`.
                (None, None) if self.is_view(*list) && ty.kind() == Some(ValueKind::List) => false,
                (None, None) => ty.matches_kind(value),
                _ => false,
            },
            Value::Map(map) => ty.matches_kind(value) && ty.allows_key_order(self.map_order(*map)),
            Value::Set(set) => {
                ty.matches_kind(value) && ty.allows_key_order(self.set_key_order(*set))
            }
            _ => ty.matches_kind(value),
        }
    }

    /// Converts a value that is assigned to a variable, parameter, return value or array element.
    #[inline]
    pub fn assign(&mut self, ty: Type, value: Value<'a>) -> InterpResult<Value<'a>> {
        match &value {
            _ if ty.is_any() => Ok(value),
            Value::Number(integer @ Number::IntegralDouble(_), _)
                if ty.primitive() == Some(Primitive::Double) =>
            {
                Ok(integer.double().into())
            }
            Value::Number(number, _) if ty.primitive() == Some(number.primitive()) => Ok(value),
            _ => self.convert(ty, value),
        }
    }

    fn convert(&mut self, ty: Type, value: Value<'a>) -> InterpResult<Value<'a>> {
        match (ty.element(), &value) {
            (Some(element), Value::List(list) | Value::Set(list))
                if self.element_type(*list).is_none() =>
            {
                self.copy_items(*list).and_then(|items| self.new_array(element, items))
            }
            _ if self.groovy => self.assign_as_groovy(ty, value),
            _ => ty.convert_implicitly(value),
        }
    }

    /// Applies Groovy's assignment conversion, which is almost a cast. Unlike in Groovy, an integer
    /// that does not fit is an error.
    fn assign_as_groovy(&mut self, ty: Type, value: Value<'a>) -> InterpResult<Value<'a>> {
        match (ty.kind(), ty.primitive(), &value) {
            (_, _, Value::Null) if ty.is_nullable() => Ok(value),
            (Some(ValueKind::Boolean), ..) => Ok(self.is_truthy(&value)?.into()),
            (Some(ValueKind::String), ..) => Ok(self.display_in_language(&value)?.into()),
            (Some(ValueKind::Set), _, Value::List(list)) => {
                self.copy_items(*list).and_then(|items| self.new_set(items, ty.key_order()))
            }
            (Some(ValueKind::BigDecimal), _, Value::Number(number, _)) => {
                self.new_decimal(number.integer().map_or_else(
                    || Decimal::from_exact_double(number.double()),
                    |it| Ok(it.into()),
                )?)
            }
            (_, Some(to), Value::Number(number, _))
                if to.is_integral() && number.integer().is_none() =>
            {
                ty.convert_implicitly(number.double().trunc().into())
            }
            (_, Some(to), Value::Decimal(decimal)) => {
                self.charge_decimal(decimal)?;
                ty.convert_implicitly(match to {
                    Primitive::Double => decimal.double().into(),
                    Primitive::Float => decimal.float().into(),
                    _ => decimal.truncate().ok_or_else(overflow)?.into(),
                })
            }
            _ => ty.convert_implicitly(value),
        }
    }

    /// Applies an explicit cast, which narrows as in Java.
    pub fn cast(&mut self, ty: Type, value: Value<'a>) -> InterpResult<Value<'a>> {
        match (ty.primitive(), &value) {
            (Some(to), Value::Number(number, _)) if number.primitive() != to => {
                Ok(number.cast(to).into())
            }
            (Some(to), Value::Text(_)) if to.is_integral() => {
                Ok(Type::CHAR.convert_implicitly(value)?.number()?.cast(to).into())
            }
            (Some(_), Value::Decimal(_)) => self.assign_as_groovy(ty, value),
            _ => self.assign(ty, value),
        }
    }

    /// Applies Groovy's `as`, which also parses numbers from strings.
    pub fn coerce(&mut self, ty: Type, value: Value<'a>) -> InterpResult<Value<'a>> {
        match (ty.kind(), ty.primitive(), &value) {
            (_, Some(to), Value::Text(text)) if to != Primitive::Char => {
                parse_number(text.trim(), to).map(Value::from)
            }
            (_, Some(_), _) => self.cast(ty, value),
            (Some(ValueKind::BigDecimal), _, Value::Text(text)) => {
                self.new_decimal(Decimal::parse(text.trim())?)
            }
            (Some(ValueKind::BigDecimal), _, Value::Number(number, _)) => {
                self.new_decimal(Decimal::from_number(*number)?)
            }
            (Some(ValueKind::List), _, Value::List(list) | Value::Set(list))
                if !self.is_instance(ty, &value) =>
            {
                self.copy_items(*list).and_then(|items| self.new_list(items)).map(Value::List)
            }
            _ => match (ty.element(), &value) {
                (Some(element), Value::List(list) | Value::Set(list)) => {
                    let items = self.copy_items(*list)?.into_iter();
                    let items =
                        items.map(|it| self.coerce(element, it)).collect::<InterpResult<_>>()?;
                    self.new_array(element, items)
                }
                _ => self.assign_as_groovy(ty, value),
            },
        }
    }

    /// Converts any number to a `BigDecimal`, and charges for one operation on it.
    pub fn decimal_of(&mut self, value: &Value<'a>) -> InterpResult<Decimal> {
        let decimal = match value {
            Value::Decimal(decimal) => Decimal::clone(decimal),
            _ => match value.number()? {
                Number::IntegralDouble(integer) => integer.into(),
                number => Decimal::from_number(number)?,
            },
        };
        self.charge_decimal(&decimal).map(|()| decimal)
    }
}
