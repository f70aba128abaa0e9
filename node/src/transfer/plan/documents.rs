//! What the planned index will make of a document.

use pawl_cluster::search::{Candidate, Mapping};

use super::Plan;
use crate::http::validate;
use crate::transfer::record::Document;
use crate::transfer::report::{Report, Severity};

impl Plan {
    /// Whether a document of this type will be a lock document, and so can have a ttl.
    fn takes_ttl(&self, doc_type: &str) -> bool {
        self.is_set("lock_documents") || self.lock_types.iter().any(|it| it == doc_type)
    }

    pub fn check_ttl(&self, document: &Document<'_>, report: &mut Report) {
        if document.ttl_ms.is_some() && !self.takes_ttl(document.type_name()) {
            let message = "these would lose their ttl, since they are not lock documents here. \
                           Create the index with index.lock_documents, or set --lock-types on the nodes";
            let id = document.id.as_deref().unwrap_or_default();
            report.add_item(Severity::Change, &self.index, message, format!("{id:?}"));
        }
    }

    /// Why the index will refuse a document, after those that have been checked before it.
    pub fn check_source(&mut self, doc_type: &str, source: &str) -> Result<(), String> {
        validate::source(source)?;
        let candidate = Candidate { doc_type, source: source.as_bytes(), previous: None };
        let added = self.mapping.check(candidate).map_err(|error| error.to_string())?;
        if !added.is_empty() {
            self.expected.extend(added);
            let inferred = [&self.inferred[..], &self.expected].concat();
            self.mapping =
                Mapping::new(self.declared.as_bytes(), &inferred, self.mapping.settings().clone());
        }
        Ok(())
    }

    pub fn requires_routing(&self, doc_type: &str) -> bool {
        self.mapping.requires_routing(doc_type)
    }

    /// Removes a ttl that the check has reported as lost.
    pub fn adapt(&self, document: &mut Document<'_>) {
        document.ttl_ms = document.ttl_ms.filter(|_| self.takes_ttl(document.type_name()));
    }
}
