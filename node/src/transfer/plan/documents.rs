//! What the planned index will make of a document.

use pawl_cluster::search::{Candidate, Mapping};
use pawl_cluster::shard_of;

use super::Plan;
use crate::http::validate;
use crate::transfer::definition::inferred;
use crate::transfer::record::Document;
use crate::transfer::report::{Report, Severity};

impl Plan {
    /// Whether a document of this type will be a lock document, and so can have a ttl.
    fn takes_ttl(&self, doc_type: &str) -> bool {
        self.is_set("lock_documents") || self.lock_types.iter().any(|it| it == doc_type)
    }

    /// Lock documents have no shard.
    pub fn shard(&self, doc_type: &str, routing: &str) -> Option<u32> {
        (!self.takes_ttl(doc_type)).then(|| shard_of(routing, self.shards()))
    }

    pub fn may_truncate(&self) -> bool {
        !self.possibly_inferred.is_empty()
    }

    /// Lists the fields in which the source may have kept a fraction that the copy truncates.
    pub fn check_fractions(&self, document: &Document<'_>, report: &mut Report) {
        if !self.may_truncate() {
            return;
        }
        let source = serde_json::from_str(document.source.get()).unwrap_or_default();
        for path in inferred::fractions(&source, "") {
            if self.possibly_inferred.contains(&path) {
                let message = "searches would truncate the fractions in these [long] fields, which the \
                               source may have inferred. Create the index first, with [double] for";
                report.add_item(Severity::Change, &self.index, message, path);
            }
        }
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
