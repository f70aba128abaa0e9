//! Resolves the names in a definition, and builds the analyzer.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::Xxh3;

use crate::analyzer::{Analyzer, Chain, Step};
use crate::built_in;
use crate::char_filter::CharFilter;
use crate::definition::{Definition, IndexLimits};
use crate::error::{Error, Result, excerpt};
use crate::filter::{Filter, Multiplexer, Synonyms};
use crate::limits::{MAX_DEFINITION_BYTES, MAX_FILTERS};
use crate::tokenizer::Tokenizer;

/// What a compiled pattern counts as, against the limit on definitions.
const PATTERN_COST_BYTES: usize = 64 << 10;

/// The sections of the `analysis` settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Section {
    CharFilter,
    Tokenizer,
    Filter,
    Analyzer,
    Normalizer,
}

impl Section {
    pub const ALL: [Self; 5] =
        [Self::CharFilter, Self::Tokenizer, Self::Filter, Self::Analyzer, Self::Normalizer];

    pub fn name(self) -> &'static str {
        match self {
            Self::CharFilter => "char_filter",
            Self::Tokenizer => "tokenizer",
            Self::Filter => "filter",
            Self::Analyzer => "analyzer",
            Self::Normalizer => "normalizer",
        }
    }

    pub fn describe(self, name: &str) -> String {
        format!("{} [{}]", self.name(), excerpt(name))
    }
}

pub(crate) type Definitions = BTreeMap<(Section, String), Definition>;

#[derive(Clone)]
pub(crate) enum Reference {
    Named(String),
    Inline(Definition),
}

/// The steps of an analyzer or a normalizer, not yet resolved.
#[derive(Clone, Default)]
pub(crate) struct Recipe {
    pub char_filters: Vec<Reference>,
    /// A normalizer has none.
    pub tokenizer: Option<Reference>,
    pub filters: Vec<Reference>,
}

impl Recipe {
    fn listed_in(definition: &Definition) -> Self {
        let named = |list| {
            Vec::from_iter(definition.list(list).into_iter().flatten().map(Reference::Named))
        };
        Self {
            char_filters: named("char_filter"),
            tokenizer: definition.text("tokenizer").map(|name| Reference::Named(name.into())),
            filters: named("filter"),
        }
    }
}

/// Builds any number of analyzers, within one limit on the size of their definitions.
pub(crate) struct Builder<'a> {
    definitions: &'a Definitions,
    limits: IndexLimits,
    spent_bytes: usize,
    /// Covers the steps of the current analyzer.
    digest: Xxh3,
}

impl<'a> Builder<'a> {
    pub fn new(definitions: &'a Definitions, limits: IndexLimits) -> Self {
        Self { definitions, limits, spent_bytes: 0, digest: Xxh3::new() }
    }

    /// Builds what `name` stands for in any section, and drops it.
    pub fn check(&mut self, section: Section, name: &str) -> Result<()> {
        let named = Reference::Named(name.into());
        let mut recipe = Recipe { tokenizer: Some(keyword()), ..Recipe::default() };
        match section {
            Section::Analyzer => return self.analyzer(name).map(drop),
            Section::Normalizer => return self.normalizer(name).map(drop),
            Section::CharFilter => recipe.char_filters.push(named),
            Section::Tokenizer => recipe.tokenizer = Some(named),
            Section::Filter => recipe.filters.push(named),
        }
        self.chain(&recipe, None).map(drop)
    }

    pub fn analyzer(&mut self, name: &str) -> Result<Analyzer> {
        let definition = self.lookup(Section::Analyzer, name);
        let mut build = || {
            definition.reject_files()?;
            if !matches!(definition.type_name(), "" | "custom") {
                let (tokenizer, filters) = built_in::expand(&definition)?;
                let recipe = Recipe {
                    char_filters: Vec::new(),
                    tokenizer: Some(Reference::Inline(tokenizer)),
                    filters: filters.into_iter().map(Reference::Inline).collect(),
                };
                return Ok(Chain { opaque_name: Some(name.into()), ..self.chain(&recipe, None)? });
            }
            definition.required("tokenizer")?;
            let gap = definition.text("position_increment_gap").map(|_| {
                definition
                    .number("position_increment_gap", 0, 0..=i32::MAX as usize)
                    .map(|it| it as u32)
            });
            self.chain(&Recipe::listed_in(&definition), gap.transpose()?)
        };
        let chain =
            build().map_err(|error| explain(error, Section::Analyzer, name, &definition))?;
        Ok(Analyzer(chain.into()))
    }

    pub fn normalizer(&mut self, name: &str) -> Result<Analyzer> {
        let definition = self.lookup(Section::Normalizer, name);
        let chain = match definition.type_name() {
            "lowercase" => {
                let filters = vec![Reference::Inline(Definition::of_type("lowercase"))];
                let chain = self.chain(&Recipe { filters, ..Recipe::default() }, None);
                chain.map(|chain| Chain { opaque_name: Some(name.into()), ..chain })
            }
            "" | "custom" if !definition.is_built_in => definition
                .reject("tokenizer")
                .and_then(|()| self.chain(&Recipe::listed_in(&definition), None)),
            other => Err(Error::unsupported(format!("the type [{}]", excerpt(other)))),
        };
        let chain =
            chain.map_err(|error| explain(error, Section::Normalizer, name, &definition))?;
        Ok(Analyzer(chain.into()))
    }

