//! The Snowball stemmers.
//!
//! Lucene's are from between Snowball 2.2 and 3.0, which no crate matches. `rust-stemmers` is from
//! before 2.1, and the few rules that changed in between are applied around it.

use std::borrow::Cow;

use rust_stemmers::{Algorithm, Stemmer};

use crate::limits::MAX_SNOWBALL_BYTES;

pub(super) fn stem(algorithm: Algorithm, word: &mut String) {
    // The library copies the word for each change, which takes quadratic time.
    if word.len() > MAX_SNOWBALL_BYTES {
        return;
    }
    let stemmer = Stemmer::create(algorithm);
    let run = |word: &mut String| {
        if let Cow::Owned(stem) = stemmer.stem(word) {
            *word = stem;
        }
    };
    match algorithm {
        Algorithm::English => {
            let double = short_double(word);
            run(word);
            word.extend(double.filter(|_| word.len() == 2));
        }
        Algorithm::French if word.contains(['ë', 'ï']) => {
            *word = french_diaeresis(&stemmer, word)
        }
        Algorithm::German => {
            *word = restore_umlauts(word);
            // The `-em` of this word is no ending. It stays if there is another one to remove.
            word.extend(word.ends_with("system").then_some('e'));
            run(word);
        }
        Algorithm::Romanian => {
            *word = word.replace('ș', "ş").replace('ț', "ţ");
            run(word);
            *word = word.replace('ş', "ș").replace('ţ', "ț");
        }
        Algorithm::Russian => {
            *word = word.replace('ё', "е");
            run(word);
        }
        Algorithm::Swedish => {
            run(word);
            if has_swedish_ost(word) {
                word.pop();
            }
        }
        _ => run(word),
    }
}

/// The double consonant of a word such as `adding` or `ebbed`, which its stem keeps.
fn short_double(word: &str) -> Option<char> {
    match word.as_bytes() {
        [b'a' | b'e' | b'o', one, other, ..] if one == other && one.is_ascii() => {
            Some(*one as char)
        }
        _ => None,
    }
}

/// Stems a word in which `ë` and `ï` count as `e` and `i`, except at the start of a verb's ending.
fn french_diaeresis(stemmer: &Stemmer, word: &str) -> String {
    // A capital is a consonant to the stemmer, and keeps the vowel out of a diphthong.
    let marked = word.replace('ë', "He").replace('ï', "Hi");
    let mut stem = stemmer.stem(&marked).into_owned();
    let removed = marked.strip_prefix(&stem).filter(|_| stem.ends_with('H')).unwrap_or_default();
    let is_of_noun =
        ["ica", "ism", "ist", "iqu", "ité", "if", "iv"].iter().any(|it| removed.starts_with(it));
    if removed.starts_with('i') && !is_of_noun {
        stem = stemmer.stem(&marked.replace("Hi", "Hû")).replace("Hû", "Hi");
    }
    stem.replace("He", "ë").replace("Hi", "ï").replace('H', "")
}

/// Reads `ae`, `oe` and `ue` as umlauts, unless the `u` follows a `q` or is between vowels.
fn restore_umlauts(word: &str) -> String {
    let is_vowel = |char: char| "aeiouyäöü".contains(char);
    let mut restored = String::new();
    let mut previous = ' ';
    let mut chars = word.chars().peekable();
    while let Some(char) = chars.next() {
        let is_consonant = "uy".contains(char)
            && is_vowel(previous)
            && chars.peek().is_some_and(|next| is_vowel(*next));
        let umlaut = match char {
            'a' => Some('ä'),
            'o' => Some('ö'),
            'u' if previous != 'q' && !is_consonant => Some('ü'),
            _ => None,
        };
        let umlaut = umlaut.filter(|_| chars.next_if_eq(&'e').is_some());
        restored.push(umlaut.unwrap_or(char));
        previous = if is_consonant { ' ' } else { char };
    }
    restored
}

/// Whether a stem ends with the `-t` of an adjective in `-ös`, after its first syllable.
fn has_swedish_ost(stem: &str) -> bool {
    let is_vowel = |char: char| "aeiouyäåö".contains(char);
    stem.strip_suffix("öst").is_some_and(|before| {
        before.ends_with(|it| "iklnprtuv".contains(it))
            && before.chars().count() >= 3
            && before.chars().skip_while(|it| !is_vowel(*it)).any(|it| !is_vowel(it))
    })
}
