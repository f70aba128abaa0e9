//! Parses the metadata of a bulk or mget item, with defaults from the URL.

use std::borrow::Cow;

use super::{Projection, item};
use crate::http::wire::error::Result;
use crate::http::wire::json::{self, Fields};
use crate::http::wire::params::{ParamLocation, Params};
use crate::http::wire::resource::UrlParts;

/// Names that Elasticsearch 2 also accepts with a leading underscore.
const LEGACY_NAMES: [&str; 5] =
    ["_version", "_version_type", "_routing", "_retry_on_conflict", "_ttl"];

/// The values from the URL, which apply wherever an item does not specify its own.
#[derive(Debug, Default)]
pub(super) struct ItemDefaults<'a> {
    url: UrlParts<'a>,
    routing: Option<String>,
    fence: Option<String>,
    projection: Projection,
}

impl<'a> ItemDefaults<'a> {
    pub fn from_params(url: UrlParts<'a>, params: &mut Params<'_>) -> Result<Self> {
        let fence = params.token("fence")?.map(|fence| fence.to_string());
        Ok(Self {
            url,
            routing: item::parse_routing(params)?,
            fence,
            projection: Projection::from_params(params)?,
        })
    }
}

/// An item's fields, converted to the form of a single-document request so that the same code can
/// parse both.
pub(super) struct ItemMetadata<'a> {
    pub address: DocumentAddress<'a>,
    pub projection: Projection,
    pub params: Params<'a>,
}

/// The index, type and id of an item.
pub(super) struct DocumentAddress<'a>([Option<Cow<'a, str>>; 3]);

impl<'a> ItemMetadata<'a> {
    pub fn parse(
        mut fields: Fields<'a>,
        location: ParamLocation<'a>,
        defaults: &'a ItemDefaults<'_>,
    ) -> Result<Self> {
        fields.retain(|(_, value)| !json::is_null(value));
        let is_typed =
            defaults.url.doc_type.is_some() || fields.iter().any(|(name, _)| name == "_type");
        let projection = Projection::from_json(&mut fields, is_typed)?.or(&defaults.projection);
        for (name, _) in &mut fields {
            if let Some(legacy) = LEGACY_NAMES.iter().find(|legacy| is_typed && *legacy == name) {
                *name = legacy[1..].into();
            }
        }

        let mut params = Params::new(location, Vec::with_capacity(fields.len()));
        params.allows_legacy_booleans = is_typed;
        params.add_fields(fields)?;
        for (name, default) in [("routing", &defaults.routing), ("fence", &defaults.fence)] {
            default.iter().for_each(|value| params.add_default(name, value));
        }
        let address = DocumentAddress([
            params.text("_index")?.or(defaults.url.index.map(Cow::Borrowed)),
            params.text("_type")?.or(defaults.url.doc_type.map(Cow::Borrowed)),
            params.text("_id")?,
        ]);
        Ok(Self { address, projection, params })
    }
}

impl DocumentAddress<'_> {
    pub fn url(&self) -> UrlParts<'_> {
        let [index, doc_type, id] = self.0.each_ref().map(Option::as_deref);
        UrlParts { index, doc_type, id }
    }
}
