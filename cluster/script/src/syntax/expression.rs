//! Parses operators by precedence climbing.

use super::ast::{
    BinaryOp, BitwiseOp, ChainLink, Comparison, Expr, ExprKind, InfixOp, LValue, Local, UnaryOp,
};
use super::lexer::{Token, TokenKind};
use super::parser::Parser;
use super::{literal, typing};
use crate::data::{ArithmeticOp, Type};
use crate::error::{Fault, InterpResult, is_exception};

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Lowest,
    Elvis,
    Or,
    And,
    BitOr,
    BitXor,
    BitAnd,
    Equality,
    InstanceOf,
    Comparison,
    Shift,
    Additive,
    Multiplicative,
    Exponent,
}

fn infix(symbol: &str) -> Option<(Precedence, InfixOp)> {
    let arithmetic = |op| InfixOp::Binary(BinaryOp::Arithmetic(op));
    let bits = |op| InfixOp::Binary(BinaryOp::Bitwise(op));
    let compare = |op| InfixOp::Binary(BinaryOp::Compare(op));
    Some(match symbol {
        "?:" => (Precedence::Elvis, InfixOp::Elvis(Type::DEF)),
        "||" => (Precedence::Or, InfixOp::Or),
        "&&" => (Precedence::And, InfixOp::And),
        "|" => (Precedence::BitOr, bits(BitwiseOp::Or)),
        "^" => (Precedence::BitXor, bits(BitwiseOp::Xor)),
        "&" => (Precedence::BitAnd, bits(BitwiseOp::And)),
        "==" => (Precedence::Equality, InfixOp::Binary(BinaryOp::Equal)),
        "!=" => (Precedence::Equality, InfixOp::Binary(BinaryOp::NotEqual)),
        "===" => (Precedence::Equality, InfixOp::Binary(BinaryOp::Identical)),
        "!==" => (Precedence::Equality, InfixOp::Binary(BinaryOp::NotIdentical)),
        "<" => (Precedence::Comparison, compare(Comparison::Less)),
        "<=" => (Precedence::Comparison, compare(Comparison::LessOrEqual)),
        ">" => (Precedence::Comparison, compare(Comparison::Greater)),
        ">=" => (Precedence::Comparison, compare(Comparison::GreaterOrEqual)),
        "<=>" => (Precedence::Equality, InfixOp::Binary(BinaryOp::ThreeWayCompare)),
        "in" => (Precedence::Comparison, InfixOp::Binary(BinaryOp::In)),
        "=~" => (Precedence::Shift, InfixOp::Binary(BinaryOp::Find)),
        "==~" => (Precedence::Shift, InfixOp::Binary(BinaryOp::Match)),
        ".." => (Precedence::Shift, InfixOp::Binary(BinaryOp::Range { inclusive: true })),
        "..<" => (Precedence::Shift, InfixOp::Binary(BinaryOp::Range { inclusive: false })),
        "**" => (Precedence::Exponent, InfixOp::Binary(BinaryOp::Power)),
        "<<" => (Precedence::Shift, bits(BitwiseOp::ShiftLeft)),
        ">>" => (Precedence::Shift, bits(BitwiseOp::ShiftRight)),
        ">>>" => (Precedence::Shift, bits(BitwiseOp::ShiftRightUnsigned)),
        "+" => (Precedence::Additive, arithmetic(ArithmeticOp::Add)),
        "-" => (Precedence::Additive, arithmetic(ArithmeticOp::Subtract)),
        "*" => (Precedence::Multiplicative, arithmetic(ArithmeticOp::Multiply)),
        "/" => (Precedence::Multiplicative, arithmetic(ArithmeticOp::Divide)),
        "%" => (Precedence::Multiplicative, arithmetic(ArithmeticOp::Remainder)),
        _ => return None,
    })
}

/// The operator inside a compound assignment such as `+=`.
fn compound(symbol: &str) -> Option<BinaryOp> {
    match infix(symbol.strip_suffix('=')?)? {
        (_, InfixOp::Binary(op @ (BinaryOp::Arithmetic(_) | BinaryOp::Bitwise(_)))) => Some(op),
        _ => None,
    }
}

