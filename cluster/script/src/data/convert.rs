//! How a value becomes one of a given type: on assignment, in a cast, and by Groovy's `as`.

use super::{Decimal, Heap, Kind, Number, Primitive, Type, Value, overflow, parse_number};
use crate::error::Outcome;

impl<'a> Heap<'a> {
    /// `instanceof`.
    pub fn is_instance(&self, ty: Type, value: &Value<'a>) -> bool {
        match value {
            Value::List(list) if !ty.is_any() => match (ty.element(), self.element_type(*list)) {
                (Some(wanted), Some(own)) => {
                    wanted == own || (wanted.is_any() && own.admits_null())
                }
                // The values of a map are only a `Collection`.
                (None, None) if self.is_view(*list) && ty.kind() == Some(Kind::List) => false,
                (None, None) => ty.includes(value),
                _ => false,
            },
            Value::Map(map) => ty.includes(value) && ty.admits_order(self.map_order(*map)),
            Value::Set(set) => ty.includes(value) && ty.admits_order(self.set_order(*set)),
            _ => ty.includes(value),
        }
    }

    /// The conversion into a variable, a parameter, a result or an element of an array.
    #[inline]
    pub fn assign(&mut self, ty: Type, value: Value<'a>) -> Outcome<Value<'a>> {
        match &value {
            _ if ty.is_any() => Ok(value),
            Value::Number(whole @ Number::WholeDouble(_), _)
                if ty.primitive() == Some(Primitive::Double) =>
            {
                Ok(whole.double().into())
            }
            Value::Number(number, _) if ty.primitive() == Some(number.primitive()) => Ok(value),
            _ => self.convert(ty, value),
        }
    }

    fn convert(&mut self, ty: Type, value: Value<'a>) -> Outcome<Value<'a>> {
        match (ty.element(), &value) {
            (Some(element), Value::List(list) | Value::Set(list))
                if self.element_type(*list).is_none() =>
            {
                self.copy_items(*list).and_then(|items| self.new_array(element, items))
            }
            _ if self.groovy => self.assign_as_groovy(ty, value),
            _ => ty.accept(value),
        }
    }

    /// Groovy converts on assignment almost as in a cast, but an integer that does not fit is
    /// still an error here.
    fn assign_as_groovy(&mut self, ty: Type, value: Value<'a>) -> Outcome<Value<'a>> {
        match (ty.kind(), ty.primitive(), &value) {
            (_, _, Value::Null) if ty.admits_null() => Ok(value),
            (Some(Kind::Boolean), ..) => Ok(self.is_truthy(&value)?.into()),
            (Some(Kind::String), ..) => Ok(self.show(&value)?.into()),
            (Some(Kind::Set), _, Value::List(list)) => {
                self.copy_items(*list).and_then(|items| self.new_set(items, ty.order()))
            }
            (Some(Kind::BigDecimal), _, Value::Number(number, _)) => self.new_decimal(
                number
                    .integer()
                    .map_or_else(|| Decimal::exact(number.double()), |it| Ok(it.into()))?,
            ),
            (_, Some(to), Value::Number(number, _))
                if to.is_integral() && number.integer().is_none() =>
            {
                ty.accept(number.double().trunc().into())
            }
            (_, Some(to), Value::Decimal(decimal)) => {
                self.charge_decimal(decimal)?;
                ty.accept(match to {
                    Primitive::Double => decimal.double().into(),
                    Primitive::Float => decimal.single().into(),
                    _ => decimal.truncate().ok_or_else(overflow)?.into(),
                })
            }
            _ => ty.accept(value),
        }
    }

    /// An explicit cast, which narrows as in Java.
    pub fn cast(&mut self, ty: Type, value: Value<'a>) -> Outcome<Value<'a>> {
        match (ty.primitive(), &value) {
            (Some(to), Value::Number(number, _)) if number.primitive() != to => {
                Ok(number.cast(to).into())
            }
            (Some(to), Value::Text(_)) if to.is_integral() => {
                Ok(Type::CHAR.accept(value)?.number()?.cast(to).into())
            }
            (Some(_), Value::Decimal(_)) => self.assign_as_groovy(ty, value),
            _ => self.assign(ty, value),
        }
    }

    /// Groovy's `as`, which also reads numbers from strings.
    pub fn coerce(&mut self, ty: Type, value: Value<'a>) -> Outcome<Value<'a>> {
        match (ty.kind(), ty.primitive(), &value) {
            (_, Some(to), Value::Text(text)) if to != Primitive::Char => {
                parse_number(text.trim(), to).map(Value::from)
            }
            (_, Some(_), _) => self.cast(ty, value),
            (Some(Kind::BigDecimal), _, Value::Text(text)) => {
                self.new_decimal(Decimal::parse(text.trim())?)
            }
            (Some(Kind::BigDecimal), _, Value::Number(number, _)) => {
                self.new_decimal(Decimal::printed(*number)?)
            }
            (Some(Kind::List), _, Value::List(list) | Value::Set(list))
                if !self.is_instance(ty, &value) =>
            {
                self.copy_items(*list).and_then(|items| self.new_list(items)).map(Value::List)
            }
            _ => match (ty.element(), &value) {
                (Some(element), Value::List(list) | Value::Set(list)) => {
                    let items = self.copy_items(*list)?.into_iter();
                    let items = items.map(|it| self.coerce(element, it)).collect::<Outcome<_>>()?;
                    self.new_array(element, items)
                }
                _ => self.assign_as_groovy(ty, value),
            },
        }
    }

    /// A number or a `BigDecimal`, as a `BigDecimal` that is paid for.
    pub fn decimal_of(&mut self, value: &Value<'a>) -> Outcome<Decimal> {
        let decimal = match value {
            Value::Decimal(decimal) => Decimal::clone(decimal),
            _ => match value.number()? {
                Number::WholeDouble(whole) => whole.into(),
                number => Decimal::printed(number)?,
            },
        };
        self.charge_decimal(&decimal).map(|()| decimal)
    }
}
