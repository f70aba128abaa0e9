//! Creates an index on request, from its templates and the request's own definition.

use std::sync::Arc;

use pawl_cluster::limits::MAX_DEFINITION_BYTES;
use pawl_cluster::{ActiveCopies, Catalog, ClusterStatus, MetadataChangeResult};
use pawl_proto::rejection::Reason;
use pawl_proto::{CreateIndex, IndexDefinition, IndexId};
use serde_json::json;

use super::definition;
use crate::http::api::cluster::health;
use crate::http::context::Api;
use crate::http::wire::admin::{self, Deadline, INCLUDE_TYPE_NAME};
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::names::check_index_name;
use crate::http::wire::params;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;
use crate::http::{authorize, resolve};

pub(crate) async fn create(api: &Api, mut request: Request<'_>, name: &str) -> Result<ApiResponse> {
    let deadline = Deadline::after(request.params.admin_timeout()?);
    let active = params::parse_active_copies(&mut request.params)?;
    let uses_templates = request.params.flag("use_templates")?.unwrap_or(true);
    request.params.ignore(&[INCLUDE_TYPE_NAME]);
    request.params.finish()?;
    let index = NewIndex { uses_templates, ..NewIndex::named(api, name)? };
    let body = admin::parse_optional_definition(&request)?;
    let index = index.with_definition(api, definition::parse(body, "create index")?)?;

    let applied = loop {
        let catalog = api.client.fresh_catalog_for(&[&index.name], deadline.remaining()).await?;
        let create = index.compose(api, catalog).await?;
        let applied = api.client.create_composed_index(create, deadline.remaining()).await?;
        if !deadline.should_retry(&applied)? {
            break applied;
        }
    };
    Ok(ApiResponse::ok(&json!({
        "acknowledged": index.acknowledged(applied)?,
        "shards_acknowledged": index.wait_until_active(api, active, deadline).await,
        "index": index.name,
    })))
}

/// An index that the caller asks for, and may create.
pub(super) struct NewIndex {
    pub name: String,
    /// The date math that gave the name, if any.
    provided_name: Option<String>,
    definition: Arc<IndexDefinition>,
    uses_templates: bool,
}

impl NewIndex {
    pub fn named(api: &Api, provided_name: &str) -> Result<Self> {
        let name = resolve::date_math(api, provided_name)?.into_owned();
        authorize::check_can_manage(api, &name)?;
        check_index_name(&name)?;
        let provided_name = (name != provided_name).then(|| provided_name.into());
        Ok(Self { name, provided_name, definition: Arc::default(), uses_templates: true })
    }

    /// The caller must be allowed to create the aliases that it lists. Those from templates need no
    /// privilege, since a cluster administrator chose them.
    pub fn with_definition(self, api: &Api, definition: IndexDefinition) -> Result<Self> {
        definition.aliases.keys().try_for_each(|alias| authorize::check_can_manage(api, alias))?;
        Ok(Self { definition: definition.into(), ..self })
    }

    pub fn is_hidden(&self) -> bool {
        self.definition.settings.is_hidden()
    }

    /// Applies the templates in `catalog`, and validates the result.
    pub async fn compose(&self, api: &Api, catalog: Arc<Catalog>) -> Result<CreateIndex> {
        let name = self.name.clone();
        let definition = self.definition.clone();
        let uses_templates = self.uses_templates;
        let compose = move || match uses_templates {
            true => catalog.compose_index(&name, &definition),
            false => catalog.compose_index_without_templates(&name, &definition),
        };
        let mut create = api.workers.run(MAX_DEFINITION_BYTES, compose).await?;
        create.index.provided_name = self.provided_name.clone();
        Ok(create)
    }

    pub fn acknowledged(&self, applied: MetadataChangeResult) -> Result<bool> {
        admin::acknowledged(applied, |reason| match reason {
            Reason::IndexExists(id) => Some(self.exists_error(*id)),
            _ => None,
        })
    }

    pub fn exists_error(&self, id: IndexId) -> ApiError {
        let reason = format!("index [{}/{id}] already exists", self.name);
        ApiError::bad_request("resource_already_exists_exception", reason)
            .with_detail("index", &*self.name)
            .with_detail("index_uuid", id.to_string())
    }

    /// Returns `shards_acknowledged`. The index exists by now, so a timeout while its shards start
    /// is not an error.
    pub async fn wait_until_active(
        &self,
        api: &Api,
        active: Option<ActiveCopies>,
        deadline: Deadline,
    ) -> bool {
        let active = active.unwrap_or(ActiveCopies::Count(1));
        let is_active = |status: &ClusterStatus| {
            status.catalog.index_named(&self.name).is_none_or(|index| {
                let needed = active.count(status.catalog.configured_copies(index));
                index.shards.iter().all(|shard| status.started_copies(shard) >= needed)
            })
        };
        matches!(health::wait_until(api, deadline.remaining(), is_active).await, Ok((_, true)))
    }
}