impl Parser<'_> {
    pub fn expression(&mut self) -> InterpResult<Expr> {
        let expr = self.nested(|parser| {
            let offset = parser.peek().offset;
            if parser.at_lambda() {
                return Expr::new(parser.lambda()?, offset);
            }
            let left = parser.chain(Precedence::Lowest)?;
            match parser.peek().text {
                "?" => parser.conditional(left),
                "=" => parser.assignment(left, None),
                symbol => match compound(symbol) {
                    Some(op) => parser.assignment(left, Some(op)),
                    None => Ok(left),
                },
            }
        })?;
        self.max_height = self.max_height.max(expr.height);
        Ok(expr)
    }

    fn conditional(&mut self, condition: Expr) -> InterpResult<Expr> {
        let offset = self.advance().offset;
        let then = self.expression()?;
        self.expect(":")?;
        let otherwise = self.expression()?;
        let ty = typing::conditional_type(&then, &otherwise);
        let groovy_ty = typing::groovy_conditional_type(&then, &otherwise);
        Expr::new(ExprKind::Conditional { condition, then, otherwise, ty, groovy_ty }, offset)
    }

    fn assignment(&mut self, target: Expr, op: Option<BinaryOp>) -> InterpResult<Expr> {
        let operator = self.advance();
        let lvalue = self.lvalue(target, operator)?;
        Expr::new(ExprKind::Assign { lvalue, op, value: self.expression()? }, operator.offset)
    }

    /// Parses an operand, and all following operators that bind more tightly than `min_precedence`.
    fn chain(&mut self, min_precedence: Precedence) -> InterpResult<Expr> {
        let mut first = self.unary()?;
        let mut links = Vec::new();
        loop {
            let Token { text, offset, .. } = self.peek();
            if Precedence::InstanceOf > min_precedence && (self.eat("instanceof") || self.eat("as"))
            {
                let op = if text == "as" { UnaryOp::Convert } else { UnaryOp::InstanceOf };

                // Reject the classes that cannot be distinguished at run time, because the result
                // could be wrong.
                let class = self.peek();
                if is_exception(class.text) && !matches!(class.text, "Exception" | "Throwable") {
                    let message = format!(
                        "[{text} {}] is not supported; use a [catch] for each class",
                        class.text
                    );
                    return Err(Fault::illegal_argument(message).at(class.offset));
                }
                if let Some(other) =
                    Type::represented_as(class.text).filter(|_| text == "instanceof")
                {
                    let message =
                        format!("[{text} {}] is not supported; test for [{other}]", class.text);
                    return Err(Fault::illegal_argument(message).at(class.offset));
                }

                let test = op(self.type_name()?);
                let operand = build_chain(first, std::mem::take(&mut links))?;
                first = Expr::new(ExprKind::Unary(test, operand), offset)?;
            } else if let Some((precedence, mut op)) =
                infix(text).filter(|(precedence, _)| *precedence > min_precedence)
                && !self.at_signed_statement()
            {
                self.advance();
                let mut operand = match op {
                    // In Groovy `a ?: b ? c : d` is `a ?: (b ? c : d)`.
                    InfixOp::Elvis(_) if self.language.is_groovy() => self.expression()?,
                    _ => self.nested(|parser| parser.chain(precedence))?,
                };

                // These adjustments need the left operand as an expression, so they apply only to
                // the first operator of a chain.
                match &mut op {
                    _ if !links.is_empty() => {}
                    InfixOp::Elvis(ty) => *ty = typing::groovy_conditional_type(&first, &operand),
                    InfixOp::Binary(BinaryOp::Equal | BinaryOp::NotEqual) => {
                        typing::compare_as_chars(&first, &mut operand)
                    }
                    _ => {}
                }
                links.push(ChainLink { op, operand, offset });
            } else {
                return build_chain(first, links);
            }
        }
    }

    /// Whether the next token is a `+` or `-` at the start of a line, which in Groovy begins a new
    /// statement.
    fn at_signed_statement(&self) -> bool {
        let token = self.peek();
        matches!(token.text, "+" | "-")
            && token.starts_line
            && !token.is_enclosed
            && self.language.is_groovy()
    }

    fn unary(&mut self) -> InterpResult<Expr> {
        let token = self.peek();
        // Parse `-1` as one literal, unless a method call or `**` binds to the number first.
        if token.text == "-"
            && self.lookahead(1).kind == TokenKind::Integer
            && !matches!(self.lookahead(2).text, "." | "**")
        {
            return self.negative_integer();
        }
        if self.eat("++") || self.eat("--") {
            let target = self.nested(Self::unary)?;
            return self.increment(target, token, false);
        }
        match self.prefix() {
            // `-a ** b` is `-(a ** b)`.
            Some(op @ (UnaryOp::Negate | UnaryOp::Plus)) => {
                let operand = self.nested(|parser| parser.chain(Precedence::Multiplicative))?;
                Expr::new(ExprKind::Unary(op, operand), token.offset)
            }
            Some(op) => Expr::new(ExprKind::Unary(op, self.nested(Self::unary)?), token.offset),
            None => self.postfix(),
        }
    }

    fn negative_integer(&mut self) -> InterpResult<Expr> {
        let offset = self.advance().offset;
        let literal = literal::integer(self.advance().text, true).map_err(|f| f.at(offset))?;
        Expr::new(ExprKind::Literal(literal), offset)
    }

    fn prefix(&mut self) -> Option<UnaryOp> {
        let op = match self.peek().text {
            "!" => UnaryOp::Not,
            "-" => UnaryOp::Negate,
            "+" => UnaryOp::Plus,
            "~" => UnaryOp::Complement,
            _ => return self.cast().map(UnaryOp::Cast),
        };
        self.advance();
        Some(op)
    }

    fn postfix(&mut self) -> InterpResult<Expr> {
        let operand = self.operand()?;
        let token = self.peek();
        // At the start of a line, `++` or `--` belongs to the next statement.
        if !token.starts_line && (self.eat("++") || self.eat("--")) {
            return self.increment(operand, token, true);
        }
        Ok(operand)
    }

    fn increment(
        &mut self,
        target: Expr,
        operator: Token<'_>,
        is_postfix: bool,
    ) -> InterpResult<Expr> {
        let delta = if operator.text == "++" { 1 } else { -1 };
        let lvalue = self.lvalue(target, operator)?;
        Expr::new(ExprKind::Increment { lvalue, delta, is_postfix }, operator.offset)
    }

    fn lvalue(&mut self, target: Expr, operator: Token<'_>) -> InterpResult<LValue> {
        let problem = match *target.kind {
            ExprKind::Read(LValue::Field { null_safe: true, .. }) => "cannot assign through [?.]",
            ExprKind::Read(lvalue) => {
                self.captures.assigns |=
                    matches!(lvalue, LValue::Local(Local { frames_up: 1.., .. }));
                return Ok(lvalue);
            }
            _ => "needs a variable, a field or an element to assign to",
        };
        Err(Fault::illegal_argument(format!("[{}] {problem}", operator.text)).at(operator.offset))
    }
}

fn build_chain(first: Expr, links: Vec<ChainLink>) -> InterpResult<Expr> {
    let offset = first.offset;
    if links.is_empty() { Ok(first) } else { Expr::new(ExprKind::Chain(first, links), offset) }
}
