//! The body of an update.

use bytes::Bytes;
use pawl_proto::Update;
use pawl_proto::update::Change;
use serde_json::value::RawValue;

use super::condition::Given;
use super::item::source_flag;
use crate::http::error::{ApiError, Result};
use crate::http::json::{self, Fields};
use crate::http::params::{Params, Place, nearest};
use crate::http::scripts::{Resolver, ScriptRef};

const DOCUMENTS: [&str; 2] = ["doc", "upsert"];
/// A script is named in `script`, or in Elasticsearch 1's way by fields beside it.
const SCRIPT_FIELDS: [&str; 5] = ["script", "script_id", "script_file", "params", "lang"];
const SCALARS: [&str; 6] =
    ["doc_as_upsert", "scripted_upsert", "detect_noop", "_source", "if_seq_no", "if_primary_term"];
/// `params` is inside `script`, which is inside the body.
const WRAPPING: usize = 2;

/// What a body may say that a URL may too.
pub(super) struct Extras {
    pub wants_source: Option<bool>,
    pub given: Given,
}

pub(super) async fn parse(body: &Bytes, scripts: &mut Resolver<'_>) -> Result<(Update, Extras)> {
    let fields =
        json::check_object(body, WRAPPING).and_then(json::fields).map_err(ApiError::unreadable)?;
    let (mut doc, mut upsert, mut script, mut scalars) = (None, None, Fields::new(), Vec::new());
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
    let script = ScriptRef::beside(script)?;
    if scalars.flag("doc_as_upsert")?.unwrap_or(false) {
        upsert = Some(doc.clone().ok_or_else(|| {
            ApiError::invalid("doc must be specified if doc_as_upsert is enabled")
        })?);
    }
    let change = match (doc, script) {
        (Some(doc), None) => Change::Doc(doc),
        (None, Some(script)) => Change::Script(scripts.resolve(script).await?),
        (Some(_), Some(_)) => return Err(ApiError::invalid("can't provide both script and doc")),
        (None, None) => return Err(ApiError::invalid("script or doc is missing")),
    };
    let update = Update {
        change: Some(change),
        upsert,
        scripted_upsert: scalars.flag("scripted_upsert")?.unwrap_or(false),
        detect_noop: scalars.flag("detect_noop")?.unwrap_or(true),
        return_source: false,
    };
    Ok((
        update,
        Extras { wants_source: source_flag(&mut scalars)?, given: Given::for_write(&mut scalars)? },
    ))
}

fn document(name: &str, value: &RawValue, body: &Bytes) -> Result<Bytes> {
    let text = json::check_object(value.get().as_bytes(), 0);
    let text = text.map_err(|cause| {
        ApiError::unreadable(format!("[UpdateRequest] field [{name}]: {cause}"))
    })?;
    Ok(body.slice_ref(text.as_bytes()))
}

fn unknown_field(name: &str) -> ApiError {
    let known = [&DOCUMENTS[..], &SCRIPT_FIELDS, &SCALARS].concat();
    let hint = nearest(name, &known).map(|known| format!(" did you mean [{known}]?"));
    ApiError::unreadable(format!(
        "[UpdateRequest] unknown field [{name}]{}",
        hint.unwrap_or_default()
    ))
}
