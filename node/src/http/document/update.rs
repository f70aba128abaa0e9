//! The body of an update.

use bytes::Bytes;
use pawl_cluster::limits::{DOCUMENT_BYTES, UPDATE_BYTES};
use pawl_proto::Update;
use pawl_proto::update::Change;
use serde_json::value::RawValue;

use super::condition::Given;
use super::shape::Shape;
use super::source;
use crate::http::error::{ApiError, Result, brief};
use crate::http::json::{self, Fields};
use crate::http::params::{Params, Place, nearest};
use crate::http::scripts::{Resolver, ScriptRef};

const DOCUMENTS: [&str; 2] = ["doc", "upsert"];
/// A script is named in `script`, or in Elasticsearch 1's way by fields beside it.
const SCRIPT_FIELDS: [&str; 5] = ["script", "script_id", "script_file", "params", "lang"];
const SCALARS: [&str; 5] =
    ["doc_as_upsert", "scripted_upsert", "detect_noop", "if_seq_no", "if_primary_term"];
/// `params` is inside `script`, which is inside the body.
const WRAPPING: usize = 2;

/// What Elasticsearch 2 takes in the URL as well as in the body.
#[derive(Debug, Default)]
pub(super) struct Manner {
    script: ScriptRef,
    doc_as_upsert: Option<bool>,
    scripted_upsert: Option<bool>,
    detect_noop: Option<bool>,
}

impl Manner {
    pub fn read(params: &mut Params<'_>) -> Result<Self> {
        Ok(Self {
            script: ScriptRef::in_url(params)?,
            doc_as_upsert: params.flag("doc_as_upsert")?,
            scripted_upsert: params.flag("scripted_upsert")?,
            detect_noop: params.flag("detect_noop")?,
        })
    }

    /// What it says, in words that must never change, since a digest of them is stored.
    pub fn describe(&self) -> String {
        let flags = [
            ("doc_as_upsert", self.doc_as_upsert),
            ("scripted_upsert", self.scripted_upsert),
            ("detect_noop", self.detect_noop),
        ];
        let flags = flags.into_iter().filter_map(|(name, flag)| Some(format!("{name}={}&", flag?)));
        flags.chain([self.script.describe()]).collect()
    }

    pub fn names_script(&self) -> bool {
        self.script.is_named()
    }
}

/// A body that has been read. Its script has yet to be found.
#[derive(Debug)]
pub(super) struct Body {
    doc: Option<Bytes>,
    upsert: Option<Bytes>,
    manner: Manner,
    pub shape: Shape,
    pub given: Given,
}

impl Body {
    pub fn parse(body: &Bytes, is_typed: bool) -> Result<Self> {
        ApiError::check_size("the update", body.len(), UPDATE_BYTES)?;
        let mut fields = json::check_object(body, WRAPPING)
            .and_then(json::fields)
            .map_err(ApiError::unreadable)?;
        let shape = Shape::from_json(&mut fields, is_typed)?;
        let (mut doc, mut upsert, mut script, mut scalars) =
            (None, None, Fields::new(), Vec::new());
        for (name, value) in fields.into_iter().filter(|(_, value)| !json::is_null(value)) {
            match &*name {
                "doc" => doc = Some(document("doc", value, body)?),
                "upsert" => upsert = Some(document("upsert", value, body)?),
                known if SCRIPT_FIELDS.contains(&known) => script.push((name, value)),
                known if SCALARS.contains(&known) => {
                    scalars.push((name, json::scalar(value).unwrap_or(value.get().into())));
                }
                unknown => return Err(unknown_field(unknown)),
            }
        }
        let mut scalars = Params::new(Place::Document(0), scalars);
        scalars.allows_legacy_booleans = is_typed;
        let manner = Manner { script: ScriptRef::beside(script)?, ..Manner::read(&mut scalars)? };
        Ok(Self { doc, upsert, manner, shape, given: Given::for_write(&mut scalars)? })
    }

    pub async fn into_update(
        self,
        in_url: Manner,
        is_typed: bool,
        scripts: &mut Resolver<'_>,
    ) -> Result<Update> {
        let (mut update, script) = self.into_unresolved(in_url)?;
        if let Some(script) = script {
            update.change = Some(Change::Script(scripts.resolve(script, is_typed).await?));
        }
        Ok(update)
    }

    /// The update, which has no change yet if there is a script. What the body says holds over what
    /// the URL says.
    pub fn into_unresolved(self, in_url: Manner) -> Result<(Update, Option<ScriptRef>)> {
        let Self { doc, mut upsert, manner, .. } = self;
        if manner.doc_as_upsert.or(in_url.doc_as_upsert).unwrap_or(false) {
            let missing = || ApiError::invalid("doc must be specified if doc_as_upsert is enabled");
            upsert = Some(doc.clone().ok_or_else(missing)?);
        }
        let (change, script) = match (doc, manner.script.over(in_url.script)) {
            (Some(doc), None) => (Some(Change::Doc(doc)), None),
            (None, Some(script)) => (None, Some(script)),
            (Some(_), Some(_)) => {
                return Err(ApiError::invalid("can't provide both script and doc"));
            }
            (None, None) => return Err(ApiError::invalid("script or doc is missing")),
        };
        let update = Update {
            change,
            upsert,
            scripted_upsert: manner.scripted_upsert.or(in_url.scripted_upsert).unwrap_or(false),
            detect_noop: manner.detect_noop.or(in_url.detect_noop).unwrap_or(true),
            return_source: false,
        };
        Ok((update, script))
    }
}

fn document(name: &str, value: &RawValue, body: &Bytes) -> Result<Bytes> {
    ApiError::check_size(&format!("[{name}]"), value.get().len(), DOCUMENT_BYTES)?;
    if !json::is_object(value) {
        return Err(ApiError::unreadable(format!(
            "[UpdateRequest] field [{name}] must be an object"
        )));
    }
    source::check(body.slice_ref(value.get().as_bytes()))
}

fn unknown_field(name: &str) -> ApiError {
    let known = [&DOCUMENTS[..], &SCRIPT_FIELDS, &SCALARS, &["_source"]].concat();
    let hint = nearest(name, &known).map(|known| format!(" did you mean [{known}]?"));
    ApiError::unreadable(format!(
        "[UpdateRequest] unknown field [{}]{}",
        brief(name),
        hint.unwrap_or_default()
    ))
}
