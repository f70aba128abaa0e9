//! The operations that light stemmers are made of.

use crate::unicode::units;

/// The shortest word that a rule applies to, a suffix, and what replaces the suffix.
pub(super) type Rule = (usize, &'static str, &'static str);

/// Applies the first rule that fits. Returns whether there was one.
pub(super) fn apply_first(word: &mut String, rules: &[Rule]) -> bool {
    let length = units(word);
    let rule = rules.iter().find(|(min, suffix, _)| length >= *min && word.ends_with(suffix));
    rule.map(|(_, suffix, new)| word.replace_range(word.len() - suffix.len().., new)).is_some()
}

/// Removes the first of `suffixes` that a word of at least `min` letters has.
pub(super) fn remove_first(word: &mut String, min: usize, suffixes: &[&'static str]) -> bool {
    suffixes.iter().any(|suffix| apply_first(word, &[(min, suffix, "")]))
}

/// Removes the accent from each letter that is in `accented`.
pub(super) fn remove_accents(word: &mut String, accented: &str) {
    if word.is_ascii() {
        return;
    }
    let plain = |letter: char| {
        let mut base = None;
        if accented.contains(letter) {
            unicode_normalization::char::decompose_canonical(letter, |it| base = base.or(Some(it)));
        }
        base.unwrap_or(letter)
    };
    *word = word.chars().map(plain).collect();
}
