//! Parses a reference to an inline, stored or file script, and resolves it to the source.
//!
//! The coordinating node resolves the script, and sends only its source to the primary. So when the
//! coordinator retries, the same script runs even if the stored script has changed in the meantime.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use bytes::Bytes;
use pawl_cluster::MemoryReservation;
use pawl_cluster::limits::MAX_ID_BYTES;
use pawl_cluster::script::limits::MAX_SOURCE_BYTES;
use pawl_proto::Script;

use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::json::{self, Fields};
use crate::http::wire::params::Params;

const GROOVY: &str = "groovy";
/// Both languages run on the same interpreter.
const LANGS: [&str; 2] = ["painless", GROOVY];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum ScriptSource {
    Inline(String),
    Stored(String),
    File(String),
}

/// A script as a request specifies it, before it is resolved.
#[derive(Debug, Default)]
pub(crate) struct ScriptRef {
    source: Option<ScriptSource>,
    lang: Option<String>,
    params: Option<Bytes>,
}

impl ScriptRef {
    /// Parses `script`, and the top-level fields that Elasticsearch 1 puts next to it.
    pub fn from_fields(fields: Fields<'_>) -> Result<Self> {
        let mut script = Self::default();
        let has_source = fields.iter().any(|(name, _)| name.starts_with("script"));
        script.read_fields(fields, true)?;
        if has_source && script.source.is_none() {
            return Err(ApiError::malformed_body(
                "a script needs one of [source], [id] and [file]",
            ));
        }
        Ok(script)
    }

    /// Parses the URL parameters that Elasticsearch 2 accepts instead of the body fields.
    pub fn from_params(params: &mut Params<'_>) -> Result<Self> {
        let mut script = Self::default();
        let inline: fn(String) -> ScriptSource = ScriptSource::Inline;
        let forms = [
            ("script", inline),
            ("script_id", ScriptSource::Stored),
            ("script_file", ScriptSource::File),
        ];
        for (param, name) in forms {
            if let Some(text) = params.text(param)?
                && script.source.replace(name(text.into_owned())).is_some()
            {
                return Err(ApiError::illegal_argument("the parameters name more than one script"));
            }
        }
        script.lang =
            params.text("lang")?.map(|lang| check_lang(&lang).map(str::to_owned)).transpose()?;
        Ok(script)
    }

    /// Merges the script of the body with that of the URL, which has lower precedence. Returns
    /// `None` if neither names a script.
    pub fn with_url_defaults(self, in_url: Self) -> Option<Self> {
        let Self { source, lang, params } = self;
        Some(Self { source: Some(source.or(in_url.source)?), lang: lang.or(in_url.lang), params })
    }

    /// Encodes the language and the script like a query string. This is part of stored idempotency
    /// fingerprints, so the format must never change.
    pub fn canonical_string(&self) -> String {
        let name = self.source.iter().map(|name| match name {
            ScriptSource::Inline(source) => format!("script={source}"),
            ScriptSource::Stored(id) => format!("script_id={id}"),
            ScriptSource::File(name) => format!("script_file={name}"),
        });
        self.lang.iter().map(|lang| format!("lang={lang}&")).chain(name).collect()
    }

    pub fn has_source(&self) -> bool {
        self.source.is_some()
    }

    /// Returns the source and the language of an inline script.
    pub(super) fn into_inline(self) -> Option<(String, Option<String>)> {
        match self.source? {
            ScriptSource::Inline(source) => Some((source, self.lang)),
            ScriptSource::Stored(_) | ScriptSource::File(_) => None,
        }
    }

    fn read_fields(&mut self, fields: Fields<'_>, is_outermost: bool) -> Result<()> {
        for (field, value) in fields.into_iter().filter(|(_, value)| !json::is_null(value)) {
            let type_error = |expected: &str| {
                ApiError::malformed_body(format!("[script] field [{field}] must be {expected}"))
            };
            let text =
                || json::scalar(value).map(String::from).ok_or_else(|| type_error("a string"));
            let is_repeated = match &*field {
                "script" if is_outermost && json::is_object(value) => {
                    self.read_fields(
                        json::fields(value.get()).map_err(ApiError::malformed_body)?,
                        false,
                    )?;
                    false
                }
                "script" | "source" | "inline" => {
                    self.source.replace(ScriptSource::Inline(text()?)).is_some()
                }
                "script_id" | "id" => self.source.replace(ScriptSource::Stored(text()?)).is_some(),
                "script_file" | "file" => {
                    self.source.replace(ScriptSource::File(text()?)).is_some()
                }
                "lang" => self.lang.replace(check_lang(&text()?)?.to_owned()).is_some(),
                "params" if json::is_object(value) => {
                    self.params.replace(Bytes::copy_from_slice(value.get().as_bytes())).is_some()
                }
                "params" => return Err(type_error("an object")),
                "options" if value.get() == "{}" => false,
                _ => {
                    return Err(ApiError::malformed_body(format!(
                        "[script] unknown field [{field}]"
                    )));
                }
            };
            if is_repeated {
                return Err(ApiError::illegal_argument(format!(
                    "[{field}] duplicates another field of the script"
                )));
            }
        }
        Ok(())
    }
}

