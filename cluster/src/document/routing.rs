//! Maps a document to its shard.

use pawl_proto::operation::Action;
use pawl_proto::{Document, Operation};

/// Returns the shard for a routing value, which is the document's id unless the request specifies
/// another.
///
/// This is Elasticsearch 2's function: Murmur3 of the UTF-16 code units, modulo the number of
/// shards. It determines where documents are stored, so it is part of the disk format.
pub fn shard_of(routing: &str, shards: u32) -> u32 {
    let mut utf16 = Vec::with_capacity(2 * routing.len());
    routing.encode_utf16().for_each(|unit| utf16.extend(unit.to_le_bytes()));
    let hash = murmur3::murmur3_32_of_slice(&utf16, 0).cast_signed();
    hash.rem_euclid(shards.cast_signed()).cast_unsigned()
}

/// Returns the routing value to store after a write. An update keeps the stored value, since the
/// request's own value only has to lead to the same shard. A tombstone needs the value as well, for
/// a split to put it where later writes will look.
pub(super) fn after_write<'a>(
    operation: &'a Operation,
    stored: Option<&'a Document>,
) -> Option<&'a str> {
    let requested = operation.routing.as_deref();
    match (&operation.action, stored) {
        (Some(Action::Update(_)), Some(live)) if live.source.is_some() => live.routing.as_deref(),
        (Some(Action::Delete(_)), Some(stored)) => requested.or(stored.routing.as_deref()),
        _ => requested,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_go_where_elasticsearch_2_puts_them() {
        assert_eq!(["1", "2", "3", "4", "5"].map(|id| shard_of(id, 5)), [3, 2, 4, 2, 1]);
    }
}
