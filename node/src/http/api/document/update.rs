//! Parses the body and the URL parameters of an update.

use bytes::Bytes;
use pawl_cluster::limits::{MAX_DOCUMENT_BYTES, MAX_UPDATE_BYTES};
use pawl_proto::Update;
use pawl_proto::update::Change;
use serde_json::value::RawValue;

use super::condition::ConditionParams;
use super::{Projection, source};
use crate::http::api::scripts::{ScriptRef, ScriptResolver};
use crate::http::wire::error::{ApiError, Result, abbreviate};
use crate::http::wire::json::{self, Fields};
use crate::http::wire::params::{ParamLocation, Params, closest_match};

const DOCUMENT_FIELDS: [&str; 2] = ["doc", "upsert"];
/// A script is given in `script` or, as in Elasticsearch 1, in top-level fields next to it.
const SCRIPT_FIELDS: [&str; 5] = ["script", "script_id", "script_file", "params", "lang"];
const SCALAR_FIELDS: [&str; 5] =
    ["doc_as_upsert", "scripted_upsert", "detect_noop", "if_seq_no", "if_primary_term"];
/// The extra nesting that an update body may have: `params` is inside `script`, which is inside the
/// body.
pub(super) const EXTRA_DEPTH: usize = 2;

/// The update options that Elasticsearch 2 accepts in the URL as well as in the body.
#[derive(Debug, Default)]
pub(super) struct UpdateParams {
    script: ScriptRef,
    doc_as_upsert: Option<bool>,
    scripted_upsert: Option<bool>,
    detect_noop: Option<bool>,
}

impl UpdateParams {
    pub fn from_params(params: &mut Params<'_>) -> Result<Self> {
        Ok(Self {
            script: ScriptRef::from_params(params)?,
            doc_as_upsert: params.flag("doc_as_upsert")?,
            scripted_upsert: params.flag("scripted_upsert")?,
            detect_noop: params.flag("detect_noop")?,
        })
    }

    /// Encodes the options for an idempotency fingerprint. Fingerprints are stored, so this format
    /// must never change.
    pub fn canonical_string(&self) -> String {
        let flags = [
            ("doc_as_upsert", self.doc_as_upsert),
            ("scripted_upsert", self.scripted_upsert),
            ("detect_noop", self.detect_noop),
        ];
        let flags = flags.into_iter().filter_map(|(name, flag)| Some(format!("{name}={}&", flag?)));
        flags.chain([self.script.canonical_string()]).collect()
    }

    pub fn has_script(&self) -> bool {
        self.script.has_source()
    }
}

/// A parsed update body, whose script has not been resolved yet.
#[derive(Debug)]
pub(super) struct UpdateBody {
    doc: Option<Bytes>,
    upsert: Option<Bytes>,
    update_params: UpdateParams,
    pub projection: Projection,
    pub condition_params: ConditionParams,
}

impl UpdateBody {
    pub fn parse(body: &Bytes, is_typed: bool) -> Result<Self> {
        ApiError::check_size("the update", body.len(), MAX_UPDATE_BYTES)?;
        let mut fields = json::check_object(body, EXTRA_DEPTH)
            .and_then(json::fields)
            .map_err(ApiError::malformed_body)?;
        let projection = Projection::from_json(&mut fields, is_typed)?;

        let mut doc = None;
        let mut upsert = None;
        let mut script = Fields::new();
        let mut scalars = Vec::new();
        for (name, value) in fields.into_iter().filter(|(_, value)| !json::is_null(value)) {
            match &*name {
                "doc" => doc = Some(check_document_field("doc", value, body)?),
                "upsert" => upsert = Some(check_document_field("upsert", value, body)?),
                known if SCRIPT_FIELDS.contains(&known) => script.push((name, value)),
                known if SCALAR_FIELDS.contains(&known) => {
                    scalars.push((name, json::scalar(value).unwrap_or(value.get().into())));
                }
                unknown => return Err(unknown_field(unknown)),
            }
        }

        let mut scalars = Params::new(ParamLocation::Document(0), scalars);
        scalars.allows_legacy_booleans = is_typed;
        let update_params = UpdateParams {
            script: ScriptRef::from_fields(script)?,
            ..UpdateParams::from_params(&mut scalars)?
        };
        Ok(Self {
            doc,
            upsert,
            update_params,
            projection,
            condition_params: ConditionParams::for_write(&mut scalars)?,
        })
    }

    pub async fn into_update(
        self,
        url_params: UpdateParams,
        is_typed: bool,
        scripts: &mut ScriptResolver<'_>,
    ) -> Result<Update> {
        let (mut update, script) = self.into_unresolved(url_params)?;
        if let Some(script) = script {
            update.change = Some(Change::Script(scripts.resolve(script, is_typed).await?));
        }
        Ok(update)
    }

    /// Builds the update without resolving its script. If there is a script, it is returned
    /// separately, and the update's `change` is `None`. The body overrides the URL.
    pub fn into_unresolved(self, url_params: UpdateParams) -> Result<(Update, Option<ScriptRef>)> {
        let Self { doc, mut upsert, update_params, .. } = self;
        if update_params.doc_as_upsert.or(url_params.doc_as_upsert).unwrap_or(false) {
            let missing =
                || ApiError::validation_failed("doc must be specified if doc_as_upsert is enabled");
            upsert = Some(doc.clone().ok_or_else(missing)?);
        }
        let (change, script) =
            match (doc, update_params.script.with_url_defaults(url_params.script)) {
                (Some(doc), None) => (Some(Change::Doc(doc)), None),
                (None, Some(script)) => (None, Some(script)),
                (Some(_), Some(_)) => {
                    return Err(ApiError::validation_failed("can't provide both script and doc"));
                }
                (None, None) => {
                    return Err(ApiError::validation_failed("script or doc is missing"));
                }
            };
        let update = Update {
            change,
            upsert,
            scripted_upsert: update_params
                .scripted_upsert
                .or(url_params.scripted_upsert)
                .unwrap_or(false),
            detect_noop: update_params.detect_noop.or(url_params.detect_noop).unwrap_or(true),
            return_source: false,
        };
        Ok((update, script))
    }
}

fn check_document_field(name: &str, value: &RawValue, body: &Bytes) -> Result<Bytes> {
    ApiError::check_size(&format!("[{name}]"), value.get().len(), MAX_DOCUMENT_BYTES)?;
    if !json::is_object(value) {
        return Err(ApiError::malformed_body(format!(
            "[UpdateRequest] field [{name}] must be an object"
        )));
    }
    source::check(body.slice_ref(value.get().as_bytes()))
}

fn unknown_field(name: &str) -> ApiError {
    let known = [&DOCUMENT_FIELDS[..], &SCRIPT_FIELDS, &SCALAR_FIELDS, &["_source"]].concat();
    let hint = closest_match(name, &known).map(|known| format!(" did you mean [{known}]?"));
    ApiError::malformed_body(format!(
        "[UpdateRequest] unknown field [{}]{}",
        abbreviate(name),
        hint.unwrap_or_default()
    ))
}
