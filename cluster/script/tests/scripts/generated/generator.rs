//! Generates scripts from a seed: typed expressions, statements on typed variables, and the library
//! calls in `templates.txt`.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::case::Case;

/// The numeric types, in the order of promotion. Only Groovy has arithmetic on `Decimal`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Type {
    Byte,
    Short,
    Char,
    Int,
    Long,
    Decimal,
    Float,
    Double,
}

use Type::{Byte, Char, Decimal, Double, Float, Int, Long, Short};

impl Type {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn max(self, other: Type) -> Type {
        if self < other { other } else { self }
    }
}

#[derive(Clone)]
struct Expr {
    text: String,
    /// The type of its value.
    ty: Type,
    /// Whether its static type is `def`.
    is_def: bool,
    /// Whether it is a literal, a variable or a cast, with an optional sign.
    is_simple: bool,
}

fn expr(text: String, ty: Type, is_def: bool) -> Expr {
    Expr { text, ty, is_def, is_simple: false }
}

fn simple(text: String, ty: Type, is_def: bool) -> Expr {
    Expr { is_simple: !text.contains("_VALUE") && !text.ends_with(']'), ..expr(text, ty, is_def) }
}

fn cast(value: &Expr, ty: Type) -> Expr {
    Expr { is_simple: true, ..expr(format!("(({}) {})", ty.name(), value.text), ty, false) }
}

pub struct Generator {
    rng: Xoshiro256PlusPlus,
    groovy: bool,
    /// The variables, elements and fields that the script has assigned so far.
    lvalues: Vec<Expr>,
}

impl Generator {
    pub fn new(seed: u64, groovy: bool) -> Generator {
        Generator { rng: SeedableRng::seed_from_u64(seed), groovy, lvalues: Vec::new() }
    }

