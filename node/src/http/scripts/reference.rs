//! From the ways to name a script, in either dialect, to its source.
//!
//! The node that takes a request finds the source, and the primary gets only that. So a retry runs
//! the same script, whatever has been stored since.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use bytes::Bytes;
use pawl_cluster::Claim;
use pawl_cluster::limits::ID_BYTES;
use pawl_cluster::script::limits::MAX_SOURCE_BYTES;
use pawl_proto::Script;

use crate::http::Api;
use crate::http::error::{ApiError, Result};
use crate::http::json::{self, Fields};
use crate::http::params::Params;

const GROOVY: &str = "groovy";
/// One interpreter reads both.
const LANGS: [&str; 2] = ["painless", GROOVY];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Name {
    Inline(String),
    Stored(String),
    File(String),
}

/// A script as a request gives it.
#[derive(Debug, Default)]
pub(in crate::http) struct ScriptRef {
    name: Option<Name>,
    lang: Option<String>,
    params: Option<Bytes>,
}

impl ScriptRef {
    /// Reads `script`, and the fields that Elasticsearch 1 puts beside it.
    pub fn beside(fields: Fields<'_>) -> Result<Self> {
        let mut script = Self::default();
        let is_named = fields.iter().any(|(name, _)| name.starts_with("script"));
        script.read(fields, true)?;
        if is_named && script.name.is_none() {
            return Err(ApiError::unreadable("a script needs one of [source], [id] and [file]"));
        }
        Ok(script)
    }

    /// Reads the parameters of a URL that Elasticsearch 2 takes in place of those fields.
    pub fn in_url(params: &mut Params<'_>) -> Result<Self> {
        let mut script = Self::default();
        let inline: fn(String) -> Name = Name::Inline;
        let forms = [("script", inline), ("script_id", Name::Stored), ("script_file", Name::File)];
        for (param, name) in forms {
            if let Some(text) = params.text(param)?
                && script.name.replace(name(text.into_owned())).is_some()
            {
                return Err(ApiError::illegal("the parameters name more than one script"));
            }
        }
        script.lang =
            params.text("lang")?.map(|lang| check_lang(&lang).map(str::to_owned)).transpose()?;
        Ok(script)
    }

    /// The script of a request, if it has one. What its body says holds over its URL.
    pub fn over(self, in_url: Self) -> Option<Self> {
        let Self { name, lang, params } = self;
        Some(Self { name: Some(name.or(in_url.name)?), lang: lang.or(in_url.lang), params })
    }

    /// Its language and name, in the manner of a query string.
    pub fn describe(&self) -> String {
        let name = self.name.iter().map(|name| match name {
            Name::Inline(source) => format!("script={source}"),
            Name::Stored(id) => format!("script_id={id}"),
            Name::File(name) => format!("script_file={name}"),
        });
        self.lang.iter().map(|lang| format!("lang={lang}&")).chain(name).collect()
    }

    pub fn is_named(&self) -> bool {
        self.name.is_some()
    }

    /// The source and the language, if the script is given in place.
    pub(super) fn into_inline(self) -> Option<(String, Option<String>)> {
        match self.name? {
            Name::Inline(source) => Some((source, self.lang)),
            Name::Stored(_) | Name::File(_) => None,
        }
    }

    fn read(&mut self, fields: Fields<'_>, is_outermost: bool) -> Result<()> {
        for (field, value) in fields.into_iter().filter(|(_, value)| !json::is_null(value)) {
            let wrong = |expected: &str| {
                ApiError::unreadable(format!("[script] field [{field}] must be {expected}"))
            };
            let text = || json::scalar(value).map(String::from).ok_or_else(|| wrong("a string"));
            let is_repeated = match &*field {
                "script" if is_outermost && json::is_object(value) => {
                    self.read(json::fields(value.get()).map_err(ApiError::unreadable)?, false)?;
                    false
                }
                "script" | "source" | "inline" => {
                    self.name.replace(Name::Inline(text()?)).is_some()
                }
                "script_id" | "id" => self.name.replace(Name::Stored(text()?)).is_some(),
                "script_file" | "file" => self.name.replace(Name::File(text()?)).is_some(),
                "lang" => self.lang.replace(check_lang(&text()?)?.to_owned()).is_some(),
                "params" if json::is_object(value) => {
                    self.params.replace(Bytes::copy_from_slice(value.get().as_bytes())).is_some()
                }
                "params" => return Err(wrong("an object")),
                "options" if value.get() == "{}" => false,
                _ => return Err(ApiError::unreadable(format!("[script] unknown field [{field}]"))),
            };
            if is_repeated {
                return Err(ApiError::illegal(format!(
                    "[{field}] repeats what another field of the script says"
                )));
            }
        }
        Ok(())
    }
}

