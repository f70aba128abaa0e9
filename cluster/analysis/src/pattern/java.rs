//! Translates Java's regular expression syntax to that of `fancy-regex`.

use std::fmt::Write;
use std::str::Chars;

use crate::error::{Error, Result, excerpt};

const LINE_ENDS: &str = r"\n\r\x{85}\x{2028}\x{2029}";
const WORD: &str = "[0-9A-Za-z_]";

/// The flags that change the translation.
#[derive(Clone, Copy, Default)]
struct Flags {
    ignores_case: bool,
    unicode_case: bool,
    unicode_classes: bool,
    dot_all: bool,
    multiline: bool,
    unix_lines: bool,
    comments: bool,
}

impl Flags {
    fn set(&mut self, letter: char, value: bool) -> Result<()> {
        *match letter {
            'i' => &mut self.ignores_case,
            'u' => &mut self.unicode_case,
            'U' => &mut self.unicode_classes,
            's' => &mut self.dot_all,
            'm' => &mut self.multiline,
            'd' => &mut self.unix_lines,
            'x' => &mut self.comments,
            _ => return Err(Error::unsupported(format!("the flag [{letter}]"))),
        } = value;
        Ok(())
    }

    /// Java ignores the case of other letters than ASCII only on request.
    fn must_keep_case(self, char: char) -> bool {
        let is_cased = !char.is_ascii() && (char.is_lowercase() || char.is_uppercase());
        is_cased && self.ignores_case && !self.unicode_case && !self.unicode_classes
    }
}

/// Translates a pattern. `flags` are the names of Java's constants, with `|` between them.
pub(super) fn translate(source: &str, flags: &str) -> Result<String> {
    let mut prefix = String::new();
    let mut is_literal = false;
    for name in flags.split('|').map(str::trim).filter(|name| !name.is_empty()) {
        match name.to_uppercase().as_str() {
            "CASE_INSENSITIVE" => prefix += "(?i)",
            "UNICODE_CASE" => prefix += "(?u)",
            "UNICODE_CHAR_CLASS" | "UNICODE_CHARACTER_CLASS" => prefix += "(?U)",
            "DOTALL" => prefix += "(?s)",
            "MULTILINE" => prefix += "(?m)",
            "UNIX_LINES" => prefix += "(?d)",
            "COMMENTS" => prefix += "(?x)",
            "LITERAL" => is_literal = true,
            _ => return Err(Error::unsupported(format!("the flag [{}]", excerpt(name)))),
        }
    }
    let source = match is_literal {
        true => format!(r"{prefix}\Q{}", source.replace(r"\E", r"\E\\E\Q")),
        false => prefix + source,
    };
    let translator = Translator {
        rest: source.chars(),
        output: String::new(),
        flags: Flags::default(),
        outer_flags: Vec::new(),
        class_depth: 0,
    };
    translator.run()
}

struct Translator<'a> {
    rest: Chars<'a>,
    output: String,
    flags: Flags,
    /// The flags outside each open group.
    outer_flags: Vec<Flags>,
    class_depth: usize,
}

impl<'a> Translator<'a> {
    fn run(mut self) -> Result<String> {
        while let Some(char) = self.rest.next() {
            let ends = if self.flags.unix_lines { r"\n" } else { LINE_ENDS };
            match char {
                '\\' => self.escape()?,
                '#' if self.flags.comments => drop(self.take_until("\n")),
                _ if self.flags.comments && char.is_ascii_whitespace() => {}
                '[' => {
                    self.class_depth += 1;
                    let opening = if self.eat("^") { "[^" } else { "[" };
                    self.output += opening;
                    if self.eat("]") {
                        self.literal(']')?;
                    }
                }
                ']' if self.class_depth > 0 => {
                    self.class_depth -= 1;
                    self.output.push(']');
                }
                // In a class, `--`, `~~` and `[:` are operators only in the target syntax.
                '-' if self.class_depth > 0 && self.output.ends_with('-') => self.literal(char)?,
                '~' | ':' if self.class_depth > 0 => self.literal(char)?,
                _ if !char.is_ascii() => self.literal(char)?,
                _ if self.class_depth > 0 => self.output.push(char),
                '(' => self.group()?,
                ')' => {
                    self.flags = self.outer_flags.pop().unwrap_or(self.flags);
                    self.output.push(')');
                }
                '.' if self.flags.dot_all => self.output += "(?s:.)",
                '.' => self.output += &format!("[^{ends}]"),
                '^' if self.flags.multiline => {
                    self.output += &format!(r"(?:(?<![^{ends}])(?!(?<=\r)\n)(?!\z))");
                }
                '$' if self.flags.multiline => {
                    self.output += &format!(r"(?:(?![^{ends}])(?!(?<=\r)\n))");
                }
                '$' => self.output += &format!(r"(?:(?=(?:\r\n|[{ends}])?\z)(?!(?<=\r)\n))"),
                _ => self.output.push(char),
            }
        }
        Ok(self.output)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let rest = self.rest.as_str().strip_prefix(prefix);
        rest.map(|rest| self.rest = rest.chars()).is_some()
    }

