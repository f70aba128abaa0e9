//! Operators, by precedence climbing.

use super::ast::{BinaryOp, Bits, Comparison, Expr, ExprKind, Infix, Link, Local, Place, UnaryOp};
use super::lexer::{Kind, Token};
use super::parser::Parser;
use super::{literal, typing};
use crate::data::{Arithmetic, Type};
use crate::error::{Fault, Outcome, is_exception};

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Power {
    Loosest,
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
    Sum,
    Product,
    Exponent,
}

fn infix(symbol: &str) -> Option<(Power, Infix)> {
    let arithmetic = |op| Infix::Binary(BinaryOp::Arithmetic(op));
    let bits = |op| Infix::Binary(BinaryOp::Bits(op));
    let compare = |op| Infix::Binary(BinaryOp::Compare(op));
    Some(match symbol {
        "?:" => (Power::Elvis, Infix::Elvis(Type::DEF)),
        "||" => (Power::Or, Infix::Or),
        "&&" => (Power::And, Infix::And),
        "|" => (Power::BitOr, bits(Bits::Or)),
        "^" => (Power::BitXor, bits(Bits::Xor)),
        "&" => (Power::BitAnd, bits(Bits::And)),
        "==" => (Power::Equality, Infix::Binary(BinaryOp::Equal)),
        "!=" => (Power::Equality, Infix::Binary(BinaryOp::NotEqual)),
        "===" => (Power::Equality, Infix::Binary(BinaryOp::Same)),
        "!==" => (Power::Equality, Infix::Binary(BinaryOp::NotSame)),
        "<" => (Power::Comparison, compare(Comparison::Less)),
        "<=" => (Power::Comparison, compare(Comparison::LessOrEqual)),
        ">" => (Power::Comparison, compare(Comparison::Greater)),
        ">=" => (Power::Comparison, compare(Comparison::GreaterOrEqual)),
        "<=>" => (Power::Equality, Infix::Binary(BinaryOp::Order)),
        "in" => (Power::Comparison, Infix::Binary(BinaryOp::In)),
        "=~" => (Power::Shift, Infix::Binary(BinaryOp::Find)),
        "==~" => (Power::Shift, Infix::Binary(BinaryOp::Match)),
        ".." => (Power::Shift, Infix::Binary(BinaryOp::Range { inclusive: true })),
        "..<" => (Power::Shift, Infix::Binary(BinaryOp::Range { inclusive: false })),
        "**" => (Power::Exponent, Infix::Binary(BinaryOp::Power)),
        "<<" => (Power::Shift, bits(Bits::ShiftLeft)),
        ">>" => (Power::Shift, bits(Bits::ShiftRight)),
        ">>>" => (Power::Shift, bits(Bits::ShiftRightUnsigned)),
        "+" => (Power::Sum, arithmetic(Arithmetic::Add)),
        "-" => (Power::Sum, arithmetic(Arithmetic::Subtract)),
        "*" => (Power::Product, arithmetic(Arithmetic::Multiply)),
        "/" => (Power::Product, arithmetic(Arithmetic::Divide)),
        "%" => (Power::Product, arithmetic(Arithmetic::Remainder)),
        _ => return None,
    })
}

/// The operator inside a compound assignment such as `+=`.
fn compound(symbol: &str) -> Option<BinaryOp> {
    match infix(symbol.strip_suffix('=')?)? {
        (_, Infix::Binary(op @ (BinaryOp::Arithmetic(_) | BinaryOp::Bits(_)))) => Some(op),
        _ => None,
    }
}