pub(super) fn check_lang(lang: &str) -> Result<&str> {
    let unsupported = || ApiError::illegal(format!("script_lang not supported [{lang}]"));
    LANGS.contains(&lang).then_some(lang).ok_or_else(unsupported)
}

/// Finds the scripts of one request, each stored or file script only once.
pub(in crate::http) struct Resolver<'a> {
    api: &'a Api,
    timeout: Duration,
    claim: &'a Claim,
    found: BTreeMap<Name, Result<Found>>,
}

#[derive(Clone, Debug)]
struct Found {
    source: Bytes,
    lang: Option<String>,
}

impl<'a> Resolver<'a> {
    pub fn new(api: &'a Api, timeout: Duration, claim: &'a Claim) -> Self {
        Self { api, timeout, claim, found: BTreeMap::new() }
    }

    /// A script that names no language is Groovy in a typed request, as in Elasticsearch 2.
    pub async fn resolve(&mut self, script: ScriptRef, is_typed: bool) -> Result<Script> {
        let Found { source, lang } = match script.name.expect("a script that was read has a name") {
            Name::Inline(source) => Found { source: source.into(), lang: None },
            name => Box::pin(self.find(name)).await?,
        };
        ApiError::check_size("the script", source.len(), MAX_SOURCE_BYTES)?;
        let groovy = lang.or(script.lang).map_or(is_typed, |lang| lang == GROOVY);
        Ok(Script { source, params: script.params.unwrap_or_default(), groovy, by_query: false })
    }

    async fn find(&mut self, name: Name) -> Result<Found> {
        if let Some(found) = self.found.get(&name) {
            return found.clone();
        }
        let (Name::Stored(text) | Name::File(text) | Name::Inline(text)) = &name;
        ApiError::check_size("the name of the script", text.len(), ID_BYTES)?;
        let found = match name {
            Name::Stored(_) => self.find_stored(text).await,
            _ => self.read_file(text).await,
        };
        self.claim.grow(found.as_ref().map_or_else(ApiError::size_bytes, |it| it.source.len()))?;
        self.found.insert(name, found.clone());
        found
    }

    async fn find_stored(&self, id: &str) -> Result<Found> {
        let script = self.api.client.script(id, self.timeout).await?;
        let missing =
            || ApiError::not_found(format!("unable to find script [{id}] in cluster state"));
        let script = script.ok_or_else(|| ApiError::failed_script(missing()))?;
        Ok(Found { source: script.source.into(), lang: Some(script.lang) })
    }

    async fn read_file(&self, name: &str) -> Result<Found> {
        let fail = |cause: String| {
            ApiError::failed_script(ApiError::illegal(format!("file script [{name}] {cause}")))
        };
        let folder = self.api.settings.scripts.as_ref();
        let folder =
            folder.ok_or_else(|| fail("needs a node that was started with --scripts".into()))?;
        if name.contains(['/', '\\', '\0']) {
            return Err(fail("must be a plain name".into()));
        }
        for lang in LANGS {
            match tokio::fs::read_to_string(folder.join(format!("{name}.{lang}"))).await {
                Ok(source) => {
                    let source = source.trim_start_matches('\u{feff}').to_owned().into();
                    return Ok(Found { source, lang: Some(lang.to_owned()) });
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(fail(format!("cannot be read: {error}"))),
            }
        }
        Err(fail("is not in this node's --scripts folder".into()))
    }
}
