//! Highlighting, as Lucene's unified highlighter does it.
//!
//! The text of a field is analyzed again, and its tokens are compared with the terms and phrases of
//! the query (`matches.rs`). The matches are grouped into passages of whole sentences, and the best
//! passages are returned with tags around their matches (`passages.rs`, `boundaries.rs`).

mod boundaries;
mod matches;
mod passages;

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Map, Value};

use self::matches::QueryTerms;
use super::document::ParsedDocument;
use crate::json::{self, JsonOptions};
use crate::limits::{MAX_FETCHED_PATTERNS, MAX_HIT_DETAIL_BYTES};
use crate::mapping::FieldKind;
use crate::matcher::Searcher;
use crate::pattern::matches_pattern;
use crate::query::QueryPlan;
use crate::{Error, Result};

/// The length of a tag.
const MAX_TAG_BYTES: usize = 256;
const MAX_MATCHED_FIELDS: usize = 16;

/// The `highlight` of a request: field patterns, each with its options.
#[derive(Clone, Debug, Default)]
pub(super) struct HighlightRequest(Vec<(String, HighlightOptions)>);

#[derive(Clone, Debug)]
struct HighlightOptions {
    tags: [String; 2],
    escapes_html: bool,
    /// The length of a passage, in characters. With 0, a passage is one sentence.
    fragment_size: usize,
    /// With 0, each value is one passage.
    fragment_count: usize,
    splits_at_words: bool,
    orders_by_score: bool,
    /// How much of the text to return if nothing matches.
    no_match_size: usize,
    /// Analyze only this many characters, instead of rejecting a longer text.
    max_analyzed_chars: Option<usize>,
    requires_field_match: bool,
    /// Other fields with the same text, whose matches are highlighted too.
    matched_fields: Vec<String>,
    query: Option<Arc<Value>>,
}

impl HighlightRequest {
    pub fn parse(body: &Value) -> Result<Self> {
        let mut options = JsonOptions::new("highlight", body)?;
        let fields = options.take("fields").map(json::as_list).unwrap_or_default();
        let defaults = HighlightOptions {
            tags: ["<em>".into(), "</em>".into()],
            escapes_html: false,
            fragment_size: 100,
            fragment_count: 5,
            splits_at_words: false,
            orders_by_score: false,
            no_match_size: 0,
            max_analyzed_chars: None,
            requires_field_match: true,
            matched_fields: Vec::new(),
            query: None,
        }
        .overridden_by(options)?;

        let mut parsed = Vec::new();
        for group in fields {
            for (pattern, body) in json::object("fields", group)? {
                if parsed.len() == MAX_FETCHED_PATTERNS {
                    return Err(Error::illegal(format!(
                        "[highlight] may have at most {MAX_FETCHED_PATTERNS} fields"
                    )));
                }
                parsed.push((
                    pattern.clone(),
                    defaults.clone().overridden_by(JsonOptions::new("highlight", body)?)?,
                ));
            }
        }
        Ok(Self(parsed))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The queries of `highlight_query`.
    pub fn queries(&self) -> impl Iterator<Item = &Value> {
        self.0.iter().filter_map(|(_, options)| options.query.as_deref())
    }
}

impl HighlightOptions {
    fn overridden_by(mut self, mut options: JsonOptions<'_>) -> Result<Self> {
        if options.choice("tags_schema", &[("default", false), ("styled", true)])? == Some(true) {
            self.tags[0] = r#"<em class="hlt1">"#.into();
        }
        for (tag, key) in self.tags.iter_mut().zip(["pre_tags", "post_tags"]) {
            if let Some(first) = options.take(key).and_then(|tags| json::as_list(tags).first()) {
                *tag = json::text(key, first)?.into();
            }
            if tag.len() > MAX_TAG_BYTES {
                return Err(Error::illegal(format!(
                    "a tag in [{key}] may have at most {MAX_TAG_BYTES} bytes"
                )));
            }
        }
        let mut count =
            |key| Ok::<_, Error>(options.parsed::<i32>(key)?.map(|it| it.max(0) as usize));
        self.fragment_size = count("fragment_size")?.unwrap_or(self.fragment_size);
        self.fragment_count = count("number_of_fragments")?.unwrap_or(self.fragment_count);
        self.no_match_size = count("no_match_size")?.unwrap_or(self.no_match_size);
        // Elasticsearch and OpenSearch each have their own name for this.
        let max_analyzed = count("max_analyzed_offset")?.or(count("max_analyzer_offset")?);
        self.max_analyzed_chars = max_analyzed.filter(|it| *it > 0).or(self.max_analyzed_chars);
        let mut choice = |key, [no, yes]: [&str; 2], default| {
            Ok::<_, Error>(options.choice(key, &[(no, false), (yes, true)])?.unwrap_or(default))
        };
        self.escapes_html = choice("encoder", ["default", "html"], self.escapes_html)?;
        self.splits_at_words =
            choice("boundary_scanner", ["sentence", "word"], self.splits_at_words)?;
        self.orders_by_score = choice("order", ["none", "score"], self.orders_by_score)?;
        self.requires_field_match =
            choice("require_field_match", ["false", "true"], self.requires_field_match)?;
        if let Some(names) = options.take("matched_fields").map(json::as_list) {
            let names =
                names.iter().map(|name| json::text("matched_fields", name).map(Cow::into_owned));
            self.matched_fields = names.take(MAX_MATCHED_FIELDS + 1).collect::<Result<_>>()?;
            if self.matched_fields.len() > MAX_MATCHED_FIELDS {
                return Err(Error::illegal(format!(
                    "[matched_fields] may name at most {MAX_MATCHED_FIELDS} fields"
                )));
            }
        }
        self.query = options.take("highlight_query").map(|it| it.clone().into()).or(self.query);
        // The other highlighters mark the same words, and differ in where they cut passages. These
        // options apply only to them.
        options.allow_only("type", &["unified", "plain", "fvh"])?;
        options.ignore(&[
            "fragmenter",
            "phrase_limit",
            "boundary_chars",
            "boundary_max_scan",
            "force_source",
            "fragment_offset",
        ]);
        // Sentences and words are split by the same rules in every language.
        options.ignore(&["boundary_scanner_locale"]);
        options.finish().map(|()| self)
    }
}

struct HighlightedField<'a> {
    name: &'a str,
    node_id: usize,
    is_text: bool,
    options: &'a HighlightOptions,
    /// For this field and each of its `matched_fields`, its type and what the query looks for in it.
    searched: Vec<(&'a FieldKind, QueryTerms)>,
}

/// Highlights the fields of one index for one query.
pub(super) struct Highlighter<'a> {
    fields: Vec<HighlightedField<'a>>,
    max_chars: usize,
}

