//! Patterns for the names of fields and indices.

/// Whether `name` matches a pattern in which `*` stands for any text.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    let mut literals = middle.split('*');
    between.is_some_and(|text| {
        literals.try_fold(text, |text, it| Some(text.split_once(it)?.1)).is_some()
    })
}
