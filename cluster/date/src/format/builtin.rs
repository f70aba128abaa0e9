//! The built-in formats, such as `strict_date_optional_time`. `builtin.txt` lists them.

use std::sync::LazyLock;

use crate::Pattern;

const ABBREVIATIONS: [(&str, &str); 4] = [
    ("<strict_date>", "u{4,10}[-MM[-dd]]"),
    ("<date>", "u{1,5}[-M{1,2}[-d{1,2}]]"),
    ("<time>", "H{1,2}:m{1,2}:s{1,2}"),
    ("<fraction>", "[.S{1,9}][,S{1,9}]"),
];

static BUILTINS: LazyLock<Vec<Builtin>> = LazyLock::new(|| {
    let lines = include_str!("builtin.txt").lines().filter(|line| !line.starts_with('#'));
    lines.map(Builtin::new).collect()
});

#[derive(Debug)]
pub(super) struct Builtin {
    name: &'static str,
    pub printer: Pattern,
    pub parsers: Vec<Pattern>,
}

impl Builtin {
    /// Compiles one line of `builtin.txt`.
    fn new(line: &'static str) -> Self {
        let columns: Vec<&str> = line.split_whitespace().collect();
        let name = columns[0];
        let print_pattern = columns[1];
        let parse_pattern = ABBREVIATIONS
            .iter()
            .fold(columns[columns.len() - 1].to_owned(), |it, (short, long)| {
                it.replace(short, long)
            });

        // Wherever a zone is required, an offset without a colon is accepted too.
        let before_zone = parse_pattern.strip_suffix("VV").or(parse_pattern.strip_suffix("XXX"));
        let without_colon = before_zone.map(|start| format!("{start}X"));

        let compile =
            |pattern: &str| Pattern::builtin(pattern, name.starts_with("strict_week_date"));
        let parsers =
            [Some(parse_pattern), without_colon].iter().flatten().map(|it| compile(it)).collect();
        Self { name, printer: compile(print_pattern), parsers }
    }
}

/// Looks up a built-in format by its name, in snake case or camel case.
///
/// Every name is accepted with or without the `strict_` prefix. If only one of the two variants is
/// defined, both names refer to it.
pub(super) fn by_name(name: &str) -> Option<&'static Builtin> {
    let mut snake_case = String::new();
    for char in name.chars() {
        snake_case.extend(char.is_ascii_uppercase().then_some('_'));
        snake_case.push(char.to_ascii_lowercase());
    }

    let find = |name: &str| BUILTINS.iter().find(|builtin| builtin.name == name);
    find(&snake_case).or_else(|| match snake_case.strip_prefix("strict_") {
        Some(bare) => find(bare),
        None => find(&format!("strict_{snake_case}")),
    })
}
