//! The syntax tree that the parser builds and the evaluator walks.
//!
//! Its height is bounded, so it is safe to walk and drop it recursively. Constructs that are long
//! but not nested, such as `a + b + c` or a chain of `else if`, are stored flat, so that their
//! length does not count towards the height.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::typing;
use crate::data::{ArithmeticOp, Number, Type, Value, ValueKind};
use crate::error::{Fault, InterpResult};
use crate::library::{Builtin, Class, Method};
use crate::limits::MAX_DEPTH;
use crate::pattern::Pattern;

/// A compiled script.
#[derive(Debug)]
pub struct Program {
    pub body: Vec<Stmt>,
    /// The number of slots for the script's top-level variables.
    pub slots: usize,
    /// The script's functions by name. Overloads differ in their number of parameters.
    pub functions: BTreeMap<Box<str>, Vec<FunctionDef>>,
}

/// A function, a lambda or a closure.
#[derive(Debug)]
pub struct FunctionDef {
    pub params: Vec<Local>,
    /// Whether its only parameter is Groovy's implicit `it`, which a caller may omit.
    pub has_implicit_param: bool,
    pub result_type: Type,
    /// Whether this is a lambda that reads variables of an enclosing scope and assigns none.
    /// Painless captures those variables by value when it creates the lambda.
    pub captures_values: bool,
    pub body: Stmt,
    pub slots: usize,
    /// The height of the tallest expression in the body.
    pub height: usize,
}

/// A declared variable.
#[derive(Clone, Copy, Debug)]
pub struct Local {
    /// The number of lambda boundaries between the use and the declaration.
    pub frames_up: usize,
    pub slot: usize,
    pub ty: Type,
}

/// A statement, with its byte offset in the script.
#[derive(Debug)]
pub struct Stmt {
    pub kind: StmtKind,
    pub offset: usize,
}

/// The forms of statement.
#[derive(Debug)]
pub enum StmtKind {
    Expr(Expr),
    Declare(Vec<(Local, Option<Expr>)>),
    Block(Vec<Stmt>),
    If {
        branches: Vec<(Expr, Stmt)>,
        otherwise: Option<Box<Stmt>>,
    },
    Loop(Box<Loop>),
    ForEach {
        local: Local,
        iterable: Expr,
        body: Box<Stmt>,
    },
    Break,
    Continue,
    Return(Option<Expr>),
    Throw(Expr),
    Try {
        body: Box<Stmt>,
        handlers: Vec<CatchClause>,
        finally: Option<Box<Stmt>>,
    },
    /// Each case is a label, or none for `default`, and the statements after it.
    Switch {
        subject: Expr,
        cases: Vec<(Option<Expr>, Vec<Stmt>)>,
    },
    Assert {
        condition: Expr,
        message: Option<Expr>,
    },
}

/// A `catch`.
#[derive(Debug)]
pub struct CatchClause {
    /// The exception classes, in snake case.
    pub classes: Vec<String>,
    pub local: Local,
    pub body: Stmt,
}

/// A `for`, `while` or `do` loop.
#[derive(Debug)]
pub struct Loop {
    pub init: Option<Stmt>,
    pub condition: Option<Expr>,
    /// False for `do`, whose first iteration is unconditional.
    pub tests_first: bool,
    pub update: Vec<Expr>,
    pub body: Stmt,
}

/// An expression, with the byte offset at which its errors are reported.
#[derive(Debug)]
pub struct Expr {
    pub kind: Box<ExprKind>,
    pub offset: usize,
    pub height: usize,
}

/// The forms of expression.
#[derive(Debug)]
pub enum ExprKind {
    Literal(Literal),
    List(Vec<Expr>),
    Map(Vec<(Expr, Expr)>),
    Ctx,
    Params,
    Read(LValue),
    /// `=`, or a compound assignment if `op` is present.
    Assign {
        lvalue: LValue,
        op: Option<BinaryOp>,
        value: Expr,
    },
    /// `++` and `--`.
    Increment {
        lvalue: LValue,
        delta: i32,
        is_postfix: bool,
    },
    Unary(UnaryOp, Expr),
    /// Operators applied from left to right, each to the result so far.
    Chain(Expr, Vec<ChainLink>),
    Conditional {
        condition: Expr,
        then: Expr,
        otherwise: Expr,
        /// In Painless, the type to which a numeric result is converted.
        ty: Type,
        /// The same for Groovy.
        groovy_ty: Type,
    },
    MethodCall {
        receiver: Expr,
        method: Method,
        args: Vec<Expr>,
        null_safe: bool,
    },
    /// A static method or a constructor, and the type of its result.
    StaticCall(Builtin, Vec<Expr>, Type),
    /// A call of one of the script's functions, and the type of its result.
    FunctionCall(Box<str>, Vec<Expr>, Type),
    /// A call of a closure in a variable.
    ClosureCall(Local, Vec<Expr>),
    Lambda(FunctionDef),
    /// A method reference, `target::name`.
    MethodRef(MethodRefTarget, Box<str>),
    Pattern(Arc<Pattern>),
    /// Groovy's `/text/`. It is a string, but is compiled in advance because it is nearly always
    /// used as a pattern.
    PatternText(Arc<Pattern>),
    /// `new T[a][b]`, filled with the default value of the type.
    NewArray(Type, Vec<Expr>),
    /// `new T[] {a, b}`.
    ArrayLiteral(Type, Vec<Expr>),
    /// The parts of Groovy's `"a${b}"`.
    Template(Vec<Expr>),
    /// `new SomeException(...)`. The class name is in snake case.
    NewException(String, Vec<Expr>),
    /// Groovy's `list*.name`.
    Spread(Expr, Box<str>),
    /// Groovy's `list[first..last]`.
    Slice {
        parts: [Expr; 3],
        inclusive: bool,
    },
}