    fn take_until(&mut self, end: &str) -> &'a str {
        let rest = self.rest.as_str();
        let (taken, rest) = rest.split_once(end).unwrap_or((rest, ""));
        self.rest = rest.chars();
        taken
    }

    fn literal(&mut self, char: char) -> Result<()> {
        let code = char as u32;
        let _ = match (self.flags.must_keep_case(char), self.class_depth) {
            (false, _) => write!(self.output, r"\x{{{code:X}}}"),
            (true, 0) => write!(self.output, r"(?-i:\x{{{code:X}}})"),
            (true, _) => {
                return Err(Error::new(
                    "to ignore case in a class of letters beyond ASCII, add [UNICODE_CASE]",
                ));
            }
        };
        Ok(())
    }

    fn group(&mut self) -> Result<()> {
        let outer = self.flags;
        let rest = self.rest.as_str();
        if rest.strip_prefix('?').is_none_or(|it| it.starts_with([':', '=', '!', '<', '>'])) {
            self.outer_flags.push(outer);
            self.output.push('(');
            return Ok(());
        }
        let mut value = true;
        for letter in self.rest.by_ref() {
            match letter {
                '?' => {}
                '-' => value = false,
                ':' | ')' => {
                    self.outer_flags.extend((letter == ':').then_some(outer));
                    self.output += if self.flags.ignores_case { "(?i" } else { "(?-i" };
                    self.output.push(letter);
                    return Ok(());
                }
                _ => self.flags.set(letter, value)?,
            }
        }
        Err(Error::new("a group is not closed"))
    }

    fn escape(&mut self) -> Result<()> {
        let letter = self.rest.next().ok_or_else(|| Error::new("it ends with a backslash"))?;
        let not = if letter.is_ascii_uppercase() { "^" } else { "" };
        let is_ascii = !self.flags.unicode_classes;
        let translated = match letter {
            'd' | 'D' if is_ascii => format!("[{not}0-9]"),
            'w' | 'W' if is_ascii => format!("[{not}0-9A-Za-z_]"),
            's' | 'S' if is_ascii => format!(r"[{not}\t-\r ]"),
            'h' | 'H' => format!(r"[{not}\t\x{{180E}}\p{{Zs}}]"),
            'v' | 'V' => format!(r"[{not}\x0B\x0C{LINE_ENDS}]"),
            'b' if is_ascii => format!("(?:(?<={WORD})(?!{WORD})|(?<!{WORD})(?={WORD}))"),
            'B' if is_ascii => format!("(?:(?<={WORD})(?={WORD})|(?<!{WORD})(?!{WORD}))"),
            'Z' => format!(r"(?=(?:\r\n|[{LINE_ENDS}])?\z)"),
            'p' | 'P' => {
                let name = match self.eat("{") {
                    true => self.take_until("}").to_owned(),
                    false => self.rest.next().into_iter().collect(),
                };
                format!("[{not}{}]", property(&name, is_ascii))
            }
            'Q' => return self.take_until(r"\E").chars().try_for_each(|it| self.literal(it)),
            'u' | 'x' | '0' => {
                let char = self.code_point(letter);
                return self.literal(char.ok_or_else(|| Error::new("an escape is invalid"))?);
            }
            'G' | 'K' | 'X' | 'N' | 'O' | 'c' | 'g' => {
                return Err(Error::unsupported(format!(r"[\{letter}]")));
            }
            _ if letter.is_ascii_alphanumeric() => format!(r"\{letter}"),
            _ => return self.literal(letter),
        };
        self.output += &translated;
        Ok(())
    }

    fn code_point(&mut self, letter: char) -> Option<char> {
        match letter {
            'x' if self.eat("{") => {
                char::from_u32(u32::from_str_radix(self.take_until("}"), 16).ok()?)
            }
            'x' => char::from_u32(self.digits(2, 16)?.into()),
            '0' => {
                let digits = self.rest.clone().take(3).take_while(|it| it.is_digit(8)).count();
                char::from_u32(self.digits(digits, 8)?.into())
            }
            _ => {
                let first = self.digits(4, 16)?;
                let is_pair = (0xD800..0xDC00).contains(&first) && self.eat(r"\u");
                let second = if is_pair { self.digits(4, 16) } else { None };
                char::decode_utf16([first].into_iter().chain(second)).next()?.ok()
            }
        }
    }

    fn digits(&mut self, count: usize, radix: u32) -> Option<u16> {
        let (digits, rest) = self.rest.as_str().split_at_checked(count)?;
        self.rest = rest.chars();
        u16::from_str_radix(digits, radix).ok()
    }
}

/// Returns the contents of a class for `\p{name}`.
fn property(name: &str, is_ascii: bool) -> String {
    const POSIX: &str =
        "Alnum Alpha ASCII Blank Cntrl Digit Graph Lower Print Punct Space Upper XDigit";
    match name {
        _ if is_ascii && POSIX.split(' ').any(|it| it == name) => {
            format!("[:{}:]", name.to_lowercase())
        }
        "Alnum" | "IsAlnum" => r"\p{Alphabetic}\p{Nd}".into(),
        "javaLetter" => r"\p{L}".into(),
        "javaDigit" => r"\p{Nd}".into(),
        "javaLetterOrDigit" => r"\p{L}\p{Nd}".into(),
        "javaLowerCase" => r"\p{Lowercase}".into(),
        "javaUpperCase" => r"\p{Uppercase}".into(),
        "InCombiningDiacriticalMarks" => r"\x{300}-\x{36F}".into(),
        _ => format!(r"\p{{{}}}", name.strip_prefix("Is").unwrap_or(name)),
    }
}
