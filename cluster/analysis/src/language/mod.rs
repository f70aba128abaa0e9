//! What is particular to a language: its stemmers, its stop words and its spelling variants.

mod light;
mod porter;
mod snowball;
pub(crate) mod spelling;
mod stop_words;
mod suffix;

pub(crate) use self::stop_words::parse_words;
use rust_stemmers::Algorithm;

use crate::error::{Error, Result, excerpt};

#[derive(Clone, Copy)]
pub(crate) enum Stemmer {
    Snowball(Algorithm),
    Rules(fn(&mut String)),
}

impl Stemmer {
    /// Finds a stemmer by its name in the `stemmer` filter.
    pub fn named(name: &str) -> Result<Self> {
        // Each name also has an old spelling in camel case, such as `lightGerman`.
        Ok(Self::Rules(match name.to_lowercase().replace('_', "").as_str() {
            "english" | "porter" => porter::revised,
            "porter2" => return Ok(Self::Snowball(Algorithm::English)),
            "minimalenglish" => light::minimal_english,
            "possessiveenglish" => light::possessive_english,
            "lightfrench" => light::french,
            "minimalfrench" => light::minimal_french,
            "lightgerman" => light::german,
            "minimalgerman" => light::minimal_german,
            "lightitalian" => light::italian,
            "lightportuguese" => light::portuguese,
            "lightspanish" => light::spanish,
            _ => return Self::snowball(name),
        }))
    }

    /// Finds a stemmer by its name in the `snowball` filter.
    pub fn snowball(name: &str) -> Result<Self> {
        Ok(Self::Snowball(match name.to_lowercase().as_str() {
            "danish" => Algorithm::Danish,
            "dutch" => Algorithm::Dutch,
            "english" => Algorithm::English,
            "finnish" => Algorithm::Finnish,
            "french" => Algorithm::French,
            "german" | "german2" => Algorithm::German,
            "hungarian" => Algorithm::Hungarian,
            "italian" => Algorithm::Italian,
            "norwegian" => Algorithm::Norwegian,
            "porter" => return Ok(Self::Rules(porter::original)),
            "portuguese" => Algorithm::Portuguese,
            "romanian" => Algorithm::Romanian,
            "russian" => Algorithm::Russian,
            "spanish" => Algorithm::Spanish,
            "swedish" => Algorithm::Swedish,
            "turkish" => Algorithm::Turkish,
            _ => return Err(Error::unsupported(format!("the stemmer [{}]", excerpt(name)))),
        }))
    }

    pub fn stem(self, word: &mut String) {
        match self {
            Self::Snowball(algorithm) => snowball::stem(algorithm, word),
            Self::Rules(stem) => stem(word),
        }
    }
}