pub(crate) fn check_lang(lang: &str) -> Result<&str> {
    let unsupported = || ApiError::illegal_argument(format!("script_lang not supported [{lang}]"));
    LANGS.contains(&lang).then_some(lang).ok_or_else(unsupported)
}

/// Resolves the scripts of one request. Each stored or file script is loaded only once.
pub(crate) struct ScriptResolver<'a> {
    api: &'a Api,
    timeout: Duration,
    reservation: &'a MemoryReservation,
    cache: BTreeMap<ScriptSource, Result<ResolvedScript>>,
}

#[derive(Clone, Debug)]
struct ResolvedScript {
    source: Bytes,
    lang: Option<String>,
}

impl<'a> ScriptResolver<'a> {
    pub fn new(api: &'a Api, timeout: Duration, reservation: &'a MemoryReservation) -> Self {
        Self { api, timeout, reservation, cache: BTreeMap::new() }
    }

    /// Resolves a script. In a typed request the default language is Groovy, as in Elasticsearch 2.
    pub async fn resolve(&mut self, script: ScriptRef, is_typed: bool) -> Result<Script> {
        let ResolvedScript { source, lang } = match script
            .source
            .expect("a parsed script reference has a source")
        {
            ScriptSource::Inline(source) => ResolvedScript { source: source.into(), lang: None },
            name => Box::pin(self.load(name)).await?,
        };
        ApiError::check_size("the script", source.len(), MAX_SOURCE_BYTES)?;
        let groovy = lang.or(script.lang).map_or(is_typed, |lang| lang == GROOVY);
        Ok(Script { source, params: script.params.unwrap_or_default(), groovy, by_query: false })
    }

    async fn load(&mut self, name: ScriptSource) -> Result<ResolvedScript> {
        if let Some(resolved) = self.cache.get(&name) {
            return resolved.clone();
        }
        let (ScriptSource::Stored(text) | ScriptSource::File(text) | ScriptSource::Inline(text)) =
            &name;
        ApiError::check_size("the name of the script", text.len(), MAX_ID_BYTES)?;
        let resolved = match name {
            ScriptSource::Stored(_) => self.load_stored(text).await,
            _ => self.load_file(text).await,
        };
        self.reservation
            .grow(resolved.as_ref().map_or_else(ApiError::size_bytes, |it| it.source.len()))?;
        self.cache.insert(name, resolved.clone());
        resolved
    }

    async fn load_stored(&self, id: &str) -> Result<ResolvedScript> {
        let script = self.api.client.script(id, self.timeout).await?;
        let missing =
            || ApiError::not_found(format!("unable to find script [{id}] in cluster state"));
        let script = script.ok_or_else(|| ApiError::script_failed(missing()))?;
        Ok(ResolvedScript { source: script.source.into(), lang: Some(script.lang) })
    }

    async fn load_file(&self, name: &str) -> Result<ResolvedScript> {
        let fail = |cause: String| {
            ApiError::script_failed(ApiError::illegal_argument(format!(
                "file script [{name}] {cause}"
            )))
        };
        let directory = self.api.settings.scripts_dir.as_ref();
        let directory =
            directory.ok_or_else(|| fail("needs a node that was started with --scripts".into()))?;
        if name.contains(['/', '\\', '\0']) {
            return Err(fail("must be a plain name".into()));
        }
        for lang in LANGS {
            match tokio::fs::read_to_string(directory.join(format!("{name}.{lang}"))).await {
                Ok(source) => {
                    let source = source.trim_start_matches('\u{feff}').to_owned().into();
                    return Ok(ResolvedScript { source, lang: Some(lang.to_owned()) });
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(fail(format!("cannot be read: {error}"))),
            }
        }
        Err(fail("is not in this node's --scripts directory".into()))
    }
}
