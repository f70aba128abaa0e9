//! Applies a plan: prepares the target index so that documents can be written to it.

use anyhow::{Context, Result};
use pawl_proto::ImportedRows;
use serde_json::json;

use super::ImportPlan;
use crate::commands::transfer::loader;
use crate::commands::transfer::record::DEFAULT_TYPE;
use crate::remote::{RemoteCluster, escape_segment};

impl ImportPlan {
    /// Creates the index, or adds to the mapping of the existing one.
    pub fn apply(&self, target: &RemoteCluster) -> Result<()> {
        let applied = if self.exists { self.extend(target) } else { self.create(target) };
        let applied = applied.and_then(|()| self.add_inferred(target));
        applied.with_context(|| format!("cannot create {}", self.index))
    }

    fn create(&self, target: &RemoteCluster) -> Result<()> {
        let body =
            format!(r#"{{"settings":{},"mappings":{}}}"#, json!(self.settings), self.declared);
        // The source's templates have already shaped this definition.
        let path = format!("/{}?use_templates=false", escape_segment(&self.index));
        let response = target.request("PUT", &path, &body)?;
        // An earlier attempt may have created the index, and its response been lost.
        if response.text.contains("resource_already_exists_exception") {
            self.extend(target)?;
        } else {
            response.success_body()?;
        }
        Ok(())
    }

    /// Adds the inferred and predicted fields before any document. Shards are written concurrently,
    /// so otherwise any document could be the first to have a field, and give it a different type
    /// than the check predicted.
    fn add_inferred(&self, target: &RemoteCluster) -> Result<()> {
        let inferred = [&self.inferred[..], &self.predicted].concat();
        if !inferred.is_empty() {
            let fields = ImportedRows { rows: Vec::new(), inferred };
            loader::send_import(target, &self.index, &fields)?;
        }
        Ok(())
    }

    fn extend(&self, target: &RemoteCluster) -> Result<()> {
        for (doc_type, addition) in &self.additions {
            let doc_type = doc_type.as_ref().filter(|it| *it != DEFAULT_TYPE);
            let doc_type = doc_type.map_or(String::new(), |it| format!("/{}", escape_segment(it)));
            let path = format!("/{}/_mapping{doc_type}", escape_segment(&self.index));
            target.request("PUT", &path, &json!(addition).to_string())?.success_body()?;
        }
        Ok(())
    }
}
