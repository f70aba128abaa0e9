//! Patterns that match as much as they can, as those of Lucene's automata and grammars do.

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::{Anchored, Input, MatchKind};

use crate::error::{Error, Result, excerpt};
use crate::limits::MAX_AUTOMATON_BYTES;
use crate::stream::{Run, too_much_work};

pub(crate) struct LongestMatcher(DFA);

impl LongestMatcher {
    /// Compiles the rules of a built-in grammar, in the syntax of the `regex` crate.
    pub fn from_rules(rules: &[String]) -> Self {
        Self::build(rules, None).expect("the grammar is valid")
    }

    /// Compiles a pattern in Lucene's syntax.
    pub fn from_lucene(source: &str) -> Result<Self> {
        super::check_length(source)
            .and_then(|()| Self::build(&[translate(source)?], Some(MAX_AUTOMATON_BYTES)))
            .map_err(|error| error.within(format!("the pattern [{}]", excerpt(source))))
    }

    fn build(rules: &[String], size_limit: Option<usize>) -> Result<Self> {
        let dfa = DFA::builder()
            .configure(DFA::config().match_kind(MatchKind::All).skip_cache_capacity_check(true))
            .thompson(thompson::Config::new().nfa_size_limit(size_limit))
            .build_many(rules);
        dfa.map(Self).map_err(|_| Error::new("it is invalid or too large"))
    }

    pub fn create_cache(&self) -> Cache {
        self.0.create_cache()
    }

    /// Returns the length of the longest match at the start of `text` that is not empty, and the
    /// first rule that has this length.
    pub fn longest(
        &self,
        text: &str,
        cache: &mut Cache,
        run: &mut Run,
    ) -> Result<Option<(usize, usize)>> {
        let dfa = &self.0;
        let input = Input::new(text).anchored(Anchored::Yes);
        let mut state = dfa.start_state_forward(cache, &input).map_err(|_| too_much_work())?;
        let mut longest = None;
        for at in 0..=text.len() {
            run.charge(1)?;
            let next = match text.as_bytes().get(at) {
                Some(byte) => dfa.next_state(cache, state, *byte),
                None => dfa.next_eoi_state(cache, state),
            };
            state = next.map_err(|_| too_much_work())?;
            // The automaton reports a match one byte late.
            if state.is_match() && at > 0 {
                let rules = 0..dfa.match_len(cache, state);
                let rule = rules.map(|it| dfa.match_pattern(cache, state, it).as_usize()).min();
                longest = rule.map(|rule| (at, rule));
            } else if state.is_dead() {
                break;
            }
        }
        Ok(longest)
    }
}

fn translate(source: &str) -> Result<String> {
    let literal = |char: char| format!(r"\x{{{:X}}}", char as u32);
    let mut output = String::from("(?s)");
    let mut is_in_class = false;
    let mut chars = source.chars();
    while let Some(char) = chars.next() {
        output += &match char {
            '\\' => match chars.next().ok_or_else(|| Error::new("it ends with a backslash"))? {
                'd' => "[0-9]".into(),
                'D' => "[^0-9]".into(),
                'w' => "[0-9A-Za-z_]".into(),
                'W' => "[^0-9A-Za-z_]".into(),
                's' => r"[\t\n\r ]".into(),
                'S' => r"[^\t\n\r ]".into(),
                other if other.is_ascii_alphabetic() => {
                    return Err(Error::unsupported(format!(r"[\{other}]")));
                }
                other => literal(other),
            },
            '[' | ']' if is_in_class == (char == ']') => {
                is_in_class = !is_in_class;
                char.into()
            }
            '^' if output.ends_with('[') => char.into(),
            '-' if is_in_class && !output.ends_with('-') => char.into(),
            _ if is_in_class => literal(char),
            '"' => {
                let quoted = chars.by_ref().take_while(|it| *it != '"');
                format!("(?:{})", quoted.map(literal).collect::<String>())
            }
            '@' => "(?:.*)".into(),
            '&' | '<' | '#' => return Err(Error::unsupported(format!("the operator [{char}]"))),
            '(' => "(?:".into(),
            '.' | ')' | '|' | '*' | '+' | '?' | '{' | '}' | ',' | '0'..='9' => char.into(),
            _ => literal(char),
        };
    }
    Ok(output)
}
