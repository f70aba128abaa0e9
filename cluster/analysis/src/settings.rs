//! The analysis settings of an index.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use crate::analyzer::Analyzer;
use crate::builder::{Builder, Definitions, Section};
use crate::definition::{Definition, IndexLimits};
use crate::error::{Error, Result, excerpt};

const MAX_NGRAM_DIFF: &str = "max_ngram_diff";
const MAX_SHINGLE_DIFF: &str = "max_shingle_diff";
const MAX_TOKEN_COUNT: &str = "analyze.max_token_count";

/// The analysis settings of one index. Analyzers are built when first used, and clones share them.
#[derive(Clone, Debug, Default)]
pub struct Analysis(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    definitions: Definitions,
    /// The limits, and any setting under `analysis` that belongs to no definition.
    others: Definition,
    built: Mutex<BTreeMap<(Section, String), Analyzer>>,
}

impl Analysis {
    /// Takes all settings of an index, keyed without `index.`, with each list as its JSON text.
    pub fn new(settings: &BTreeMap<String, String>) -> Self {
        let mut shared = Shared::default();
        for (key, value) in settings {
            let (params, name) = match split_key(key) {
                Some((section, name, parameter)) => {
                    let definition = shared.definitions.entry((section, name.into())).or_default();
                    (&mut definition.params, parameter)
                }
                None if key.starts_with("analysis.")
                    || [MAX_NGRAM_DIFF, MAX_SHINGLE_DIFF, MAX_TOKEN_COUNT].contains(&&**key) =>
                {
                    (&mut shared.others.params, key.as_str())
                }
                None => continue,
            };
            params.insert(name.into(), value.clone());
        }
        Self(shared.into())
    }

    /// Checks that every definition is valid and supported, whether it is used or not.
    pub fn check(&self) -> Result<()> {
        if let Some(key) = self.0.others.params.keys().find(|it| it.starts_with("analysis.")) {
            return Err(Error::unsupported(format!("the setting [index.{}]", excerpt(key))));
        }
        self.max_token_count()?;
        let mut builder = self.builder()?;
        self.0.definitions.keys().try_for_each(|(section, name)| builder.check(*section, name))
    }

    /// Finds a custom or a built-in analyzer. `default` falls back to `standard`.
    pub fn analyzer(&self, name: &str) -> Result<Analyzer> {
        self.cached(Section::Analyzer, name, Builder::analyzer)
    }

    /// Finds a custom or a built-in normalizer.
    pub fn normalizer(&self, name: &str) -> Result<Analyzer> {
        self.cached(Section::Normalizer, name, Builder::normalizer)
    }

    /// Whether the settings define an analyzer of this name.
    pub fn defines_analyzer(&self, name: &str) -> bool {
        self.0.definitions.contains_key(&(Section::Analyzer, name.to_owned()))
    }

    fn cached<'a>(
        &'a self,
        section: Section,
        name: &str,
        build: fn(&mut Builder<'a>, &str) -> Result<Analyzer>,
    ) -> Result<Analyzer> {
        let built = || self.0.built.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (section, name.to_owned());
        if let Some(analyzer) = built().get(&key) {
            return Ok(analyzer.clone());
        }
        // Only `check` applies the limits on differences, so that lowering one cannot disable an
        // analyzer that an index already uses.
        let limits = IndexLimits { max_ngram_diff: usize::MAX, max_shingle_diff: usize::MAX };
        let analyzer = build(&mut Builder::new(&self.0.definitions, limits), name)?;
        built().insert(key, analyzer.clone());
        Ok(analyzer)
    }

    pub(crate) fn builder(&self) -> Result<Builder<'_>> {
        Ok(Builder::new(&self.0.definitions, self.limits()?))
    }

    fn limits(&self) -> Result<IndexLimits> {
        Ok(IndexLimits {
            max_ngram_diff: self.0.others.number(MAX_NGRAM_DIFF, 1, 0..=i32::MAX as usize)?,
            max_shingle_diff: self.0.others.number(MAX_SHINGLE_DIFF, 3, 0..=i32::MAX as usize)?,
        })
    }

    pub(crate) fn max_token_count(&self) -> Result<usize> {
        self.0.others.number(MAX_TOKEN_COUNT, 10_000, 1..=i32::MAX as usize)
    }
}

/// Splits a key such as `analysis.filter.short.max` into its section, name and parameter.
fn split_key(key: &str) -> Option<(Section, &str, &str)> {
    let (section, rest) = key.strip_prefix("analysis.")?.split_once('.')?;
    let (name, parameter) = rest.split_once('.')?;
    Some((Section::ALL.into_iter().find(|it| it.name() == section)?, name, parameter))
}

impl PartialEq for Analysis {
    fn eq(&self, other: &Self) -> bool {
        self.0.definitions == other.0.definitions && self.0.others == other.0.others
    }
}

impl Eq for Analysis {}

impl Analyzer {
    /// The built-in `standard` analyzer.
    pub fn standard() -> Self {
        static STANDARD: LazyLock<Analyzer> =
            LazyLock::new(|| Analysis::default().analyzer("standard").expect("it is built in"));
        STANDARD.clone()
    }
}
