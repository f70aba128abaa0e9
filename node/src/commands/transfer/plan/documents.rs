//! Predicts how the planned index will treat a document.

use pawl_cluster::search::{CandidateDocument, Mapping};
use pawl_cluster::shard_of;

use super::ImportPlan;
use crate::commands::transfer::definition::inferred;
use crate::commands::transfer::record::JsonDocument;
use crate::commands::transfer::report::{ImportReport, Severity};
use crate::http::validate;

impl ImportPlan {
    /// Whether a document of this type will be a lock document.
    fn is_lock_type(&self, doc_type: &str) -> bool {
        self.is_set("lock_documents") || self.lock_types.iter().any(|it| it == doc_type)
    }

    /// Returns the shard that a document will be in, or `None` for a lock document.
    pub fn shard(&self, doc_type: &str, routing: &str) -> Option<u32> {
        (!self.is_lock_type(doc_type)).then(|| shard_of(routing, self.shards()))
    }

    /// Whether any field needs [`check_fractions`](Self::check_fractions).
    pub fn may_truncate(&self) -> bool {
        !self.possibly_inferred.is_empty()
    }

    /// Reports the fields in which the source may have indexed a fraction that the copy would
    /// truncate.
    pub fn check_fractions(&self, document: &JsonDocument<'_>, report: &mut ImportReport) {
        if !self.may_truncate() {
            return;
        }
        let source = serde_json::from_str(document.source.get()).unwrap_or_default();
        for path in inferred::fractions(&source, "") {
            if self.possibly_inferred.contains(&path) {
                let message = "searches would truncate the fractions in [long] fields that the \
                               source may have inferred. Create the index first, with [double] \
                               for";
                report.add_item(Severity::Change, &self.index, message, path);
            }
        }
    }

    /// Checks a document's source, and returns the reason if the index will reject it. Fields that
    /// are inferred from the document apply to the documents that are checked after it.
    pub fn check_source(&mut self, doc_type: &str, source: &str) -> Result<(), String> {
        validate::source(source)?;
        let candidate = CandidateDocument { doc_type, source: source.as_bytes(), previous: None };
        let added = self.mapping.check(candidate).map_err(|error| error.to_string())?;
        if !added.is_empty() {
            self.predicted.extend(added);
            let inferred = [&self.inferred[..], &self.predicted].concat();
            self.mapping =
                Mapping::new(self.declared.as_bytes(), &inferred, self.mapping.settings().clone());
        }
        Ok(())
    }

    pub fn requires_routing(&self, doc_type: &str) -> bool {
        self.mapping.requires_routing(doc_type)
    }
}
