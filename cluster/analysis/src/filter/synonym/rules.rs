//! Reads synonym rules in the formats of Solr and WordNet.

use std::collections::BTreeMap;

use crate::definition::{Definition, invalid};
use crate::error::{Error, Result, excerpt};
use crate::limits::{MAX_SYNONYM_PAIRS, MAX_SYNONYM_WORDS};
use crate::stream::{Size, Stream, Term};

/// The words of one side of a rule, after analysis.
pub(super) type Phrase = Vec<String>;

/// What a phrase is replaced with.
#[derive(Default)]
pub(super) struct Entry {
    /// Indices of phrases, in the order of the rules.
    pub outputs: Vec<usize>,
    pub keeps_original: bool,
}

/// A trie of words. The root is the first node.
#[derive(Default)]
struct Node {
    children: BTreeMap<String, usize>,
    entry: Entry,
}

pub(super) struct Rules {
    nodes: Vec<Node>,
    pub phrases: Vec<Phrase>,
    pub pairs: usize,
}

/// Phrases that are equivalent, or that are replaced with `outputs`.
struct Rule<'a> {
    source: &'a str,
    inputs: Vec<String>,
    outputs: Option<Vec<String>>,
}

impl Rules {
    pub fn parse(
        definition: &Definition,
        analyze: &dyn Fn(&str) -> Result<Stream>,
    ) -> Result<Self> {
        let is_lenient = definition.flag("lenient", false)?;
        let expands = definition.flag("expand", true)?;
        let items = definition.required_list("synonyms")?;
        let lines = items.iter().flat_map(|item| item.lines()).filter(|line| !line.is_empty());
        let parsed = match definition.text("format").unwrap_or("solr").to_lowercase().as_str() {
            "solr" => lines.filter(|it| !it.starts_with('#')).map(parse_solr).collect(),
            "wordnet" => parse_wordnet(lines),
            other => Err(invalid("format", other, "solr or wordnet")),
        };

        let mut rules = Self { nodes: vec![Node::default()], phrases: Vec::new(), pairs: 0 };
        let mut known = BTreeMap::new();
        let mut size = Size { tokens: 0, bytes: 0 };
        for Rule { source, inputs, outputs } in parsed? {
            let mut intern = |text: &String| {
                let phrase = match to_phrase(text, analyze(text)?) {
                    Err(_) if is_lenient => return Ok(None),
                    other => other.map_err(|error| error.within(describe(source)))?,
                };
                size.tokens += phrase.len();
                size.bytes += phrase.iter().map(String::len).sum::<usize>();
                size.check()?;
                Ok(Some(*known.entry(phrase).or_insert_with_key(|phrase| {
                    rules.phrases.push(phrase.clone());
                    rules.phrases.len() - 1
                })))
            };
            let mut intern_all =
                |texts: &[String]| texts.iter().map(&mut intern).collect::<Result<Vec<_>>>();
            let inputs = intern_all(&inputs)?;
            match outputs.as_deref().map(intern_all).transpose()? {
                Some(outputs) => rules.add(&inputs, &outputs, false)?,
                None if expands => rules.add(&inputs, &inputs, true)?,
                None => rules.add(&inputs, &inputs[..inputs.len().min(1)], false)?,
            }
        }
        for Node { entry, .. } in &mut rules.nodes {
            let mut seen = std::collections::BTreeSet::new();
            entry.outputs.retain(|output| seen.insert(*output));
        }
        Ok(rules)
    }

    /// Maps each input to each output. A phrase is `None` if a lenient filter has skipped it.
    fn add(
        &mut self,
        inputs: &[Option<usize>],
        outputs: &[Option<usize>],
        is_group: bool,
    ) -> Result<()> {
        self.pairs += inputs.len() * outputs.len();
        if self.pairs > MAX_SYNONYM_PAIRS {
            return Err(Error::new(format!(
                "the rules expand to more than {MAX_SYNONYM_PAIRS} pairs"
            )));
        }
        for (at, input) in inputs.iter().enumerate() {
            let Some(input) = input else { continue };
            let mut node = 0;
            for word in &self.phrases[*input] {
                let next = self.nodes.len();
                node = *self.nodes[node].children.entry(word.clone()).or_insert(next);
                self.nodes.extend((node == next).then(Node::default));
            }
            let entry = &mut self.nodes[node].entry;
            let others = outputs.iter().enumerate().filter(|(other, _)| !is_group || *other != at);
            for output in others.filter_map(|(_, output)| *output) {
                entry.outputs.push(output);
                entry.keeps_original |= is_group;
            }
        }
        Ok(())
    }

