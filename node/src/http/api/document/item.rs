//! [`RequestItem`]: one document of a request, with what is needed to render its response.

use std::borrow::Cow;
use std::sync::Arc;

use pawl_cluster::{Client, DocumentRequest, IndexTarget};
use pawl_proto::operation::{Action, Condition};
use pawl_proto::{FencingToken, Get, Operation};

use super::Projection;
use super::condition::{ConditionParams, OperationKind};
use crate::http::context::Api;
use crate::http::resolve;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::names::{self, DEFAULT_TYPE, check_length};
use crate::http::wire::params::Params;
use crate::http::wire::resource::UrlParts;

/// In a read, this type matches a document of any type.
const ANY_TYPE: &str = "_all";

/// The address, condition and projection of one document in a request. The handler keeps it while
/// the operation runs, and then uses it to render the response.
#[derive(Debug)]
pub(super) struct RequestItem {
    pub index: Arc<str>,
    /// Present if the request is typed.
    pub doc_type: Option<String>,
    /// Whether the response includes `_type` even if the request is typeless.
    pub includes_type: bool,
    pub id: String,
    pub condition: Option<Condition>,
    /// Only for a check: whether the document must exist, or must not.
    pub exists: Option<bool>,
    pub projection: Projection,
}

impl RequestItem {
    pub fn new(
        url: UrlParts<'_>,
        condition: Option<Condition>,
        projection: Projection,
    ) -> Result<Self> {
        let index =
            url.index.ok_or_else(|| ApiError::validation_failed("index is missing"))?.into();
        let doc_type = url.doc_type.map(str::to_owned);
        let id = url.id.unwrap_or("").to_owned();
        Ok(Self { index, doc_type, includes_type: false, id, condition, exists: None, projection })
    }

    /// Parses the parameters of a get, and builds its request to the cluster.
    pub fn parse_get(
        api: &Api,
        url: UrlParts<'_>,
        projection: Projection,
        params: &mut Params<'_>,
    ) -> Result<(Self, DocumentRequest)> {
        let routing = parse_routing(params)?;
        let condition_params = ConditionParams::for_read(params)?;
        let fence = params.token("fence")?;
        let any_type = url.doc_type == Some(ANY_TYPE);
        params.finish()?;
        if any_type && fence.is_some() {
            return Err(ApiError::validation_failed(
                "a read with a fence must name the document's type",
            ));
        }

        // A read requires an exact match of the version, whatever the `version_type`.
        let condition =
            condition_params.into_condition(OperationKind::Other)?.map(
                |condition| match condition {
                    Condition::External(version) | Condition::ExternalGte(version) => {
                        Condition::Version(version)
                    }
                    condition => condition,
                },
            );
        let mut item = Self::new(url, condition, projection.or_full_source())?;
        item.evaluate_date_math(api)?;
        // A read with a fence creates its index, in order to record the fence.
        if fence.is_some() {
            item.check_index_name(&api.client)?;
        }
        let request = item.to_request(routing, fence, Action::Get(Get { any_type }))?;
        Ok((item, request))
    }

    /// Replaces an index name such as `<logs-{now/d}>` with its current value.
    pub fn evaluate_date_math(&mut self, api: &Api) -> Result<()> {
        if let Cow::Owned(name) = resolve::date_math(api, &self.index)? {
            self.index = name.into();
        }
        Ok(())
    }

    /// An alias may contain upper-case letters, but an index that the request would create may not.
    pub fn check_index_name(&self, client: &Client) -> Result<()> {
        names::check_index_name(&self.index)
            .or_else(|it| if client.catalog().is_alias(&self.index) { Ok(()) } else { Err(it) })
    }

    /// Estimates the memory that the item's strings use. Each is held three times: here, in the
    /// operation and in the response.
    pub fn string_bytes(&self) -> usize {
        3 * (self.index.len() + self.type_name().len() + self.id.len())
            + self.projection.size_bytes()
    }

    pub fn type_name(&self) -> &str {
        self.doc_type.as_deref().unwrap_or(DEFAULT_TYPE)
    }

    pub fn to_request(
        &self,
        routing: Option<String>,
        fence: Option<FencingToken>,
        action: Action,
    ) -> Result<DocumentRequest> {
        if self.id.is_empty() {
            return Err(ApiError::illegal_argument("if _id is specified it must not be empty"));
        }
        check_length("id", &self.id)?;
        check_length("type", self.type_name())?;
        check_length("routing", routing.as_deref().unwrap_or(""))?;
        let operation = Operation {
            doc_type: self.type_name().to_owned(),
            id: self.id.clone(),
            routing,
            action: Some(action),
            condition: self.condition,
            fence,
            ..Operation::default()
        };
        Ok(DocumentRequest { index: self.index.clone(), target: IndexTarget::Any, operation })
    }
}

pub(super) fn parse_routing(params: &mut Params<'_>) -> Result<Option<String>> {
    Ok(params.text("routing")?.filter(|routing| !routing.is_empty()).map(Cow::into_owned))
}
