//! Light stemmers, which mostly remove the endings of plural and gender.
//!
//! Those for German and the Romance languages are Jacques Savoy's algorithms, which Lucene's
//! analyzers use. No crate has them.

use super::suffix::{Rule, apply_first, remove_accents, remove_first};
use crate::unicode::{is_letter, units};

const ACCENTED: &str = "àáâäèéêëìíîïòóôöùúûü";

pub(super) fn possessive_english(word: &mut String) {
    let stem = word.strip_suffix(['s', 'S']).and_then(|it| it.strip_suffix(['\'', '’', '＇']));
    word.truncate(stem.map_or(word.len(), str::len));
}

pub(super) fn minimal_english(word: &mut String) {
    let is_kept =
        ["us", "ss", "aies", "eies", "aes", "oes", "ees"].iter().any(|it| word.ends_with(it));
    if !is_kept {
        apply_first(word, &[(4, "ies", "y"), (3, "ies", "ies"), (3, "s", "")]);
    }
}

pub(super) fn german(word: &mut String) {
    let remove_after_consonant = |word: &mut String, min, suffix: &'static str| {
        let is_valid = |stem: &str| stem.ends_with(|it| "bdfghklmnt".contains(it));
        word.strip_suffix(suffix).is_some_and(is_valid) && remove_first(word, min, &[suffix])
    };
    remove_accents(word, "àáâäìíîïòóôöùúûü");
    let _ = remove_first(word, 6, &["ern"])
        || remove_first(word, 5, &["em", "en", "er", "es"])
        || remove_first(word, 4, &["e"])
        || remove_after_consonant(word, 4, "s");
    let _ = remove_first(word, 6, &["est"])
        || remove_first(word, 5, &["er", "en"])
        || remove_after_consonant(word, 5, "st");
}

pub(super) fn minimal_german(word: &mut String) {
    if units(word) >= 5 {
        remove_accents(word, "äöü");
        let _ = remove_first(word, 7, &["nen"])
            || remove_first(word, 6, &["en", "se", "es", "er"])
            || remove_first(word, 5, &["n", "e", "s", "r"]);
    }
}

pub(super) fn spanish(word: &mut String) {
    if units(word) >= 5 {
        remove_accents(word, ACCENTED);
        let _ = apply_first(word, &[(5, "eses", "es"), (5, "ces", "z")])
            || remove_first(word, 5, &["os", "as", "es", "o", "a", "e"]);
    }
}

pub(super) fn italian(word: &mut String) {
    if units(word) >= 6 {
        remove_accents(word, ACCENTED);
        remove_first(word, 6, &["ie", "he", "hi", "ii", "ia", "io", "e", "i", "a", "o"]);
    }
}

pub(super) fn portuguese(word: &mut String) {
    #[rustfmt::skip]
    const PLURALS: &[Rule] = &[
        (5, "res", "r"), (5, "ses", "s"), (5, "les", "l"), (5, "zes", "z"), (4, "ns", "m"),
        (5, "eis", "el"), (5, "éis", "el"), (5, "ais", "al"), (5, "óis", "ol"), (5, "is", "il"),
        (4, "ões", "ão"), (4, "ães", "ão"), (7, "mente", ""), (4, "s", ""),
    ];
    #[rustfmt::skip]
    const FEMININES: &[Rule] = &[
        (8, "inha", "inho"), (8, "iaca", "iaco"), (8, "eira", "eiro"), (7, "ona", "ão"),
        (7, "ora", "or"), (7, "esa", "ês"),
    ];
    if units(word) >= 4 {
        apply_first(word, PLURALS);
        apply_first(word, FEMININES);
        remove_first(word, 5, &["e", "a", "o"]);
        remove_accents(word, "àáâäãèéêëìíîïòóôöõùúûüç");
    }
}

pub(super) fn minimal_french(word: &mut String) {
    if units(word) >= 6 && !apply_first(word, &[(6, "aux", "al"), (6, "x", "")]) {
        for suffix in ["s", "r", "e", "é"] {
            remove_first(word, 0, &[suffix]);
        }
        undouble_last(word);
    }
}

pub(super) fn french(word: &mut String) {
    #[rustfmt::skip]
    const VERBAL: &[Rule] = &[
        (10, "issement", "ir"), (9, "issant", "ir"), (8, "ivement", "if"), (7, "ement", "e"),
        (12, "ficatrice", "fier"), (11, "ficateur", "fier"), (10, "catrice", "quer"),
        (9, "cateur", "quer"), (9, "atrice", "er"), (8, "ateur", "er"),
    ];
    #[rustfmt::skip]
    const FEMININE: &[Rule] = &[
        (6, "ième", ""), (8, "teuse", "ter"), (7, "teur", "ter"), (6, "euse", "eu"),
        (9, "ère", "er"), (8, "ive", "if"), (5, "folle", "fou"), (5, "molle", "mou"),
        (10, "nnelle", "n"), (10, "nnel", "n"),
    ];
    #[rustfmt::skip]
    const NOMINAL: &[Rule] = &[
        (9, "esse", "e"), (8, "inage", "in"), (13, "ualisation", "uel"), (10, "isation", ""),
        (10, "isateur", ""), (9, "ation", ""), (9, "ition", ""),
    ];
    apply_first(word, &[(6, "eaux", "eau"), (6, "aux", "al"), (6, "x", "")]);
    remove_first(word, 4, &["x"]);
    remove_first(word, 4, &["s"]);
    if !apply_first(word, VERBAL) {
        apply_first(word, &[(7, "trice", "teur")]);
        if !apply_first(word, FEMININE) {
            apply_first(word, &[(5, "ète", "et"), (9, "ique", "")]);
            apply_first(word, NOMINAL);
        }
    }

    if units(word) >= 5 {
        remove_accents(word, "àáâèéêîôùûç");
        let mut previous = None;
        word.retain(|letter| previous.replace(letter) != Some(letter) || !is_letter(letter));
    }
    remove_first(word, 5, &["ie"]);
    if units(word) >= 5 {
        for suffix in ["r", "e", "e"] {
            remove_first(word, 0, &[suffix]);
        }
        undouble_last(word);
    }
}

fn undouble_last(word: &mut String) {
    let mut backwards = word.chars().rev();
    if backwards.next().is_some_and(|last| is_letter(last) && backwards.next() == Some(last)) {
        word.pop();
    }
}
