//! The parts of Painless and Groovy that this language lacks, so that each is refused by its name
//! instead of as a puzzling syntax error.

use super::lexer::Token;
use crate::error::{Fault, Outcome};

/// Public because only the parser can tell the slash that opens one from a division.
pub const REGEXES: &str = "regular expressions";
const SETS: &str = "sets";
const STREAMS: &str = "streams";
const TIME: &str = "date and time classes";

const SYMBOLS: &[(&str, &[&str])] =
    &[("lambdas", &["->"]), ("method references", &["::"]), (REGEXES, &["=~", "==~"])];

const CLASSES: &[(&str, &[&str])] = &[
    (SETS, &["Set", "HashSet", "LinkedHashSet", "TreeSet", "SortedSet"]),
    (STREAMS, &["Stream", "IntStream", "Collectors"]),
    (REGEXES, &["Pattern", "Matcher"]),
    (TIME, &["Instant", "ZonedDateTime", "OffsetDateTime", "ZoneId", "ZoneOffset"]),
    (TIME, &["LocalDate", "LocalDateTime", "LocalTime", "Duration", "Period", "ChronoUnit"]),
    (TIME, &["Date", "Calendar", "DateTimeFormatter", "SimpleDateFormat"]),
];

const METHODS: &[(&str, &[&str])] = &[
    (STREAMS, &["stream"]),
    (SETS, &["toSet"]),
    (REGEXES, &["matches", "matcher", "replaceAll", "replaceFirst", "split"]),
];

/// The refusal of a `feature`, named in the plural, that `token` belongs to.
pub fn feature(feature: &str, token: Token<'_>) -> Fault {
    Fault::illegal(format!("{feature} are not supported: found [{}]", token.text)).at(token.offset)
}

/// Looks ahead of the parser, which would stumble on a lambda's parameters before it saw the arrow.
pub fn check_tokens(tokens: &[Token<'_>]) -> Outcome<()> {
    tokens.iter().find_map(|token| listed(SYMBOLS, *token)).map_or(Ok(()), Err)
}

/// The refusal of a class that the library lacks.
pub fn class(name: Token<'_>) -> Fault {
    let unknown = || Fault::illegal(format!("unknown class [{}]", name.text)).at(name.offset);
    listed(CLASSES, name).unwrap_or_else(unknown)
}

/// Whether `name` is a class of one of the missing features.
pub fn is_listed_class(name: Token<'_>) -> bool {
    listed(CLASSES, name).is_some()
}

/// The refusal of a method that the library lacks.
pub fn method(name: Token<'_>, arity: usize) -> Fault {
    listed(METHODS, name).unwrap_or_else(|| {
        let message = format!("unknown method [{}] with [{arity}] arguments", name.text);
        Fault::illegal(message).at(name.offset)
    })
}

fn listed(table: &[(&str, &[&str])], token: Token<'_>) -> Option<Fault> {
    let (name, _) = table.iter().find(|(_, texts)| texts.contains(&token.text))?;
    Some(feature(name, token))
}
