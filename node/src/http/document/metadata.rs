//! What an item of a bulk or an mget says about its document, and what it inherits from the URL.

use std::borrow::Cow;

use super::item::{self, Url};
use super::shape::Shape;
use crate::http::error::Result;
use crate::http::json::{self, Fields};
use crate::http::params::{Params, Place};

/// Names that Elasticsearch 2 also takes with an underscore before them.
const OLD_NAMES: [&str; 5] =
    ["_version", "_version_type", "_routing", "_retry_on_conflict", "_ttl"];

/// What stands in for whatever an item leaves out.
#[derive(Debug, Default)]
pub(super) struct Defaults<'a> {
    url: Url<'a>,
    routing: Option<String>,
    fence: Option<String>,
    shape: Shape,
}

impl<'a> Defaults<'a> {
    pub fn read(url: Url<'a>, params: &mut Params<'_>) -> Result<Self> {
        let fence = params.token("fence")?.map(|fence| fence.to_string());
        Ok(Self { url, routing: item::routing(params)?, fence, shape: Shape::from_params(params)? })
    }
}

/// An item's fields, in the form that a request for one document has them.
pub(super) struct Metadata<'a> {
    pub address: Address<'a>,
    pub shape: Shape,
    pub params: Params<'a>,
}

pub(super) struct Address<'a>([Option<Cow<'a, str>>; 3]);

impl<'a> Metadata<'a> {
    pub fn read(
        mut fields: Fields<'a>,
        place: Place<'a>,
        defaults: &'a Defaults<'_>,
    ) -> Result<Self> {
        fields.retain(|(_, value)| !json::is_null(value));
        let is_typed =
            defaults.url.doc_type.is_some() || fields.iter().any(|(name, _)| name == "_type");
        let shape = Shape::from_json(&mut fields, is_typed)?.or(&defaults.shape);
        for (name, _) in &mut fields {
            if let Some(old) = OLD_NAMES.iter().find(|old| is_typed && *old == name) {
                *name = old[1..].into();
            }
        }
        let mut params = Params::new(place, Vec::with_capacity(fields.len()));
        params.allows_legacy_booleans = is_typed;
        params.add_fields(fields)?;
        for (name, default) in [("routing", &defaults.routing), ("fence", &defaults.fence)] {
            default.iter().for_each(|value| params.add_default(name, value));
        }
        let address = Address([
            params.text("_index")?.or(defaults.url.index.map(Cow::Borrowed)),
            params.text("_type")?.or(defaults.url.doc_type.map(Cow::Borrowed)),
            params.text("_id")?,
        ]);
        Ok(Self { address, shape, params })
    }
}

impl Address<'_> {
    pub fn url(&self) -> Url<'_> {
        let [index, doc_type, id] = self.0.each_ref().map(Option::as_deref);
        Url { index, doc_type, id }
    }
}
