//! From the ways to name a script, in either dialect, to its source.
//!
//! The node that takes a request finds the source, and the primary gets only that. So a retry runs
//! the same script, whatever has been stored since.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use bytes::Bytes;
use pawl_cluster::script::limits::MAX_SOURCE_BYTES;
use pawl_proto::{Script, TooLarge};

use crate::http::Api;
use crate::http::error::{ApiError, Result};
use crate::http::json::{self, Fields};

/// One interpreter reads both.
const LANGS: [&str; 2] = ["painless", "groovy"];

#[derive(Debug)]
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
    pub fn beside(fields: Fields<'_>) -> Result<Option<Self>> {
        let mut script = Self::default();
        let is_named = fields.iter().any(|(name, _)| name.starts_with("script"));
        script.read(fields)?;
        if is_named && script.name.is_none() {
            return Err(ApiError::illegal("a script needs one of [source], [id] and [file]"));
        }
        Ok(is_named.then_some(script))
    }

    /// The source and the language, if the script is given in place.
    pub(super) fn into_inline(self) -> Option<(String, Option<String>)> {
        match self.name? {
            Name::Inline(source) => Some((source, self.lang)),
            Name::Stored(_) | Name::File(_) => None,
        }
    }

    fn read(&mut self, fields: Fields<'_>) -> Result<()> {
        for (field, value) in fields.into_iter().filter(|(_, value)| !json::is_null(value)) {
            let wrong = |expected: &str| {
                ApiError::unreadable(format!("[script] field [{field}] must be {expected}"))
            };
            let text = || json::scalar(value).map(String::from).ok_or_else(|| wrong("a string"));
            let is_repeated = match &*field {
                "script" if json::is_object(value) => {
                    self.read(json::fields(value.get()).map_err(ApiError::unreadable)?)?;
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
    stored: BTreeMap<String, Result<Bytes>>,
    files: BTreeMap<String, Result<Bytes>>,
}

impl<'a> Resolver<'a> {
    pub fn new(api: &'a Api, timeout: Duration) -> Self {
        Self { api, timeout, stored: BTreeMap::new(), files: BTreeMap::new() }
    }

    pub async fn resolve(&mut self, script: ScriptRef) -> Result<Script> {
        let source = match script.name.expect("a script that was read has a name") {
            Name::Inline(source) => source.into(),
            Name::Stored(id) => {
                if !self.stored.contains_key(&id) {
                    self.stored.insert(id.clone(), Box::pin(self.find_stored(&id)).await);
                }
                self.stored[&id].clone()?
            }
            Name::File(name) => {
                if !self.files.contains_key(&name) {
                    self.files.insert(name.clone(), Box::pin(self.read_file(&name)).await);
                }
                self.files[&name].clone()?
            }
        };
        if source.len() > MAX_SOURCE_BYTES {
            let sizes =
                TooLarge { bytes: source.len() as u64, limit_bytes: MAX_SOURCE_BYTES as u64 };
            return Err(ApiError::too_large("the script", sizes));
        }
        Ok(Script { source, params: script.params.unwrap_or_default() })
    }

    async fn find_stored(&self, id: &str) -> Result<Bytes> {
        let script = self.api.client.script(id, self.timeout).await?;
        let missing =
            || ApiError::not_found(format!("unable to find script [{id}] in cluster state"));
        Ok(script.ok_or_else(|| ApiError::failed_script(missing()))?.source.into())
    }

    async fn read_file(&self, name: &str) -> Result<Bytes> {
        let fail = |cause: String| {
            ApiError::failed_script(ApiError::illegal(format!("file script [{name}] {cause}")))
        };
        let folder = self.api.scripts.as_ref();
        let folder =
            folder.ok_or_else(|| fail("needs a node that was started with --scripts".into()))?;
        if name.contains(['/', '\\', '\0']) {
            return Err(fail("must be a plain name".into()));
        }
        for lang in LANGS {
            match tokio::fs::read_to_string(folder.join(format!("{name}.{lang}"))).await {
                Ok(source) => return Ok(source.trim_start_matches('\u{feff}').to_owned().into()),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(fail(format!("cannot be read: {error}"))),
            }
        }
        Err(fail("is not in this node's --scripts folder".into()))
    }
}