    pub fn chain(&mut self, recipe: &Recipe, position_gap: Option<u32>) -> Result<Chain> {
        check_filter_count(recipe.char_filters.len() + recipe.filters.len())?;
        self.digest = Xxh3::new();
        self.digest.update(&position_gap.map_or(-1, i64::from).to_le_bytes());
        let is_normalizer = recipe.tokenizer.is_none();
        let not_normalizing = |kind: &str, name: &str| {
            Error::new(format!("Custom normalizer may not use {kind} [{}]", excerpt(name)))
        };

        let tokenizer = recipe.tokenizer.clone().unwrap_or_else(keyword);
        let mut chain = Chain {
            char_filters: Vec::new(),
            tokenizer: self.step(Section::Tokenizer, &tokenizer, |this, it| {
                Tokenizer::parse(it, this.limits)
            })?,
            filters: Vec::new(),
            normalizing: Vec::new(),
            opaque_name: None,
            position_gap,
            digest: 0,
        };
        if is_normalizer {
            chain.tokenizer.name = "keyword".into();
        }
        if matches!(chain.tokenizer.component, Tokenizer::Lowercase) {
            chain.normalizing.push(Filter::parse(&Definition::of_type("lowercase"), self.limits)?);
        }
        for reference in &recipe.char_filters {
            let step = self.step(Section::CharFilter, reference, |_, it| CharFilter::parse(it))?;
            if is_normalizer && !step.component.is_normalizing() {
                return Err(not_normalizing("char filter", &step.name));
            }
            chain.char_filters.push(step);
        }
        for reference in &recipe.filters {
            let mut step =
                self.step(Section::Filter, reference, |this, it| this.filter(it, &chain))?;
            let normalizing = step.component.normalizing(&step.type_name);
            if is_normalizer {
                step.component =
                    normalizing.clone().ok_or_else(|| not_normalizing("filter", &step.name))?;
            }
            chain.normalizing.extend(normalizing);
            chain.filters.push(step);
        }
        self.digest.update(&[u8::from(is_normalizer)]);
        Ok(Chain { digest: self.digest.digest128(), ..chain })
    }

    /// A name that the settings do not define is that of a built-in type.
    fn lookup(&self, section: Section, name: &str) -> Definition {
        let defined = self.definitions.get(&(section, name.to_owned())).cloned();
        defined.unwrap_or_else(|| Definition::built_in(name))
    }

    fn step<T>(
        &mut self,
        section: Section,
        reference: &Reference,
        parse: impl FnOnce(&mut Self, &Definition) -> Result<T>,
    ) -> Result<Step<T>> {
        let (name, definition) = match reference {
            Reference::Named(name) => (name.clone(), self.lookup(section, name)),
            Reference::Inline(it) => (format!("__anonymous__{}", it.type_name()), it.clone()),
        };
        self.digest.update(&[section as u8, definition.is_built_in.into()]);
        self.digest.update(serde_json::json!(definition.params).to_string().as_bytes());
        let build = || {
            definition.required("type")?;
            definition.reject_files()?;
            let has_pattern = definition.params.keys().any(|it| it.contains("pattern"));
            let patterns = definition.list("patterns").map_or(has_pattern.into(), |it| it.len());
            self.spend(definition.size_bytes() + patterns * PATTERN_COST_BYTES)?;
            parse(self, &definition)
        };
        let component = build().map_err(|error| explain(error, section, &name, &definition))?;
        Ok(Step { name, type_name: definition.type_name().into(), component })
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent_bytes += bytes;
        match self.spent_bytes > MAX_DEFINITION_BYTES {
            true => Err(Error::new(format!(
                "the definitions of the analyzers exceed {MAX_DEFINITION_BYTES} bytes in total"
            ))),
            false => Ok(()),
        }
    }

    /// Builds the filter that follows the steps of `chain`.
    fn filter(&mut self, definition: &Definition, chain: &Chain) -> Result<Filter> {
        match definition.type_name() {
            "synonym" | "synonym_graph" => {
                let earlier =
                    chain.filters.iter().map(|it| it.component.for_synonyms(&it.type_name));
                let earlier: Vec<Filter> =
                    earlier.filter_map(Result::transpose).collect::<Result<_>>()?;
                let synonyms = Synonyms::parse(definition, &|text| chain.run(text, &earlier))?;
                self.spend(synonyms.pairs() * size_of::<u32>())?;
                Ok(Filter::stream(synonyms))
            }
            "multiplexer" => self.multiplexer(definition),
            _ => Filter::parse(definition, self.limits),
        }
    }

    fn multiplexer(&mut self, definition: &Definition) -> Result<Filter> {
        let lists = definition.required_list("filters")?;
        check_filter_count(lists.iter().map(|names| names.split(',').count()).sum())?;
        let mut chains = Vec::from_iter(definition.flag("preserve_original", true)?.then(Vec::new));
        for names in &lists {
            let filters = names.split(',').map(|name| {
                let named = Reference::Named(name.trim().into());
                Ok(self
                    .step(Section::Filter, &named, |this, it| Filter::parse(it, this.limits))?
                    .component)
            });
            chains.push(filters.collect::<Result<_>>()?);
        }
        Ok(Filter::stream(Multiplexer(chains)))
    }
}

fn keyword() -> Reference {
    Reference::Inline(Definition::of_type("keyword"))
}

fn check_filter_count(count: usize) -> Result<()> {
    match count > MAX_FILTERS {
        true => Err(Error::new(format!("an analyzer may have at most {MAX_FILTERS} filters"))),
        false => Ok(()),
    }
}

/// Names the component that an error is about.
fn explain(error: Error, section: Section, name: &str, definition: &Definition) -> Error {
    if definition.is_built_in
        && error == Error::unsupported(format!("the type [{}]", excerpt(name)))
    {
        let what = section.describe(name);
        return Error::new(format!("failed to find {what}: it is neither defined nor supported"));
    }
    error.within(section.describe(name))
}