/// The left side of `::` in a method reference.
#[derive(Debug)]
pub enum MethodRefTarget {
    /// `this`.
    Script,
    /// A class. If it has no such static method, the first argument is the receiver.
    Class(Option<&'static Class>),
    Value(Expr),
}

/// A constant. Unlike a `Value`, it does not belong to a run, so threads can share it.
#[derive(Debug)]
pub enum Literal {
    Null,
    Bool(bool),
    Number(Number),
    Text(Box<str>),
    Enum(ValueKind, &'static str),
}

/// Something that can be read and assigned.
#[derive(Debug)]
pub enum LValue {
    Local(Local),
    /// An undeclared name, which refers to a script parameter, as in Groovy.
    Param(Box<str>),
    Field {
        object: Expr,
        name: Box<str>,
        null_safe: bool,
    },
    Index {
        object: Expr,
        key: Expr,
    },
}

/// One operator of a chain, with its right operand.
#[derive(Debug)]
pub struct ChainLink {
    pub op: InfixOp,
    pub operand: Expr,
    pub offset: usize,
}

/// An operator with one operand.
#[derive(Clone, Copy, Debug)]
pub enum UnaryOp {
    Not,
    Negate,
    Plus,
    Complement,
    Cast(Type),
    /// Groovy's `as`.
    Convert(Type),
    InstanceOf(Type),
}

/// An infix operator. All but `Binary` may skip their right operand.
#[derive(Clone, Copy, Debug)]
pub enum InfixOp {
    And,
    Or,
    /// `?:`, with the type to which Groovy converts a numeric result.
    Elvis(Type),
    Binary(BinaryOp),
}

/// An operator that always evaluates both its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOp {
    Arithmetic(ArithmeticOp),
    Bitwise(BitwiseOp),
    Compare(Comparison),
    Equal,
    NotEqual,
    Identical,
    NotIdentical,
    /// `=~`.
    Find,
    /// `==~`.
    Match,
    /// `<=>`. This operator and the remaining ones come from Groovy.
    ThreeWayCompare,
    In,
    Power,
    Range {
        inclusive: bool,
    },
}

/// A bitwise operator or a shift. `And`, `Or` and `Xor` also apply to booleans.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BitwiseOp {
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightUnsigned,
}

/// A relational operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Expr {
    /// Creates an expression. The parser builds expressions through this function, which enforces
    /// the limit on their height.
    pub fn new(mut kind: ExprKind, offset: usize) -> InterpResult<Expr> {
        let height = kind.max_child_height() + 1;
        if height > MAX_DEPTH {
            return Err(nested_too_deeply().at(offset));
        }
        typing::mark_target_typed_operands(&mut kind);
        Ok(Expr { kind: Box::new(kind), offset, height })
    }
}

/// The error for a script that is nested deeper than `MAX_DEPTH`.
pub fn nested_too_deeply() -> Fault {
    Fault::illegal_argument(format!("the script is nested deeper than {MAX_DEPTH} levels"))
}

fn max_height<'e>(exprs: impl IntoIterator<Item = &'e Expr>) -> usize {
    exprs.into_iter().map(|expr| expr.height).max().unwrap_or(0)
}

impl ExprKind {
    fn max_child_height(&self) -> usize {
        match self {
            Self::Literal(_)
            | Self::Ctx
            | Self::Params
            | Self::Pattern(_)
            | Self::PatternText(_) => 0,
            Self::List(exprs)
            | Self::StaticCall(_, exprs, _)
            | Self::FunctionCall(_, exprs, _)
            | Self::ArrayLiteral(_, exprs)
            | Self::Template(exprs)
            | Self::ClosureCall(_, exprs)
            | Self::NewArray(_, exprs)
            | Self::NewException(_, exprs) => max_height(exprs),
            Self::Lambda(definition) => definition.height,
            Self::MethodRef(MethodRefTarget::Value(object), _) | Self::Spread(object, _) => {
                object.height
            }
            Self::MethodRef(..) => 0,
            Self::Slice { parts, .. } => max_height(parts),
            Self::Map(pairs) => max_height(pairs.iter().flat_map(|(key, value)| [key, value])),
            Self::Read(lvalue) | Self::Increment { lvalue, .. } => lvalue.max_child_height(),
            Self::Assign { lvalue, value, .. } => lvalue.max_child_height().max(value.height),
            Self::Unary(_, operand) => operand.height,
            Self::Chain(first, links) => {
                max_height(links.iter().map(|l| &l.operand).chain([first]))
            }
            Self::Conditional { condition, then, otherwise, .. } => {
                max_height([condition, then, otherwise])
            }
            Self::MethodCall { receiver, args, .. } => receiver.height.max(max_height(args)),
        }
    }
}

impl LValue {
    fn max_child_height(&self) -> usize {
        match self {
            LValue::Local(_) | LValue::Param(_) => 0,
            LValue::Field { object, .. } => object.height,
            LValue::Index { object, key } => max_height([object, key]),
        }
    }
}

impl Literal {
    pub fn value(&self) -> Value<'_> {
        match self {
            Literal::Null => Value::Null,
            Literal::Bool(boolean) => (*boolean).into(),
            Literal::Number(number) => (*number).into(),
            Literal::Text(text) => (&**text).into(),
            Literal::Enum(kind, name) => Value::Enum(*kind, name),
        }
    }
}
