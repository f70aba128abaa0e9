//! The filters that choose among the tokens of a value, or treat them by their types.

use std::collections::BTreeSet;
use std::mem::take;

use super::StreamFilter;
use crate::definition::{Definition, invalid};
use crate::error::Result;
use crate::stream::{Run, Size, Stream, Term, kind};
use crate::unicode::units;

/// Keeps the tokens that `keep` accepts. The others leave holes.
pub(super) fn retain(input: Stream, mut keep: impl FnMut(&mut Term) -> bool) -> Result<Stream> {
    let mut output = Stream::after(&input);
    let mut holes = 0;
    for mut term in input.terms {
        if keep(&mut term) {
            term.increment += take(&mut holes);
            output.push(term)?;
        } else {
            holes += term.increment;
        }
    }
    output.trailing_holes += holes;
    Ok(output)
}

/// `unique` and `remove_duplicates`. A duplicate leaves no hole.
pub(super) struct Unique {
    is_per_position: bool,
}

impl Unique {
    pub fn parse(definition: &Definition) -> Result<Self> {
        let is_per_position = definition.type_name() == "remove_duplicates"
            || definition.flag("only_on_same_position", false)?;
        Ok(Self { is_per_position })
    }
}

impl StreamFilter for Unique {
    fn apply(&self, mut stream: Stream, _: &mut Run) -> Result<Stream> {
        let mut seen = BTreeSet::new();
        stream.terms.retain(|term| {
            if self.is_per_position && term.increment > 0 {
                seen.clear();
            }
            seen.insert(term.text.clone())
        });
        Ok(stream)
    }

    fn bound(&self, input: Size) -> Size {
        input
    }
}

pub(super) const WITHOUT_DUPLICATES: Unique = Unique { is_per_position: true };

pub(super) struct Limit(usize);

impl Limit {
    pub fn parse(definition: &Definition) -> Result<Self> {
        definition.number("max_token_count", 1, 1..=i32::MAX as usize).map(Self)
    }
}

impl StreamFilter for Limit {
    fn apply(&self, mut stream: Stream, _: &mut Run) -> Result<Stream> {
        if stream.terms.len() >= self.0 {
            stream.terms.truncate(self.0);
            stream.trailing_holes = 0;
        }
        Ok(stream)
    }

    fn bound(&self, input: Size) -> Size {
        input
    }
}

pub(super) struct KeepTypes {
    kinds: BTreeSet<String>,
    includes: bool,
}

impl KeepTypes {
    pub fn parse(definition: &Definition) -> Result<Self> {
        let includes = match definition.text("mode").unwrap_or("include").to_lowercase().as_str() {
            "include" => true,
            "exclude" => false,
            other => return Err(invalid("mode", other, "include or exclude")),
        };
        Ok(Self { kinds: definition.required_list("types")?.into_iter().collect(), includes })
    }
}

impl StreamFilter for KeepTypes {
    fn apply(&self, input: Stream, _: &mut Run) -> Result<Stream> {
        retain(input, |term| self.kinds.contains(term.kind) == self.includes)
    }

    fn bound(&self, input: Size) -> Size {
        input
    }
}

/// `classic`, which shortens acronyms and possessives. It needs their types, so it is not a
/// [`TermFilter`](super::TermFilter).
pub(super) struct Classic;

impl StreamFilter for Classic {
    fn apply(&self, mut stream: Stream, _: &mut Run) -> Result<Stream> {
        for Term { text, kind, .. } in &mut stream.terms {
            match *kind {
                kind::ACRONYM => text.retain(|it| it != '.'),
                kind::APOSTROPHE if text.ends_with("'s") || text.ends_with("'S") => {
                    text.truncate(text.len() - 2);
                }
                _ => {}
            }
        }
        Ok(stream)
    }

    fn bound(&self, input: Size) -> Size {
        input
    }
}

/// Joins the distinct tokens, in sorted order, into one.
pub(super) struct Fingerprint {
    separator: String,
    max_units: usize,
}

impl Fingerprint {
    pub fn parse(definition: &Definition) -> Result<Self> {
        Ok(Self {
            separator: definition.char("separator", ' ')?.into(),
            max_units: definition.number("max_output_size", 255, 1..=i32::MAX as usize)?,
        })
    }
}

impl StreamFilter for Fingerprint {
    fn apply(&self, input: Stream, run: &mut Run) -> Result<Stream> {
        let mut words = Vec::from_iter(input.terms.iter().map(|term| term.text.as_str()));
        words.sort_by(|one, other| one.encode_utf16().cmp(other.encode_utf16()));
        words.dedup();
        let joined = words.join(&self.separator);
        let mut output = Stream::after(&input);
        if !words.is_empty() && units(&joined) <= self.max_units {
            output.push(Term::new(joined, 0..run.original.len(), "fingerprint"))?;
        }
        Ok(output)
    }

    fn bound(&self, input: Size) -> Size {
        input.padded(self.separator.len())
    }
}