    pub fn case(&mut self) -> Case {
        self.lvalues.clear();
        let is_template = self.chance(45);
        let script = if is_template { self.template() } else { self.program() };
        Case {
            script,
            groovy: self.groovy,
            stores: !is_template && !self.groovy && self.chance(30),
        }
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.rng.random_ratio(percent, 100)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())].clone()
    }

    /// Picks one of the `|`-separated choices.
    fn one_of(&mut self, choices: &str) -> String {
        self.pick(&choices.split('|').collect::<Vec<_>>()).into()
    }

    fn any_type(&mut self) -> Type {
        match self.pick(&[Byte, Short, Char, Int, Int, Long, Float, Double]) {
            Char if self.groovy => Int,
            ty => ty,
        }
    }

    fn program(&mut self) -> String {
        let mut script = String::new();
        for _ in 0..self.rng.random_range(0..4) {
            script += &self.declaration();
            if self.chance(60) {
                script += &self.update();
            }
        }
        let result = match self.rng.random_range(0..10) {
            0 => self.condition(),
            1 => format!(
                "'' + {} + {}",
                self.number_no_wider_than(Double, 2).text,
                self.number_no_wider_than(Long, 1).text
            ),
            2..5 if !self.lvalues.is_empty() => self.pick(&self.lvalues.clone()).text,
            _ => self.number(3).text,
        };
        format!(
            "{script}{}",
            self.one_of("x = #|x = #|doc.r = #; x = doc.r|x = [#][0]").replace('#', &result)
        )
    }

    fn declaration(&mut self) -> String {
        let (name, ty) = (format!("v{}", self.lvalues.len()), self.any_type());
        let (value, type_name) = (self.assignable(ty), ty.name());
        let exact = format!("({type_name}) {value}");
        let (statement, lvalue, is_def) = match self.rng.random_range(0..6) {
            0 | 1 => (format!("{type_name} {name} = {value}"), name, false),
            2 => (format!("def {name} = {exact}"), name, true),
            3 => (format!("doc.{name} = {exact}"), format!("doc.{name}"), true),
            other => {
                let declared = if other == 4 { format!("{type_name}[]") } else { "def".into() };
                let statement =
                    format!("{declared} {name} = new {type_name}[2]; {name}[1] = {value}");
                (statement, format!("{name}[1]"), other == 5)
            }
        };
        self.lvalues.push(simple(lvalue, ty, is_def));
        statement + "; "
    }

    /// Generates a value that can be assigned to `ty`, with a cast if it needs one.
    fn assignable(&mut self, ty: Type) -> String {
        let value = self.number(2);
        let widens = value.ty == ty || (value.ty < ty && ty >= Int);
        if widens || (self.groovy && ty >= Int) {
            value.text
        } else {
            format!("({}) {}", ty.name(), value.text)
        }
    }

    fn update(&mut self) -> String {
        let Expr { text: lvalue, ty, is_def, .. } = self.pick(&self.lvalues.clone());
        let (statement, operator, operand) = match self.rng.random_range(0..10) {
            0 => (format!("{lvalue}++"), "+".into(), "1".into()),
            1 => (format!("--{lvalue}"), "-".into(), "1".into()),
            choice => {
                let (operator, operand) = match choice {
                    2 | 3 if ty <= Long => {
                        (self.bit_operator(), self.number_no_wider_than(Long, 1).text)
                    }
                    _ => (self.one_of("+|-|*|/"), self.number(1).text),
                };
                (format!("{lvalue} {operator}= {operand}"), operator, operand)
            }
        };
        let (name, exact) = (ty.name(), format!("({lvalue} {operator} {operand})"));
        // The maximum integer of a type can compare equal to the next integer after promotion to
        // floating point.
        let limit = 2_f64.powi(if ty == Long { 63 } else { 31 });
        let narrows = format!("({name}) {exact} != {exact} || (double) {exact} == {limit:?}");
        let guard = match ty <= Long && "+-*/".contains(&operator) {
            true => format!("if ({narrows}) throw new IllegalStateException('narrows'); "),
            false => String::new(),
        };
        // In Groovy, a `def` variable takes the type of the result, so cast it back.
        let undo = if self.groovy && is_def {
            format!("; {lvalue} = ({name}) {lvalue}")
        } else {
            String::new()
        };
        format!("⟦{statement}{undo}¦{lvalue} = ({name}) {exact}¦{guard}{statement}{undo}⟧; ")
    }

    fn bit_operator(&mut self) -> String {
        self.pick(&["&", "|", "^", "<<", ">>", ">>>"]).into()
    }

    fn literal(&mut self, ty: Type) -> String {
        let small = self.rng.random_range(-20..100);
        let fraction =
            self.rng.random_range(-99_999..999_999) as f64 / self.pick(&[8.0, 100.0, 1e3, 1e6]);
        let text = match (ty, self.chance(15)) {
            (Byte | Short, _) => format!("({}) {}", ty.name(), self.rng.random_range(0..40_000)),
            (Char, _) => format!("(char) {}", self.rng.random_range(48..123)),
            (Int, true) => {
                self.one_of("Integer.MAX_VALUE|Integer.MIN_VALUE|16777217|65536|0x7f00|1000000")
            }
            (Long, true) => {
                self.one_of("Long.MAX_VALUE|4294967296L|9007199254740993L|-1700000000123L")
            }
            (Long, _) => format!("{small}L"),
            (Float, true) => {
                self.one_of("0.1f|1e10f|1e-5f|Float.MAX_VALUE|Float.MIN_VALUE|16777216f|2.5F")
            }
            (Float, _) => format!("{fraction:?}f"),
            (Double, true) => {
                self.one_of("0.1|1e7|0.001|1e-4|2e23|Double.MIN_VALUE|0.5|2.0|3d|1e300")
            }
            (Double, _) => format!("{fraction:?}"),
            _ => small.to_string(),
        };
        if text.starts_with(['-', '(']) { format!("({text})") } else { text }
    }

    fn leaf(&mut self) -> Expr {
        let fields = [
            ("n", Int),
            ("neg", Int),
            ("nums[2]", Int),
            ("big", Long),
            ("price", Double),
            ("rate", Double),
        ];
        match self.rng.random_range(0..10) {
            0..4 if !self.lvalues.is_empty() => self.pick(&self.lvalues.clone()),
            4 | 5 => {
                let (field, ty) = self.pick(&fields);
                expr(format!("{}.{field}", self.one_of("doc|params")), ty, true)
            }
            _ => {
                let ty = self.any_type();
                let (literal, is_def) = (self.literal(ty), !self.groovy && self.chance(20));
                simple(if is_def { format!("((def) {literal})") } else { literal }, ty, is_def)
            }
        }
    }

    /// Generates a number whose type is `widest` or narrower.
    fn number_no_wider_than(&mut self, widest: Type, depth: u32) -> Expr {
        match self.number(depth) {
            value if value.ty <= widest => value,
            value => cast(&value, widest),
        }
    }

    fn number(&mut self, depth: u32) -> Expr {
        let Some(depth) = depth.checked_sub(1) else { return self.leaf() };
        match self.rng.random_range(0..20) {
            0..8 => self.arithmetic(depth),
            8 | 9 => {
                let (a, b) = (
                    self.number_no_wider_than(Long, depth),
                    self.number_no_wider_than(Long, depth),
                );
                let operator = self.bit_operator();
                // The distance of a shift does not affect its type.
                let other = if operator.len() == 1 { &b } else { &a };
                expr(
                    format!("({} {operator} {})", a.text, b.text),
                    a.ty.max(other.ty).max(Int),
                    a.is_def || other.is_def,
                )
            }
            10 | 11 => {
                let ty = self.any_type();
                // Not every `char` can be printed.
                let ty = if ty == Char { Short } else { ty };
                cast(&self.number(depth), ty)
            }
            12 => {
                let a = self.number(depth);
                let a = if self.groovy && a.ty < Int { cast(&a, Int) } else { a };
                let operator = self.one_of(if a.ty <= Long { "-|+|~" } else { "-|+" });
                let (text, ty) = (format!("{operator} ({})", a.text), a.ty.max(Int));
                match self.groovy && !self.is_untyped(&a) {
                    true if ty == Int => Expr { text: format!("«{text}»"), ..a },
                    true => Expr { text: format!("({text})"), ..a },
                    false => self.with_markers(text, ty, a.is_def),
                }
            }
            13 | 14 => self.conditional(depth),
            15..18 => self.call(depth),
            _ => self.leaf(),
        }
    }

    fn arithmetic(&mut self, depth: u32) -> Expr {
        let (a, b) = (self.number(depth), self.number(depth));
        let ty = a.ty.max(b.ty).max(Int);
        let operator = self.one_of(if ty == Decimal { "+|-|*|/" } else { "+|-|*|/|/|%" });
        let ty = match ty {
            Float if self.groovy => Double,
            Int | Long if self.groovy && operator == "/" => Decimal,
            _ => ty,
        };
        self.with_markers(format!("{} {operator} {}", a.text, b.text), ty, a.is_def || b.is_def)
    }

    fn with_markers(&self, text: String, ty: Type, is_def: bool) -> Expr {
        let text = match ty {
            Int if is_def || self.groovy => format!("⟨{text}⟩"),
            Int => format!("«{text}»"),
            _ => format!("({text})"),
        };
        expr(text, ty, is_def)
    }

    fn is_untyped(&self, value: &Expr) -> bool {
        value.is_def || (self.groovy && !value.is_simple)
    }

    fn conditional(&mut self, depth: u32) -> Expr {
        let (a, b, picks_first) = (self.number(depth), self.number(depth), self.chance(50));
        let is_def = self.is_untyped(&a) || self.is_untyped(&b);
        let ty = match (a.ty, b.ty) {
            _ if is_def => {
                if picks_first {
                    a.ty
                } else {
                    b.ty
                }
            }
            (Char, Byte | Short) | (Byte | Short, Char) => Int,
            _ => a.ty.max(b.ty),
        };
        expr(
            format!(
                "(params.{} ? {} : {})",
                if picks_first { "yes" } else { "no" },
                a.text,
                b.text
            ),
            ty,
            is_def,
        )
    }

    fn call(&mut self, depth: u32) -> Expr {
        let (function, arity, argument, result) = self.pick(&[
            ("Math.abs", 1, Double, Double),
            ("Math.max", 2, Double, Double),
            ("Math.min", 2, Double, Double),
            ("Math.floor", 1, Double, Double),
            ("Math.ceil", 1, Double, Double),
            ("Math.rint", 1, Double, Double),
            ("Math.round", 1, Double, Long),
            ("Integer.max", 2, Int, Int),
            ("Long.min", 2, Long, Long),
            ("Float.sum", 2, Float, Float),
            ("Double.compare", 2, Double, Int),
            ("half", 1, Double, Double),
            ("single", 1, Float, Float),
            ("wide", 1, Long, Long),
        ]);
        let mut args: Vec<Expr> =
            (0..arity).map(|_| self.number_no_wider_than(argument, depth)).collect();
        let is_overloaded = self.groovy
            && ["abs", "max", "min", "round"].iter().any(|it| function == format!("Math.{it}"));
        let widest = args.iter().fold(Int, |ty, arg| ty.max(arg.ty));
        // Groovy rejects some combinations of argument types as ambiguous, so cast to a common
        // type.
        let common = if is_overloaded && widest != Decimal { widest } else { argument };
        for arg in args.iter_mut().filter(|_| self.groovy && (arity > 1 || widest == Decimal)) {
            arg.text = format!("({}) {}", common.name(), arg.text);
        }
        let result = match result {
            Long if is_overloaded && common != Double => Int,
            Double if is_overloaded => common,
            _ => result,
        };
        let args: Vec<String> = args.into_iter().map(|arg| arg.text).collect();
        let call = format!("{function}({})", args.join(", "));
        let may_be_integral =
            !self.groovy && matches!(function, "Math.abs" | "Math.max" | "Math.min");
        expr(if may_be_integral { format!("‹{call}›") } else { call }, result, false)
    }

    fn condition(&mut self) -> String {
        let (a, b) = (self.number(1).text, self.number(1).text);
        let b = if self.chance(40) {
            format!("({}) {a}", self.one_of("int|long|float|double"))
        } else {
            b
        };
        format!("({a} {} {b})", self.one_of("<|<=|>|>=|==|!="))
    }

    fn template(&mut self) -> String {
        let other = if self.groovy { "painless: " } else { "groovy: " };
        let lines = include_str!("templates.txt").lines();
        let usable =
            lines.filter(|it| !it.is_empty() && !it.starts_with('#') && !it.starts_with(other));
        let line = self.pick(&usable.collect::<Vec<_>>());
        self.fill(line.trim_start_matches("painless: ").trim_start_matches("groovy: "))
    }

    /// Expands the placeholders in a template: `@` followed by a letter, and `@<one|other>`.
    fn fill(&mut self, template: &str) -> String {
        let Some((before, rest)) = template.split_once('@') else { return template.into() };
        let (text, after) = match rest.strip_prefix('<').and_then(|it| it.split_once('>')) {
            Some((choices, after)) => (self.one_of(choices), after),
            None => (self.placeholder(&rest[..1]), &rest[1..]),
        };
        format!("{before}{}{}", self.fill(&text), self.fill(after))
    }

    fn list(&mut self, item: &str) -> String {
        let len = self.pick(&[1, 2, 3, 5, 8, 13, 14, 26]);
        format!("[{}]", vec![item; len].join(", "))
    }

    fn placeholder(&mut self, letter: &str) -> String {
        match letter {
            "n" => self.number_no_wider_than(Double, 1).text,
            "i" => self.rng.random_range(0..5).to_string(),
            "k" => self.rng.random_range(-50..300).to_string(),
            "I" => self.literal(Int),
            "L" => self.literal(Long),
            "F" => self.literal(Float),
            "D" => self.literal(Double),
            "w" => {
                let len = self.rng.random_range(1..4);
                format!("'{}'", (0..len).map(|_| self.rng.random_range('a'..='z')).collect::<String>())
            }
            "s" => self.one_of("doc.name|'a,b,,c,'|' pad '|'Straße'|'ÉCOLE é'|'12'|'a1b22'|'İi'|'٣x'|'aXbxa'|'\u{a0}x\u{2003}'"),
            "e" => self.one_of("'ab12'|'ab12' + (char) 10|'ÉCOLE école'|'a' + (char) 13 + (char) 10 + 'b ' + (char) 10|'k=v; x=y'"),
            "t" => format!("'{}'", self.one_of("12|-7|+3|1.50|1e3| 4 |3000000000|0x1F|1.5f|NaN|inf|.5|5.||19.99|1_0|128")),
            "m" => format!("new BigDecimal('{}')", self.one_of("@k|@k.@i@i|0.00@i|1@i00|@iE+3|-2.5|0.125|12345678901234567890.123456789@i")),
            "r" => format!("RoundingMode.{}", self.one_of("UP|DOWN|CEILING|FLOOR|HALF_UP|HALF_DOWN|HALF_EVEN")),
            "p" => format!("'{}'", self.one_of("0.00|#.##|#,##0.00|#|000|#.00|.##|0.0#%|#,###|#,##,##0.#|0.###;(0.###)|EUR 0.0|0.|0.0000000000|#‰")),
            ";" => if self.groovy { ";" } else { "" }.into(),
            "K" => self.list("@k"),
            "W" => self.list("@w"),
            "X" => self.list("@D"),
            _ => panic!("unknown placeholder @{letter}"),
        }
    }
}
