//! Stop words, and other lists of words that a definition may give by name.

use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::words::WordSet;

/// Lucene's list is its own, and far shorter than any library's.
const ENGLISH: &str = "a an and are as at be but by for if in into is it no not of on or such that \
    the their then there these they this to was will with";

/// NLTK's lists and Lucene's both come from Snowball's, and have drifted apart. Each row has a
/// language, its code, the words that only Lucene has, and those that only NLTK has.
const FROM_NLTK: &[(&str, &str, &str, &str)] = &[
    ("danish", "da", "", ""),
    ("dutch", "nl", "", ""),
    ("finnish", "fi", "tuota tällä", "tuotä tallä"),
    (
        "french",
        "fr",
        "ceci cela celà cet cette ici leurs quel quelle quelles quels sans soi",
        "as aura auras avions ayante ayantes ayants est fût sommes son étante étantes étants \
         été étés",
    ),
    ("german", "de", "unse unsem unsen unses", "dass unsere unserem unseren unseres"),
    ("hungarian", "hu", "elő először előtt első ő ők őket", "elõ elõször elõtt elsõ õ õk õket"),
    ("italian", "it", "", ""),
    ("norwegian", "no", "", ""),
    ("portuguese", "pt", "", "estar haver ser é"),
    ("russian", "ru", "говорил жизнь кажется сегодня сказал сказала сказать человек", ""),
    ("spanish", "es", "sido siendo", "sentid sentida sentidas sentido sentidos siente sintiendo"),
    ("swedish", "sv", "sitt", "sitta"),
];

/// The other lists that Elasticsearch has. Their names must not be taken for ordinary words.
const UNSUPPORTED: &str = "arabic armenian basque bengali brazilian bulgarian catalan czech \
    estonian galician greek hindi indonesian irish latvian lithuanian persian romanian serbian \
    sorani thai turkish";

/// Reads a list of words, in which `_english_` and the like stand for a language's stop words.
pub(crate) fn parse_words(
    definition: &Definition,
    parameter: &str,
    default: Option<&str>,
    ignores_case: bool,
) -> Result<WordSet> {
    // Elasticsearch ignores case only in a list that the definition gives.
    let (mut items, ignores_case) = match (definition.list(parameter), default) {
        (None, Some(default)) => (vec![default.to_owned()], false),
        _ => (definition.required_list(parameter)?, ignores_case),
    };
    items.sort();
    items.dedup();
    let mut words = Vec::new();
    for item in &items {
        match item.strip_prefix('_').and_then(|it| it.strip_suffix('_')).unwrap_or_default() {
            "none" => {}
            "english" => words.extend(ENGLISH.split(' ')),
            "cjk" => {
                words.extend(ENGLISH.split(' ').filter(|it| *it != "an").chain(["s", "t", "www"]))
            }
            name if UNSUPPORTED.split(' ').any(|it| it == name) => {
                return Err(Error::unsupported(format!("the list of stop words [{item}]")));
            }
            name => match FROM_NLTK.iter().find(|(language, ..)| *language == name) {
                Some((_, code, added, removed)) => {
                    let is_kept = |word: &&str| !removed.split(' ').any(|it| it == *word);
                    words.extend(stop_words::get(code).iter().copied().filter(is_kept));
                    words.extend(added.split_whitespace());
                }
                None => words.push(item),
            },
        }
    }
    Ok(WordSet::new(words, ignores_case))
}
