//! Static typing, in the few cases where it affects a value.
//!
//! The interpreter is dynamically typed, but the result of a conditional depends on static types.
//! In Painless, `test ? 1 : 2.0` is a `double`, because both branches have static numeric types.
//! The exception is a *target-typed* position, such as the right side of an assignment, where each
//! branch is converted to the target type separately. Groovy promotes the branches in every
//! position, but knows the static types of fewer expressions.

use super::ast::{BinaryOp, BitwiseOp, Expr, ExprKind, InfixOp, LValue, Literal, UnaryOp};
use crate::data::{Number, Primitive, Type};
use crate::library::method_result_type;

/// Returns the type that Painless gives an expression. `Object` stands for any non-numeric class.
pub fn static_type(expr: &Expr) -> Type {
    match &*expr.kind {
        ExprKind::Literal(Literal::Number(number)) => Type::of(number.primitive()),
        ExprKind::Read(lvalue) | ExprKind::Increment { lvalue, .. } => lvalue_type(lvalue),
        ExprKind::Assign { lvalue, .. } => lvalue_type(lvalue),
        ExprKind::Unary(UnaryOp::Cast(ty) | UnaryOp::Convert(ty), _) => *ty,
        ExprKind::Unary(UnaryOp::Negate | UnaryOp::Plus | UnaryOp::Complement, operand) => {
            promoted_type(static_type(operand), Type::INT)
        }
        ExprKind::Chain(first, links) => {
            links.iter().fold(static_type(first), |left, link| match link.op {
                InfixOp::Binary(
                    BinaryOp::Arithmetic(_)
                    | BinaryOp::Bitwise(BitwiseOp::And | BitwiseOp::Or | BitwiseOp::Xor),
                ) => promoted_type(left, static_type(&link.operand)),
                InfixOp::Binary(BinaryOp::Bitwise(_)) => promoted_type(left, Type::INT),
                InfixOp::Elvis(_) => Type::DEF,
                _ => Type::OBJECT,
            })
        }
        ExprKind::Conditional { ty, .. } | ExprKind::StaticCall(_, _, ty) => *ty,
        ExprKind::FunctionCall(_, _, ty) => *ty,
        ExprKind::MethodCall { receiver, method, .. } => member_type(receiver, method.name()),
        ExprKind::NewArray(element, sizes) => sizes.iter().fold(*element, |ty, _| ty.array()),
        ExprKind::ArrayLiteral(element, _) => element.array(),
        _ => Type::OBJECT,
    }
}

fn lvalue_type(lvalue: &LValue) -> Type {
    match lvalue {
        LValue::Local(local) => local.ty,
        LValue::Field { object, name, .. } if &**name == "length" => {
            static_type(object).element().map_or(Type::DEF, |_| Type::INT)
        }
        LValue::Index { object, .. } => static_type(object).element().unwrap_or(Type::DEF),
        LValue::Param(_) | LValue::Field { .. } => Type::DEF,
    }
}

fn member_type(receiver: &Expr, method: &str) -> Type {
    match static_type(receiver) {
        Type::DEF => Type::DEF,
        receiver => method_result_type(receiver, method),
    }
}

/// Returns the numeric primitive type, or `None` for any other type, including a box or `def`.
fn unboxed(ty: Type) -> Option<Primitive> {
    ty.primitive().filter(|_| !ty.is_nullable())
}

fn promoted_type(a: Type, b: Type) -> Type {
    match (unboxed(a), unboxed(b)) {
        (Some(a), Some(b)) => Type::of(a.promote(b)),
        _ if a == Type::DEF || b == Type::DEF => Type::DEF,
        _ => Type::OBJECT,
    }
}

/// Returns the type of `test ? then : otherwise` in a position that has no target type.
pub fn conditional_type(then: &Expr, otherwise: &Expr) -> Type {
    let (a, b) = (static_type(then), static_type(otherwise));
    match (unboxed(a), unboxed(b)) {
        _ if a == b => a,
        (Some(a), Some(b)) if a.max(b) == Primitive::Short => Type::of(Primitive::Short),
        _ => promoted_type(a, b),
    }
}

