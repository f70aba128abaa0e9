//! Builds a new index from its templates and its request, and validates the result.

use pawl_proto::rejection::Reason;
use pawl_proto::{CreateIndex, Index, IndexDefinition};
use pawl_search::{Mapping, SearchSettings, extend_mapping};
use serde_json::{Map, Value};

use super::NamedTemplate;
use super::mapping::{self, MergeRule};
use crate::limits::{MAX_DEFINITION_BYTES, MAX_INDEX_NAME_BYTES};
use crate::metadata::admin::invalid;
use crate::metadata::{Catalog, index_settings};

/// In the name of a template's alias, this stands for the name of the index.
const INDEX_PLACEHOLDER: &str = "{index}";

impl Catalog {
    /// Builds the command that creates the index `name` from its templates and from `request`. This
    /// parses mappings, so it can take long.
    pub fn compose_index(
        &self,
        name: &str,
        request: &IndexDefinition,
    ) -> Result<CreateIndex, Reason> {
        let is_hidden = request.settings.is_hidden();
        let rule = match self.composable_template_for(name, is_hidden) {
            Some(_) => MergeRule::Composable,
            None => MergeRule::Legacy,
        };
        self.compose_from(name, &self.templates_for(name, is_hidden), request, rule)
    }

    /// Like [`compose_index`](Self::compose_index), for an index that `request` alone defines.
    pub fn compose_index_without_templates(
        &self,
        name: &str,
        request: &IndexDefinition,
    ) -> Result<CreateIndex, Reason> {
        self.compose_from(name, &[], request, MergeRule::Composable)
    }

    fn compose_from(
        &self,
        name: &str,
        templates: &[NamedTemplate<'_>],
        request: &IndexDefinition,
        rule: MergeRule,
    ) -> Result<CreateIndex, Reason> {
        let (mut create, mapping) = compose(name, templates, request, rule)?;
        // A template alone need not pass this check, since the request may supply the fields.
        mapping.check_index_sort().map_err(|it| Reason::Incompatible(it.into()))?;
        create.configuration_version = Some(self.configuration.version);
        Ok(create)
    }

    /// Builds the index that a template and its components define. It has no name, so its aliases
    /// keep their placeholders.
    pub fn compose_template(&self, template: NamedTemplate<'_>) -> Result<Index, Reason> {
        let templates = self.with_components(template);
        let request = IndexDefinition::default();
        let (create, _) = compose(INDEX_PLACEHOLDER, &templates, &request, MergeRule::Composable)?;
        Ok(create.index)
    }
}

fn compose(
    name: &str,
    templates: &[NamedTemplate<'_>],
    request: &IndexDefinition,
    rule: MergeRule,
) -> Result<(CreateIndex, Mapping), Reason> {
    let inherited = templates.iter().filter_map(|(_, template)| template.definition.as_ref());
    let mut index = Index { name: name.into(), ..Index::default() };
    for (alias_name, alias) in inherited.clone().flat_map(|it| &it.aliases) {
        let alias_name = alias_name.replace(INDEX_PLACEHOLDER, name);
        if alias_name.len() > MAX_INDEX_NAME_BYTES {
            let reason = format!(
                "Invalid alias name [{alias_name}], must be no longer than {MAX_INDEX_NAME_BYTES} \
                 bytes"
            );
            return Err(invalid("invalid_alias_name_exception", reason));
        }
        index.aliases.insert(alias_name, alias.clone());
    }
    index.aliases.extend(request.aliases.clone());

    let definitions: Vec<&IndexDefinition> = inherited.chain([request]).collect();
    let mut shards = None;
    for it in &definitions {
        index_settings::overlay(&mut index.settings, &it.setting_names, &it.settings);
        if it.setting_names.iter().any(|name| name == "number_of_shards") {
            shards = it.shards;
        }
    }
    index_settings::check_size(&index.settings)?;

    // Checked before the merge, because a parsed mapping takes many times its size.
    let mappings = definitions.iter().filter_map(|it| it.mapping.as_deref());
    check_mapping_size(mappings.clone().map(<[u8]>::len).sum(), 4 * MAX_DEFINITION_BYTES)?;
    let mappings = mappings.filter_map(|json| serde_json::from_slice(json).ok());
    let merged = mapping::merge(mappings.collect(), rule)?;
    let parsed = declare(&mut index, &merged).map_err(|it| Reason::Incompatible(it.into()))?;
    check_mapping_size(index.mapping.len(), MAX_DEFINITION_BYTES)?;
    Ok((CreateIndex { index, shards: shards.unwrap_or(1), ..CreateIndex::default() }, parsed))
}

/// Sets the declared fields of a new index, whose settings must already be in place.
fn declare(index: &mut Index, fields: &Map<String, Value>) -> pawl_search::Result<Mapping> {
    SearchSettings::check(&index.settings.raw)?;
    let settings = SearchSettings::from_raw(&index.settings.raw);
    let mut declared = Map::new();
    extend_mapping(&mut declared, fields, None)?;
    index.mapping = Value::Object(declared).to_string().into();
    let mapping = Mapping::new(&index.mapping, &[], settings.clone());
    mapping.check_update(&Mapping::new(b"{}", &[], settings))?;
    Ok(mapping)
}

fn check_mapping_size(bytes: usize, limit: usize) -> Result<(), Reason> {
    if bytes > limit {
        let reason = format!("the mapping has {bytes} bytes, and the limit is {limit}");
        return Err(Reason::Malformed(reason));
    }
    Ok(())
}
