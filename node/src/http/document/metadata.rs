//! What an item of a bulk or an mget says about its document, and what it inherits from the URL.

use std::borrow::Cow;

use super::item::{self, Url};
use super::shape::Shape;
use crate::http::error::{ApiError, Result, brief};
use crate::http::json::{self, Fields};
use crate::http::params::{Params, Place};

/// Names that Elasticsearch 2 also takes with an underscore before them.
const OLD_NAMES: [&str; 4] = ["_version", "_version_type", "_routing", "_retry_on_conflict"];

/// What stands in for whatever an item leaves out.
#[derive(Debug, Default)]
pub(super) struct Defaults<'a> {
    url: Url<'a>,
    routing: Option<String>,
    shape: Shape,
}

impl<'a> Defaults<'a> {
    pub fn read(url: Url<'a>, params: &mut Params<'_>) -> Result<Self> {
        Ok(Self { url, routing: item::routing(params)?, shape: Shape::from_params(params)? })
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
        let shape = Shape::from_json(&mut fields)?.or(&defaults.shape);
        fields.retain(|(_, value)| !json::is_null(value));
        let is_typed =
            defaults.url.doc_type.is_some() || fields.iter().any(|(name, _)| name == "_type");
        let mut values = Vec::with_capacity(fields.len());
        for (name, value) in fields {
            let wrong = || {
                ApiError::illegal(format!(
                    "{place} needs a simple value for field [{}]",
                    brief(&name)
                ))
            };
            let text = json::scalar(value).ok_or_else(wrong)?;
            let old_name = OLD_NAMES.iter().find(|old| is_typed && **old == name);
            values.push((old_name.map_or(name, |old| old[1..].into()), text));
        }
        if values.iter().all(|(name, _)| name != "routing") {
            values.extend(defaults.routing.as_deref().map(|it| ("routing".into(), it.into())));
        }
        let mut params = Params::new(place, values);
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
