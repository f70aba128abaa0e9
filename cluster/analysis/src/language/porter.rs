//! The stemmer of M. F. Porter, "An algorithm for suffix stripping" (1980).
//!
//! Lucene's `english` analyzer uses it with the author's later revisions, which the crates for this
//! algorithm lack.

type Rules = [(&'static str, &'static str)];

const DOUBLE_SUFFIXES: &Rules = &[
    ("ational", "ate"),
    ("tional", "tion"),
    ("enci", "ence"),
    ("anci", "ance"),
    ("izer", "ize"),
    ("alli", "al"),
    ("entli", "ent"),
    ("eli", "e"),
    ("ousli", "ous"),
    ("ization", "ize"),
    ("ation", "ate"),
    ("ator", "ate"),
    ("alism", "al"),
    ("iveness", "ive"),
    ("fulness", "ful"),
    ("ousness", "ous"),
    ("aliti", "al"),
    ("iviti", "ive"),
    ("biliti", "ble"),
];
const DERIVATIONS: &Rules = &[
    ("icate", "ic"),
    ("ative", ""),
    ("alize", "al"),
    ("iciti", "ic"),
    ("ical", "ic"),
    ("ful", ""),
    ("ness", ""),
];
const ENDINGS: [&str; 19] = [
    "al", "ance", "ence", "er", "ic", "able", "ible", "ant", "ement", "ment", "ent", "ion", "ou",
    "ism", "ate", "iti", "ous", "ive", "ize",
];

pub(super) fn revised(word: &mut String) {
    if word.chars().nth(2).is_some() {
        stem(word, &[("bli", "ble"), ("logi", "log")], |last| !"lsz".contains(last));
    }
}

/// The algorithm as Snowball has it.
pub(super) fn original(word: &mut String) {
    stem(word, &[("abli", "able")], |last| "bdfgmnprt".contains(last));
}

fn stem(word: &mut String, more_suffixes: &Rules, undoubles: fn(char) -> bool) {
    if word.ends_with("sses") || word.ends_with("ies") {
        word.truncate(word.len() - 2);
    } else if word.ends_with('s') && !word.ends_with("ss") {
        word.pop();
    }
    remove_participle(word, undoubles);
    if word.strip_suffix('y').is_some_and(has_vowel) {
        word.pop();
        word.push('i');
    }

    replace_first(word, DOUBLE_SUFFIXES.iter().chain(more_suffixes));
    replace_first(word, DERIVATIONS.iter());
    if let Some(stem) = ENDINGS.iter().find_map(|ending| word.strip_suffix(ending))
        && measure(stem) > 1
        && (!word.ends_with("ion") || stem.ends_with(['s', 't']))
    {
        word.truncate(stem.len());
    }

    if let Some(stem) = word.strip_suffix('e')
        && measure(stem) > usize::from(ends_with_short_syllable(stem))
    {
        word.pop();
    }
    if word.ends_with("ll") && measure(word) > 1 {
        word.pop();
    }
}

fn remove_participle(word: &mut String, undoubles: fn(char) -> bool) {
    if let Some(stem) = word.strip_suffix("eed") {
        if measure(stem) > 0 {
            word.pop();
        }
        return;
    }
    let stem = word.strip_suffix("ed").or_else(|| word.strip_suffix("ing"));
    let Some(stem) = stem.filter(|stem| has_vowel(stem)) else { return };
    word.truncate(stem.len());

    let mut backwards = word.chars().rev();
    let double = backwards.next().filter(|last| backwards.next() == Some(*last));
    if double.is_some_and(undoubles) && vowels(word).last() == Some(false) {
        word.pop();
    } else if ["at", "bl", "iz"].iter().any(|ending| word.ends_with(ending))
        || measure(word) == 1 && ends_with_short_syllable(word)
    {
        word.push('e');
    }
}

/// Applies the first rule whose suffix the word has, if what precedes the suffix has a syllable.
fn replace_first<'a>(word: &mut String, mut rules: impl Iterator<Item = &'a (&'a str, &'a str)>) {
    let found = rules.find_map(|(suffix, new)| Some((word.strip_suffix(suffix)?, new)));
    if let Some((stem, new)) = found.filter(|(stem, _)| measure(stem) > 0) {
        word.replace_range(stem.len().., new);
    }
}

/// Whether each letter is a vowel. A `y` is one after a consonant.
fn vowels(word: &str) -> impl Iterator<Item = bool> {
    word.chars().scan(true, |is_vowel, letter| {
        *is_vowel = matches!(letter, 'a' | 'e' | 'i' | 'o' | 'u') || letter == 'y' && !*is_vowel;
        Some(*is_vowel)
    })
}

fn has_vowel(word: &str) -> bool {
    vowels(word).any(|is_vowel| is_vowel)
}

/// The paper's *m*: how often a consonant follows a vowel.
fn measure(word: &str) -> usize {
    vowels(word).zip(vowels(word).skip(1)).filter(|pair| *pair == (true, false)).count()
}

/// The paper's *\*o*: a consonant, a vowel, and a consonant other than `w`, `x` and `y`.
fn ends_with_short_syllable(word: &str) -> bool {
    let last = vowels(word).fold([true; 3], |[_, second, third], next| [second, third, next]);
    last == [false, true, false] && !word.ends_with(['w', 'x', 'y'])
}