/// Returns the type to which Groovy converts either branch of `? :` or `?:`, or `def` if it does
/// not convert them.
pub fn groovy_conditional_type(a: &Expr, b: &Expr) -> Type {
    groovy_type(a).zip(groovy_type(b)).map_or(Type::DEF, |(a, b)| Type::of(a.max(b)))
}

fn groovy_type(expr: &Expr) -> Option<Primitive> {
    match &*expr.kind {
        ExprKind::Unary(UnaryOp::Negate | UnaryOp::Plus | UnaryOp::Complement, operand) => {
            groovy_type(operand)
        }
        ExprKind::Literal(_)
        | ExprKind::Unary(..)
        | ExprKind::Read(LValue::Local(_))
        | ExprKind::Increment { lvalue: LValue::Local(_), .. } => {
            static_type(expr).primitive().filter(|it| *it != Primitive::Char)
        }
        _ => None,
    }
}

/// Marks an expression as having a target type, which disables promotion between the branches of a
/// conditional.
pub fn mark_target_typed(expr: &mut Expr) {
    match &mut *expr.kind {
        ExprKind::Conditional { then, otherwise, ty, .. } => {
            *ty = Type::DEF;
            [then, otherwise].into_iter().for_each(mark_target_typed);
        }
        ExprKind::Chain(_, links) => {
            let fallback = links.last_mut().filter(|link| matches!(link.op, InfixOp::Elvis(_)));
            fallback.into_iter().for_each(|link| mark_target_typed(&mut link.operand));
        }
        _ => {}
    }
}

/// Marks the operands of a new expression that have a target type. The method arguments of a `def`
/// receiver have none, and neither does a value that is assigned to its field.
pub fn mark_target_typed_operands(kind: &mut ExprKind) {
    let is_static = |owner: &Expr, operands: &[Expr]| {
        // Check the operands first. `static_type` walks the entire receiver, which would take
        // quadratic time over a chain of calls.
        operands
            .iter()
            .any(|it| matches!(*it.kind, ExprKind::Conditional { .. } | ExprKind::Chain(..)))
            && static_type(owner) != Type::DEF
    };
    match kind {
        ExprKind::List(operands)
        | ExprKind::ArrayLiteral(_, operands)
        | ExprKind::StaticCall(_, operands, _)
        | ExprKind::FunctionCall(_, operands, _) => operands.iter_mut().for_each(mark_target_typed),
        ExprKind::MethodCall { receiver, args, .. } if is_static(receiver, args) => {
            args.iter_mut().for_each(mark_target_typed);
        }
        ExprKind::Map(pairs) => {
            pairs.iter_mut().flat_map(|(k, v)| [k, v]).for_each(mark_target_typed)
        }
        ExprKind::Unary(UnaryOp::Cast(_), operand) => mark_target_typed(operand),
        ExprKind::Assign { lvalue, op: None, value } => match lvalue {
            LValue::Field { object, .. } | LValue::Index { object, .. }
                if !is_static(object, std::slice::from_ref(value)) => {}
            _ => mark_target_typed(value),
        },
        ExprKind::Read(LValue::Index { object, key })
            if is_static(object, std::slice::from_ref(key)) =>
        {
            mark_target_typed(key);
        }
        _ => {}
    }
}

/// Converts a one-character string literal to a `char` if it is compared with a `char`, as in
/// `name.charAt(0) == 'a'`. Painless rejects that comparison if `name` is a `String`, so giving it
/// the obvious meaning changes no valid script.
pub fn compare_as_chars(left: &Expr, right: &mut Expr) {
    if let ExprKind::Literal(literal @ Literal::Text(_)) = &mut *right.kind
        && let Some(char @ Number::Char(_)) = literal.value().as_char()
        && static_type(left) == Type::CHAR
    {
        *literal = Literal::Number(char);
    }
}
