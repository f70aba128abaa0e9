//! The type and parameters of one analyzer, tokenizer or filter.
//!
//! Elasticsearch ignores parameters that it does not know, and programs rely on that, so they are
//! ignored here too.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde_json::{Map, Value};

use crate::error::{Error, Result, excerpt};

/// Values are kept as index settings keep them: as text, with a list as its JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Definition {
    pub params: BTreeMap<String, String>,
    /// Whether a component is used by the name of its type, which gives a few other defaults.
    pub is_built_in: bool,
}

impl Definition {
    pub fn of_type(name: &str) -> Self {
        Self::default().with("type", name)
    }

    pub fn built_in(name: &str) -> Self {
        Self { is_built_in: true, ..Self::of_type(name) }
    }

    pub fn from_json(object: &Map<String, Value>) -> Self {
        let given = object.iter().filter(|(_, value)| !value.is_null());
        let params = given.map(|(name, value)| (name.clone(), as_text(value))).collect();
        Self { params, is_built_in: false }
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.params.insert(name.into(), value.into());
        self
    }

    /// Copies the named parameters of `other`, where it has them.
    pub fn inherit(self, other: &Self, names: &[&str]) -> Self {
        let given = names.iter().filter_map(|name| Some((name, other.text(name)?)));
        given.fold(self, |all, (name, value)| all.with(name, value))
    }

    pub fn type_name(&self) -> &str {
        self.text("type").unwrap_or_default()
    }

    pub fn size_bytes(&self) -> usize {
        self.params.iter().map(|(name, value)| name.len() + value.len()).sum()
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.params.get(name).map(String::as_str)
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        self.text(name).ok_or_else(|| missing(name))
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        self.text(name).map_or(Ok(default), |value| {
            value.parse().map_err(|_| invalid(name, value, "true or false"))
        })
    }

    pub fn number(
        &self,
        name: &str,
        default: usize,
        range: RangeInclusive<usize>,
    ) -> Result<usize> {
        self.text(name).map_or(Ok(default), |value| {
            let number = value.parse().ok().filter(|it| range.contains(it));
            let expected = || format!("from {} to {}", range.start(), range.end());
            number.ok_or_else(|| invalid(name, value, &expected()))
        })
    }

    pub fn char(&self, name: &str, default: char) -> Result<char> {
        self.text(name).map_or(Ok(default), |value| {
            value.parse().map_err(|_| invalid(name, value, "one character"))
        })
    }

    /// Reads a JSON list, or a text with commas between its items.
    pub fn list(&self, name: &str) -> Option<Vec<String>> {
        let Some(value) = self.text(name) else { return self.numbered_list(name) };
        Some(match serde_json::from_str::<Vec<Value>>(value) {
            Ok(items) => items.iter().map(as_text).collect(),
            Err(_) if value.is_empty() => Vec::new(),
            Err(_) => value.split(',').map(|item| item.trim().to_owned()).collect(),
        })
    }

    /// Reads a list in the old form of settings: `filter.0`, `filter.1` and so on.
    fn numbered_list(&self, name: &str) -> Option<Vec<String>> {
        let items = (0..).map_while(|number| self.params.get(&format!("{name}.{number}")).cloned());
        Some(Vec::from_iter(items)).filter(|items| !items.is_empty())
    }

    pub fn required_list(&self, name: &str) -> Result<Vec<String>> {
        self.list(name).ok_or_else(|| missing(name))
    }

    /// Rejects a parameter that would change the result in Elasticsearch.
    pub fn reject(&self, name: &str) -> Result<()> {
        self.text(name).map_or(Ok(()), |_| Err(Error::unsupported(format!("[{name}]"))))
    }

    /// Nodes must agree on every token, which files on their disks would not guarantee.
    pub fn reject_files(&self) -> Result<()> {
        match self.params.keys().find(|name| name.ends_with("_path")) {
            Some(name) => Err(Error::new(format!(
                "[{}] is not supported, because Pawl reads no analysis files; give the list inline",
                excerpt(name)
            ))),
            None => Ok(()),
        }
    }
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn missing(name: &str) -> Error {
    Error::new(format!("[{name}] is required"))
}

pub(crate) fn invalid(name: &str, value: &str, expected: &str) -> Error {
    Error::new(format!("[{name}] must be {expected}, but is [{}]", excerpt(value)))
}

/// Splits a rule such as `a => b` at its last arrow, and decodes the escapes in both sides.
pub(crate) fn parse_mapping(rule: &str) -> Result<(String, String)> {
    let sides = rule.rsplit_once("=>").and_then(|(from, to)| {
        let [from, to] = [from, to].map(|side| unescape(side.trim_matches(|it| it <= ' ')));
        from.filter(|from| !from.is_empty()).zip(to)
    });
    sides.ok_or_else(|| Error::new(format!("invalid mapping rule [{}]", excerpt(rule))))
}

/// Decodes Java's escapes, such as `\n` and `\u0020`.
pub(crate) fn unescape(text: &str) -> Option<String> {
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(char) = chars.next() {
        let char = match char {
            '\\' => match chars.next()? {
                'u' => {
                    let (digits, rest) = chars.as_str().split_at_checked(4)?;
                    units.push(u16::from_str_radix(digits, 16).ok()?);
                    chars = rest.chars();
                    continue;
                }
                'n' => '\n',
                't' => '\t',
                'r' => '\r',
                'b' => '\u{8}',
                'f' => '\u{c}',
                other => other,
            },
            plain => plain,
        };
        units.extend_from_slice(char.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

/// The index settings that bound the definitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IndexLimits {
    pub max_ngram_diff: usize,
    pub max_shingle_diff: usize,
}

/// Reads `min_gram` and `max_gram`, for a tokenizer or a filter.
pub(crate) fn gram_sizes(definition: &Definition, default_max: usize) -> Result<(usize, usize)> {
    let sizes = 1..=crate::limits::MAX_CONFIGURED_LENGTH;
    let min = definition.number("min_gram", 1, sizes.clone())?;
    let max = definition.number("max_gram", default_max, sizes)?;
    if min > max {
        return Err(Error::new("[min_gram] must not be greater than [max_gram]"));
    }
    Ok((min, max))
}

impl IndexLimits {
    /// The spelling `nGram` predates the limit, and the programs that use it do not raise it.
    pub fn check_ngram(self, definition: &Definition, (min, max): (usize, usize)) -> Result<()> {
        if definition.type_name() != "ngram" || max - min <= self.max_ngram_diff {
            return Ok(());
        }
        Err(Error::new(format!(
            "The difference between max_gram and min_gram in NGram Tokenizer must be less than or \
             equal to: [{}] but was [{}]. This limit can be set by changing the \
             [index.max_ngram_diff] index level setting.",
            self.max_ngram_diff,
            max - min
        )))
    }
}
