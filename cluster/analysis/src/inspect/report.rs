//! The responses of `_analyze`.

use serde_json::{Value, json};

use crate::analyzer::{Chain, Step};
use crate::char_filter::FilteredText;
use crate::error::{Error, Result};
use crate::filter::Filter;
use crate::limits::{MAX_INSPECTED_OUTPUT_BYTES, MAX_INSPECTED_TOKENS};
use crate::stream::{Run, Stream, Term};

pub(super) struct Report<'a> {
    texts: &'a [String],
    position_gap: u32,
    /// The most tokens that one step may show.
    max_tokens: usize,
    shown_tokens: usize,
    shown_bytes: usize,
}

/// The tokens of one step, over all texts.
#[derive(Default)]
struct Listing {
    tokens: Vec<Value>,
    next_position: u64,
    /// The UTF-16 offset of the current text, as if all texts were joined with spaces.
    base_offset: usize,
    /// The attributes to add to each token.
    attributes: Vec<&'static str>,
}

impl<'a> Report<'a> {
    pub fn new(texts: &'a [String], position_gap: u32, max_tokens: usize) -> Self {
        Self { texts, position_gap, max_tokens, shown_tokens: 0, shown_bytes: 0 }
    }

    pub fn tokens(&mut self, chain: &Chain) -> Result<Value> {
        Ok(json!({ "tokens": self.final_tokens(chain, Listing::default())? }))
    }

    fn final_tokens(&mut self, chain: &Chain, mut listing: Listing) -> Result<Vec<Value>> {
        for text in self.texts {
            self.list(&chain.run(text, chain.filters())?, &utf16_offsets(text), &mut listing)?;
        }
        Ok(listing.tokens)
    }

    /// Shows the output of each step.
    pub fn explain(&mut self, chain: &Chain, wanted: &[String]) -> Result<Value> {
        let listing = |filters: &[Step<Filter>]| {
            let mut attributes = vec!["bytes", "keyword", "positionLength", "termFrequency"];
            attributes.retain(|name| {
                (wanted.is_empty() || wanted.iter().any(|it| it.eq_ignore_ascii_case(name)))
                    && (*name != "keyword" || filters.iter().any(knows_keywords))
            });
            Listing { attributes, ..Listing::default() }
        };
        if let Some(name) = &chain.opaque_name {
            let tokens = self.final_tokens(chain, listing(&chain.filters))?;
            let analyzer = json!({ "name": name, "tokens": tokens });
            return Ok(json!({ "detail": { "custom_analyzer": false, "analyzer": analyzer } }));
        }

        let mut filtered_texts = vec![Vec::new(); chain.char_filters.len()];
        let mut listings =
            Vec::from_iter((0..=chain.filters.len()).map(|it| listing(&chain.filters[..it])));
        for text in self.texts {
            let mut run = Run::new(text);
            let mut filtered = FilteredText::new(text);
            for (step, texts) in chain.char_filters.iter().zip(&mut filtered_texts) {
                filtered.apply(&step.component, &mut run)?;
                self.account(&filtered.text)?;
                texts.push(filtered.text.to_string());
            }
            let offsets = utf16_offsets(text);
            let mut stream = chain.tokenize(&filtered, &mut run)?;
            self.list(&stream, &offsets, &mut listings[0])?;
            for (filter, listing) in chain.filters().zip(&mut listings[1..]) {
                stream = filter.apply(stream, &mut run)?;
                self.list(&stream, &offsets, listing)?;
            }
        }

        let char_filters = chain.char_filters.iter().zip(filtered_texts);
        let char_filters =
            char_filters.map(|(it, texts)| json!({ "name": it.name, "filtered_text": texts }));
        let names =
            [&chain.tokenizer.name].into_iter().chain(chain.filters.iter().map(|it| &it.name));
        let mut steps =
            names.zip(listings).map(|(name, it)| json!({ "name": name, "tokens": it.tokens }));
        Ok(json!({ "detail": {
            "custom_analyzer": true,
            "charfilters": Value::from_iter(char_filters),
            "tokenizer": steps.next(),
            "tokenfilters": Value::from_iter(steps),
        } }))
    }

    /// Adds the tokens of one text. `offsets` maps its bytes to UTF-16 units.
    fn list(&mut self, stream: &Stream, offsets: &[usize], listing: &mut Listing) -> Result<()> {
        if listing.tokens.len() + stream.terms.len() > self.max_tokens {
            return Err(Error::new(format!(
                "The number of tokens produced by calling _analyze has exceeded the allowed \
                 maximum of [{}]. This limit can be set by changing the \
                 [index.analyze.max_token_count] index level setting.",
                self.max_tokens
            )));
        }
        for term in &stream.terms {
            self.account(&term.text)?;
            listing.next_position = (listing.next_position + u64::from(term.increment)).max(1);
            let mut token = json!({
                "token": term.text,
                "start_offset": listing.base_offset + offsets[term.offsets.start],
                "end_offset": listing.base_offset + offsets[term.offsets.end],
                "type": term.kind,
                "position": listing.next_position - 1,
            });
            if term.position_length > 1 {
                token["positionLength"] = term.position_length.into();
            }
            for name in &listing.attributes {
                token[name] = attribute(term, name);
            }
            listing.tokens.push(token);
        }
        listing.next_position += u64::from(stream.trailing_holes) + u64::from(self.position_gap);
        listing.base_offset += offsets[offsets.len() - 1] + 1;
        Ok(())
    }

    fn account(&mut self, text: &str) -> Result<()> {
        self.shown_tokens += 1;
        self.shown_bytes += text.len();
        if self.shown_tokens > MAX_INSPECTED_TOKENS || self.shown_bytes > MAX_INSPECTED_OUTPUT_BYTES
        {
            return Err(Error::new(format!(
                "the response would have more than {MAX_INSPECTED_TOKENS} tokens or \
                 {MAX_INSPECTED_OUTPUT_BYTES} bytes of text"
            )));
        }
        Ok(())
    }
}

fn attribute(term: &Term, name: &str) -> Value {
    match name {
        "bytes" => {
            let bytes = Vec::from_iter(term.text.bytes().map(|byte| format!("{byte:x}")));
            format!("[{}]", bytes.join(" ")).into()
        }
        "keyword" => term.is_keyword.into(),
        "positionLength" => term.position_length.into(),
        _ => 1.into(),
    }
}

/// Whether Lucene's version of a filter gives tokens the attribute `keyword`.
fn knows_keywords(step: &Step<Filter>) -> bool {
    ["stem", "snowball", "keyword", "truncate", "word_delimiter"]
        .iter()
        .any(|it| step.type_name.contains(it))
}

/// The UTF-16 offset at each byte of a text, and at its end.
fn utf16_offsets(text: &str) -> Vec<usize> {
    let mut offsets = Vec::with_capacity(text.len() + 1);
    let mut units = 0;
    for char in text.chars() {
        offsets.extend(std::iter::repeat_n(units, char.len_utf8()));
        units += char.len_utf16();
    }
    offsets.push(units);
    offsets
}
