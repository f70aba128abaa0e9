//! Carries out a plan, up to the point where documents can be written.

use anyhow::{Context, Result};
use pawl_proto::ImportedRows;
use serde_json::json;

use super::Plan;
use crate::remote::{Remote, escape};
use crate::transfer::loader;
use crate::transfer::record::DEFAULT_TYPE;

impl Plan {
    /// Creates the index, or adds to the mapping of the existing one.
    pub fn apply(&self, target: &Remote) -> Result<()> {
        let applied = if self.exists { self.extend(target) } else { self.create(target) };
        let applied = applied.and_then(|()| self.add_inferred(target));
        applied.with_context(|| format!("cannot create {}", self.index))
    }

    fn create(&self, target: &Remote) -> Result<()> {
        let body =
            format!(r#"{{"settings":{},"mappings":{}}}"#, json!(self.settings), self.declared);
        let answer = target.ask("PUT", &format!("/{}", escape(&self.index)), &body)?;
        // The request may have been repeated after a lost response.
        if answer.text.contains("resource_already_exists_exception") {
            self.extend(target)?;
        } else {
            answer.success()?;
        }
        Ok(())
    }

    /// Shards are written side by side, so without this any document could be the first of a field
    /// and give it another type than the check did.
    fn add_inferred(&self, target: &Remote) -> Result<()> {
        let inferred = [&self.inferred[..], &self.expected].concat();
        if !inferred.is_empty() {
            let fields = ImportedRows { rows: Vec::new(), inferred };
            loader::send_import(target, &self.index, &fields)?;
        }
        Ok(())
    }

    fn extend(&self, target: &Remote) -> Result<()> {
        for (doc_type, addition) in &self.additions {
            let doc_type = doc_type.as_ref().filter(|it| *it != DEFAULT_TYPE);
            let doc_type = doc_type.map_or(String::new(), |it| format!("/{}", escape(it)));
            let path = format!("/{}/_mapping{doc_type}", escape(&self.index));
            target.ask("PUT", &path, &json!(addition).to_string())?.success()?;
        }
        Ok(())
    }
}