impl<'a> Highlighter<'a> {
    pub fn new(
        request: &'a HighlightRequest,
        query: &QueryPlan,
        searcher: &Searcher<'a>,
    ) -> Result<Self> {
        let mapping = searcher.mapping;
        let mut fields = indexmap::IndexMap::<&str, HighlightedField<'a>>::new();
        for (pattern, options) in &request.0 {
            searcher.check()?;
            let own_query = options.query.as_ref().map(|it| searcher.compile(it)).transpose()?;
            let query = own_query.as_ref().unwrap_or(query);
            // Without `require_field_match`, every field looks for the same terms.
            let any_field = (!options.requires_field_match).then(|| QueryTerms::of(query, None));
            let search = |path: &str| {
                let kind = mapping.field(path)?.kind();
                let terms =
                    || any_field.clone().unwrap_or_else(|| QueryTerms::of(query, Some(path)));
                matches!(kind, FieldKind::Text { .. } | FieldKind::Keyword { .. })
                    .then(|| (kind, terms()))
            };
            for (name, node_id, field) in
                mapping.named_fields().filter(|(name, ..)| matches_pattern(pattern, name))
            {
                let Some(own) = search(mapping.path(node_id)) else { continue };
                let others = options
                    .matched_fields
                    .iter()
                    .filter(|it| *it != name)
                    .filter_map(|it| search(mapping.resolve(it)));
                let is_text = matches!(field.kind(), FieldKind::Text { .. });
                let searched = [own].into_iter().chain(others).collect();
                fields.insert(name, HighlightedField { name, node_id, is_text, options, searched });
            }
        }
        let can_match = |field: &HighlightedField<'_>| {
            field.options.no_match_size > 0 || field.searched.iter().any(|(_, it)| !it.is_empty())
        };
        Ok(Self {
            fields: fields.into_values().filter(can_match).collect(),
            max_chars: mapping.settings().max_highlighted_chars,
        })
    }

    pub fn node_ids(&self) -> impl Iterator<Item = usize> {
        self.fields.iter().map(|field| field.node_id)
    }

    /// Returns the passages of the fields inside a nested object, or in the entire document.
    pub fn highlight(
        &self,
        document: &ParsedDocument<'_>,
        object: Option<usize>,
        searcher: &Searcher<'_>,
    ) -> Result<Map<String, Value>> {
        let mut highlighted = Map::new();
        let mut remaining_bytes = MAX_HIT_DETAIL_BYTES;
        for HighlightedField { name, node_id, is_text, options, searched } in &self.fields {
            searcher.check()?;
            let values: Vec<&str> =
                document.values(object, *node_id).filter_map(|it| it.text()).collect();
            let limit = options.max_analyzed_chars.unwrap_or(usize::MAX);
            if limit.min(values.iter().map(|it| it.chars().count()).sum()) > self.max_chars {
                return Err(Error::illegal(format!(
                    "The length of [{name}] field of [{}] doc has exceeded [{}] - maximum allowed to be analyzed \
                     for highlighting. Set [max_analyzed_offset] in the request to highlight only its start, or \
                     raise the [index.highlight.max_analyzed_offset] index level setting.",
                    document.stored.id, self.max_chars
                )));
            }

            let analyzed = truncate(&values, limit);
            let mut found = Vec::new();
            for (kind, terms) in searched {
                found.extend(terms.find(kind, &analyzed)?);
            }
            let passages =
                passages::select(&values, found, *is_text, options, &mut remaining_bytes)?;
            if !passages.is_empty() {
                highlighted.insert((*name).into(), passages.into());
            }
        }
        Ok(highlighted)
    }
}

/// Keeps the first `limit` characters of some values.
fn truncate<'v>(values: &[&'v str], mut limit: usize) -> Vec<&'v str> {
    let keep = |value: &&'v str| {
        let end = value.char_indices().nth(limit).map_or(value.len(), |(at, _)| at);
        limit -= value[..end].chars().count();
        &value[..end]
    };
    values.iter().map(keep).collect()
}
