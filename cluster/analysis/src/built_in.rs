//! The built-in analyzers, each as the custom analyzer that it is equivalent to.

use crate::definition::Definition;
use crate::error::{Error, Result, excerpt};
use crate::filter::FRENCH_ARTICLES;

const ITALIAN_ARTICLES: &str =
    "c,l,all,dall,dell,nell,sull,coll,pell,gl,agl,dagl,degl,negl,sugl,un,m,t,s,v,d";
const DUTCH_STEMS: &str = r#"["fiets=>fiets","bromfiets=>bromfiets","ei=>eier","kind=>kinder"]"#;

/// Returns the tokenizer and the filters of an analyzer that is not custom.
pub(crate) fn expand(analyzer: &Definition) -> Result<(Definition, Vec<Definition>)> {
    let plain = Definition::of_type;
    let inheriting = |type_name, names: &[&str]| plain(type_name).inherit(analyzer, names);
    let stop = |default: &str| {
        let mut stop = plain("stop").with("stopwords", &format!("_{default}_"));
        if let Some(words) = analyzer.list("stopwords") {
            stop = stop.with("stopwords", &serde_json::Value::from(words).to_string());
        }
        stop = stop.with("ignore_case", analyzer.text("stopwords_case").unwrap_or("false"));
        (stop.text("stopwords") != Some("_none_")).then_some(stop)
    };
    let stemmer = |language: &str| Some(plain("stemmer").with("language", language));
    let elision =
        |articles| Some(plain("elision").with("articles", articles).with("articles_case", "true"));
    let exclusions = analyzer.list("stem_exclusion").map(|words| {
        plain("keyword_marker")
            .with("keywords", &serde_json::Value::from(words).to_string())
            .with("ignore_case", analyzer.text("stem_exclusion_case").unwrap_or("false"))
    });
    let lowercase = Some(plain("lowercase"));

    let name = analyzer.type_name();
    let tokenizer = match name {
        "standard" | "default" => inheriting("standard", &["max_token_length"]),
        "simple" | "stop" => plain("letter"),
        "whitespace" | "keyword" => plain(name),
        "pattern" => inheriting("pattern", &["pattern", "flags"]),
        _ => plain("standard"),
    };
    let filters = match name {
        "standard" | "default" => vec![lowercase, stop("none")],
        "simple" => vec![lowercase],
        "whitespace" | "keyword" => vec![],
        "stop" | "chinese" => vec![lowercase, stop("english")],
        "pattern" => {
            vec![lowercase.filter(|_| analyzer.text("lowercase") != Some("false")), stop("none")]
        }
        "fingerprint" => {
            let fingerprint = inheriting("fingerprint", &["separator", "max_output_size"]);
            vec![lowercase, Some(plain("asciifolding")), stop("none"), Some(fingerprint)]
        }
        "snowball" => {
            let language = analyzer.text("language").or(analyzer.text("name")).unwrap_or("English");
            let stop_words = match language {
                "English" | "Dutch" | "French" | "German" => language.to_lowercase(),
                "German2" => "german".into(),
                _ => "none".into(),
            };
            vec![
                stemmer("possessive_english").filter(|_| matches!(language, "English" | "Porter")),
                if language == "Turkish" {
                    lowercase.map(|it| it.with("language", "turkish"))
                } else {
                    lowercase
                },
                stop(&stop_words),
                Some(plain("snowball").with("language", language)),
            ]
        }
        "cjk" => vec![Some(plain("cjk_width")), lowercase, Some(plain("cjk_bigram")), stop("cjk")],
        "english" => {
            vec![stemmer("possessive_english"), lowercase, stop(name), exclusions, stemmer(name)]
        }
        "french" => vec![
            elision(FRENCH_ARTICLES),
            lowercase,
            stop(name),
            exclusions,
            stemmer("light_french"),
        ],
        "italian" => vec![
            elision(ITALIAN_ARTICLES),
            lowercase,
            stop(name),
            exclusions,
            stemmer("light_italian"),
        ],
        "german" => {
            let normalization = Some(plain("german_normalization"));
            vec![lowercase, stop(name), exclusions, normalization, stemmer("light_german")]
        }
        "dutch" => {
            let overrides = Some(plain("stemmer_override").with("rules", DUTCH_STEMS));
            vec![lowercase, stop(name), exclusions, overrides, stemmer(name)]
        }
        "portuguese" | "spanish" => {
            vec![lowercase, stop(name), exclusions, stemmer(&format!("light_{name}"))]
        }
        "danish" | "finnish" | "hungarian" | "norwegian" | "russian" | "swedish" => {
            vec![lowercase, stop(name), exclusions, stemmer(name)]
        }
        _ => return Err(Error::unsupported(format!("the type [{}]", excerpt(name)))),
    };
    Ok((tokenizer, filters.into_iter().flatten().collect()))
}
