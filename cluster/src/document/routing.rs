//! Which shard holds a document.

/// The shard for a routing value, which is the id unless the request gives another.
///
/// This is Elasticsearch 2's function, and part of the disk format.
pub fn shard_of(routing: &str, shards: u32) -> u32 {
    let utf16: Vec<u8> = routing.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let hash = murmur3::murmur3_32_of_slice(&utf16, 0).cast_signed();
    hash.rem_euclid(shards.cast_signed()).cast_unsigned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_go_where_elasticsearch_2_puts_them() {
        assert_eq!(["1", "2", "3", "4", "5"].map(|id| shard_of(id, 5)), [3, 2, 4, 2, 1]);
    }
}