    /// Finds the longest phrase that `terms` start with. Returns its length and its entry.
    pub fn longest_match(&self, terms: &[Term]) -> Option<(usize, &Entry)> {
        let path = terms.iter().scan(&self.nodes[0], |node, term| {
            *node = &self.nodes[*node.children.get(&term.text)?];
            Some(&node.entry)
        });
        (1..).zip(path).filter(|(_, entry)| !entry.outputs.is_empty()).last()
    }

    /// The most tokens and bytes that one match adds.
    pub fn largest_output(&self) -> Size {
        let size = |phrase: &Phrase| (phrase.len(), phrase.iter().map(String::len).sum::<usize>());
        let sizes = Vec::from_iter(self.phrases.iter().map(size));
        self.nodes.iter().fold(Size { tokens: 0, bytes: 0 }, |largest, node| {
            let outputs = || node.entry.outputs.iter().map(|it| sizes[*it]);
            Size {
                tokens: largest.tokens.max(outputs().map(|it| it.0).sum()),
                bytes: largest.bytes.max(outputs().map(|it| it.1).sum()),
            }
        })
    }
}

fn describe(rule: &str) -> String {
    format!("invalid synonym rule [{}]", excerpt(rule))
}

fn to_phrase(text: &str, stream: Stream) -> Result<Phrase> {
    let problem = match &stream.terms[..] {
        [] => "is completely eliminated by the analyzer".into(),
        terms if terms.len() > MAX_SYNONYM_WORDS => {
            format!("has more than {MAX_SYNONYM_WORDS} words")
        }
        terms if terms.iter().any(|it| it.text.is_empty()) => "has an empty token".into(),
        terms if terms.iter().any(|it| it.increment != 1) => {
            "has a token that the analyzer removes or repeats".to_owned()
        }
        _ => return Ok(stream.terms.into_iter().map(|term| term.text).collect()),
    };
    Err(Error::new(format!("[{}] {problem}", excerpt(text))))
}

/// Reads `a, b, c` or `a, b => c, d`.
fn parse_solr(source: &str) -> Result<Rule<'_>> {
    let phrases = |side: &str| {
        let unescape = |phrase: &str| {
            let mut chars = phrase.chars();
            let next =
                || chars.next().map(|it| if it == '\\' { chars.next().unwrap_or(it) } else { it });
            std::iter::from_fn(next).collect::<String>().trim().to_owned()
        };
        split_unescaped(side, ",").into_iter().map(unescape).collect()
    };
    match split_unescaped(source, "=>")[..] {
        [] | [_] => Ok(Rule { source, inputs: phrases(source), outputs: None }),
        [from, to] => Ok(Rule { source, inputs: phrases(from), outputs: Some(phrases(to)) }),
        _ => Err(Error::new("it has more than one [=>]").within(describe(source))),
    }
}

/// Splits at each separator that no backslash precedes, and leaves out empty parts.
fn split_unescaped<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut chars = text.char_indices();
    while let Some((at, char)) = chars.next() {
        if char == '\\' {
            chars.next();
        } else if text[at..].starts_with(separator) {
            parts.push(&text[start..at]);
            start = at + separator.len();
        }
    }
    parts.push(&text[start..]);
    parts.retain(|part| !part.is_empty());
    parts
}

/// Reads lines such as `s(100000001,1,'word',n,1,0).`, where neighbours with one id are synonyms.
fn parse_wordnet<'a>(lines: impl Iterator<Item = &'a str>) -> Result<Vec<Rule<'a>>> {
    let mut rules: Vec<Rule> = Vec::new();
    let mut last_id = None;
    for source in lines {
        let word = source.split_once('\'').and_then(|(_, rest)| rest.rsplit_once('\''));
        let (id, (word, _)) =
            source.get(2..11).zip(word).ok_or_else(|| Error::new(describe(source)))?;
        let word = word.replace("''", "'");
        match rules.last_mut().filter(|_| last_id == Some(id)) {
            Some(rule) => rule.inputs.push(word),
            None => rules.push(Rule { source, inputs: vec![word], outputs: None }),
        }
        last_id = Some(id);
    }
    Ok(rules)
}