impl Parser<'_> {
    pub fn expression(&mut self) -> Outcome<Expr> {
        let expr = self.nested(|parser| {
            let offset = parser.peek().offset;
            if parser.at_lambda() {
                return Expr::new(parser.lambda()?, offset);
            }
            let left = parser.chain(Power::Loosest)?;
            match parser.peek().text {
                "?" => parser.conditional(left),
                "=" => parser.assignment(left, None),
                symbol => match compound(symbol) {
                    Some(op) => parser.assignment(left, Some(op)),
                    None => Ok(left),
                },
            }
        })?;
        self.tallest = self.tallest.max(expr.height);
        Ok(expr)
    }

    fn conditional(&mut self, condition: Expr) -> Outcome<Expr> {
        let offset = self.advance().offset;
        let then = self.expression()?;
        self.expect(":")?;
        let otherwise = self.expression()?;
        let ty = typing::conditional_type(&then, &otherwise);
        let groovy_ty = typing::groovy_choice_type(&then, &otherwise);
        Expr::new(ExprKind::Conditional { condition, then, otherwise, ty, groovy_ty }, offset)
    }

    fn assignment(&mut self, target: Expr, op: Option<BinaryOp>) -> Outcome<Expr> {
        let operator = self.advance();
        let place = self.place(target, operator)?;
        Expr::new(ExprKind::Assign { place, op, value: self.expression()? }, operator.offset)
    }

    /// An operand, and every operator after it that binds tighter than `floor`.
    fn chain(&mut self, floor: Power) -> Outcome<Expr> {
        let mut first = self.unary()?;
        let mut links = Vec::new();
        loop {
            let Token { text, offset, .. } = self.peek();
            if Power::InstanceOf > floor && (self.eat("instanceof") || self.eat("as")) {
                let op = if text == "as" { UnaryOp::Convert } else { UnaryOp::InstanceOf };
                let class = self.peek();
                if is_exception(class.text) && !matches!(class.text, "Exception" | "Throwable") {
                    let message = format!(
                        "[{text} {}] is not supported; use a [catch] for each class",
                        class.text
                    );
                    return Err(Fault::illegal(message).at(class.offset));
                }
                if let Some(other) = Type::held_as(class.text).filter(|_| text == "instanceof") {
                    let message =
                        format!("[{text} {}] is not supported; test for [{other}]", class.text);
                    return Err(Fault::illegal(message).at(class.offset));
                }
                let test = op(self.type_name()?);
                let operand = join(first, std::mem::take(&mut links))?;
                first = Expr::new(ExprKind::Unary(test, operand), offset)?;
            } else if let Some((power, mut op)) = infix(text).filter(|(power, _)| *power > floor)
                && !self.at_signed_statement()
            {
                self.advance();
                let mut operand = match op {
                    // In Groovy `a ?: b ? c : d` is `a ?: (b ? c : d)`.
                    Infix::Elvis(_) if self.dialect.is_groovy() => self.expression()?,
                    _ => self.nested(|parser| parser.chain(power))?,
                };
                match &mut op {
                    _ if !links.is_empty() => {}
                    Infix::Elvis(ty) => *ty = typing::groovy_choice_type(&first, &operand),
                    Infix::Binary(BinaryOp::Equal | BinaryOp::NotEqual) => {
                        typing::compare_as_chars(&first, &mut operand)
                    }
                    _ => {}
                }
                links.push(Link { op, operand, offset });
            } else {
                return join(first, links);
            }
        }
    }

    /// In Groovy a line that starts with a sign is a new statement.
    fn at_signed_statement(&self) -> bool {
        let token = self.peek();
        matches!(token.text, "+" | "-")
            && token.starts_line
            && !token.is_enclosed
            && self.dialect.is_groovy()
    }

    fn unary(&mut self) -> Outcome<Expr> {
        let token = self.peek();
        if token.text == "-"
            && self.ahead(1).kind == Kind::Integer
            && !matches!(self.ahead(2).text, "." | "**")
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
                let operand = self.nested(|parser| parser.chain(Power::Product))?;
                Expr::new(ExprKind::Unary(op, operand), token.offset)
            }
            Some(op) => Expr::new(ExprKind::Unary(op, self.nested(Self::unary)?), token.offset),
            None => self.postfix(),
        }
    }

    fn negative_integer(&mut self) -> Outcome<Expr> {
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

    fn postfix(&mut self) -> Outcome<Expr> {
        let operand = self.operand()?;
        let token = self.peek();
        // At the start of a line, `++` opens the next statement.
        if !token.starts_line && (self.eat("++") || self.eat("--")) {
            return self.increment(operand, token, true);
        }
        Ok(operand)
    }

    fn increment(&mut self, target: Expr, operator: Token<'_>, yields_old: bool) -> Outcome<Expr> {
        let by = if operator.text == "++" { 1 } else { -1 };
        let place = self.place(target, operator)?;
        Expr::new(ExprKind::Increment { place, by, yields_old }, operator.offset)
    }

    fn place(&mut self, target: Expr, operator: Token<'_>) -> Outcome<Place> {
        let problem = match *target.kind {
            ExprKind::Read(Place::Field { null_safe: true, .. }) => "cannot assign through [?.]",
            ExprKind::Read(place) => {
                self.captures.assigns |= matches!(place, Place::Local(Local { up: 1.., .. }));
                return Ok(place);
            }
            _ => "needs a variable, a field or an element to assign to",
        };
        Err(Fault::illegal(format!("[{}] {problem}", operator.text)).at(operator.offset))
    }
}

fn join(first: Expr, links: Vec<Link>) -> Outcome<Expr> {
    let offset = first.offset;
    if links.is_empty() { Ok(first) } else { Expr::new(ExprKind::Chain(first, links), offset) }
}
