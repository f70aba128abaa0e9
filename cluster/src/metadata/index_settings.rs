//! Applies one set of index settings on top of another, for an update and for templates.

use pawl_proto::IndexSettings;
use pawl_proto::rejection::Reason;
use prost::Message;

use crate::limits::{MAX_DEFINITION_BYTES, MAX_INDEX_SETTINGS};

/// Replaces the settings in `names`. Any that `values` lacks is reset to its default.
pub(super) fn overlay(settings: &mut IndexSettings, names: &[String], values: &IndexSettings) {
    for name in names {
        match name.as_str() {
            "number_of_replicas" => settings.replicas = values.replicas,
            "auto_expand_replicas" => settings.auto_expand_replicas = values.auto_expand_replicas,
            "gc_deletes" => settings.gc_deletes_ms = values.gc_deletes_ms,
            "idempotency_window" => settings.idempotency_window_ms = values.idempotency_window_ms,
            "default_ttl" => settings.default_ttl_ms = values.default_ttl_ms,
            "changes.retention" => settings.changes_retention_ms = values.changes_retention_ms,
            "changes.max_size" => settings.changes_max_bytes = values.changes_max_bytes,
            "refresh_interval" => settings.refresh_interval_ms = values.refresh_interval_ms,
            "lock_documents" => settings.lock_documents = values.lock_documents,
            "hidden" => settings.is_hidden = values.is_hidden,
            "blocks.write" => settings.blocks_writes = values.blocks_writes,
            "blocks.read" => settings.blocks_reads = values.blocks_reads,
            "blocks.metadata" => settings.blocks_metadata = values.blocks_metadata,
            "blocks.read_only" => settings.is_read_only = values.is_read_only,
            "blocks.read_only_allow_delete" => {
                settings.is_read_only_allow_delete = values.is_read_only_allow_delete
            }
            _ => {}
        }
        match values.raw.get(name) {
            Some(value) => settings.raw.insert(name.clone(), value.clone()),
            None => settings.raw.remove(name),
        };
    }
}

pub(super) fn check_size(settings: &IndexSettings) -> Result<(), Reason> {
    if settings.raw.len() > MAX_INDEX_SETTINGS || settings.encoded_len() > MAX_DEFINITION_BYTES {
        let limits =
            format!("{MAX_INDEX_SETTINGS} settings, totalling {MAX_DEFINITION_BYTES} bytes");
        return Err(Reason::Malformed(format!("an index may have at most {limits}")));
    }
    Ok(())
}
