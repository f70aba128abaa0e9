//! The requests of `_analyze`, which shows the tokens of a text.

mod report;

use report::Report;
use serde_json::{Map, Value};

use crate::analyzer::Analyzer;
use crate::builder::{Recipe, Reference};
use crate::definition::Definition;
use crate::error::{Error, Result, excerpt};
use crate::limits::MAX_INSPECTED_BYTES;
use crate::settings::Analysis;
use crate::tokenizer::Tokenizer;

/// The positions between the values of a field, unless its mapping or its analyzer sets them.
const DEFAULT_POSITION_GAP: u32 = 100;

/// The body of an `_analyze` request.
#[derive(Default)]
pub struct AnalyzeRequest {
    texts: Vec<String>,
    analyzer: Option<String>,
    normalizer: Option<String>,
    field: Option<String>,
    recipe: Recipe,
    explains: bool,
    /// The attributes of each token to explain. All of them, if this is empty.
    attributes: Vec<String>,
}

impl AnalyzeRequest {
    /// Reads and validates a body.
    pub fn parse(body: &Map<String, Value>) -> Result<Self> {
        let mut request = Self::default();
        for (name, value) in body.iter().filter(|(_, value)| !value.is_null()) {
            let invalid = |expected| Error::new(format!("[{name}] must be {expected}"));
            let text = |value: &Value| match value {
                Value::String(text) => Ok(text.clone()),
                Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
                _ => Err(invalid("a string")),
            };
            let reference = |value: &Value| match value {
                Value::String(name) => Ok(Reference::Named(name.clone())),
                Value::Object(object) => Ok(Reference::Inline(Definition::from_json(object))),
                _ => Err(invalid("a name or a definition")),
            };
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter();
            match name.as_str() {
                "text" => request.texts = items.map(text).collect::<Result<_>>()?,
                "analyzer" => request.analyzer = Some(text(value)?),
                "normalizer" => request.normalizer = Some(text(value)?),
                "field" => request.field = Some(text(value)?),
                "tokenizer" => request.recipe.tokenizer = Some(reference(value)?),
                "filter" => request.recipe.filters = items.map(reference).collect::<Result<_>>()?,
                "char_filter" => {
                    request.recipe.char_filters = items.map(reference).collect::<Result<_>>()?;
                }
                "explain" => {
                    request.explains =
                        text(value)?.parse().map_err(|_| invalid("true or false"))?;
                }
                "attributes" => request.attributes = items.map(text).collect::<Result<_>>()?,
                _ => return Err(Error::new(format!("unknown field [{}]", excerpt(name)))),
            }
        }
        request.validate()?;
        Ok(request)
    }

    fn validate(&self) -> Result<()> {
        let names = [&self.analyzer, &self.normalizer].into_iter().flatten().count();
        if self.texts.is_empty() {
            Err(Error::new("text is missing"))
        } else if self.texts.iter().map(|text| text.len() + 1).sum::<usize>() > MAX_INSPECTED_BYTES
        {
            Err(Error::new(format!("[text] must be shorter than {MAX_INSPECTED_BYTES} bytes")))
        } else if names + usize::from(self.has_recipe()) > 1 {
            Err(Error::new("cannot define extra components on a named analyzer or normalizer"))
        } else if self.field.is_some() && self.has_recipe() {
            Err(Error::new("cannot define extra components on a field-specific analyzer"))
        } else {
            Ok(())
        }
    }

    fn has_recipe(&self) -> bool {
        let Recipe { char_filters, tokenizer, filters } = &self.recipe;
        tokenizer.is_some() || !char_filters.is_empty() || !filters.is_empty()
    }

    /// The field whose analyzer the request asks for, unless it also names another one.
    pub fn field(&self) -> Option<&str> {
        self.field.as_deref().filter(|_| self.analyzer.is_none() && self.normalizer.is_none())
    }

    /// Returns the response. `index` has the settings of the request's index, if it has one, and
    /// `of_field` is the analyzer of [`Self::field`] there.
    pub fn run(&self, index: Option<&Analysis>, of_field: Option<Analyzer>) -> Result<Value> {
        let analysis = index.cloned().unwrap_or_default();
        let analyzer = match (&self.analyzer, &self.normalizer) {
            (Some(name), _) => analysis.analyzer(name)?,
            (_, Some(name)) => analysis.normalizer(name)?,
            _ if self.has_recipe() => {
                Analyzer(analysis.builder()?.chain(&self.recipe, None)?.into())
            }
            _ if self.field.is_some() => of_field.ok_or_else(|| {
                Error::new("analysis based on a specific field requires an index")
            })?,
            _ => analysis.analyzer(if index.is_some() { "default" } else { "standard" })?,
        };
        let chain = &*analyzer.0;
        // Elasticsearch leaves no gap with a built-in analyzer outside an index, with a normalizer
        // or a keyword field, or when it explains the steps of a request's own analyzer.
        let has_gap = if self.has_recipe() { !self.explains } else { index.is_some() };
        let is_keyword = matches!(chain.tokenizer.component, Tokenizer::Keyword);
        let has_gap =
            has_gap && self.normalizer.is_none() && !(is_keyword && self.field().is_some());
        let default_gap = if has_gap { DEFAULT_POSITION_GAP } else { 0 };
        let mut report = Report::new(
            &self.texts,
            chain.position_gap.unwrap_or(default_gap),
            analysis.max_token_count()?,
        );
        if self.explains { report.explain(chain, &self.attributes) } else { report.tokens(chain) }
    }
}
