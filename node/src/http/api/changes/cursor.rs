//! Converts the cursor of a change feed to and from text.
//!
//! Readers store cursors, so this format must stay readable. It is a format digit followed by
//! URL-safe Base64 of a `FeedCursor` and a checksum. Without the checksum, a cursor that was cut
//! short or mistyped could name a later position, and changes would be skipped in silence.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use pawl_proto::FeedCursor;
use prost::Message;
use sha2::{Digest, Sha256};

const FORMAT_PREFIX: char = '1';
const CHECKSUM_BYTES: usize = 4;

pub(super) fn encode(cursor: &FeedCursor) -> String {
    let mut bytes = cursor.encode_to_vec();
    bytes.extend_from_slice(&Sha256::digest(&bytes)[..CHECKSUM_BYTES]);
    format!("{FORMAT_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

pub(super) fn decode(text: &str) -> Option<FeedCursor> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.strip_prefix(FORMAT_PREFIX)?).ok()?;
    let (cursor, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
    Sha256::digest(cursor).starts_with(checksum).then(|| FeedCursor::decode(cursor).ok())?
}

#[cfg(test)]
mod tests {
    use pawl_proto::{FeedPosition, IndexId, SeqNo, ShardCursor, Term};

    use super::*;

    #[test]
    fn a_cursor_with_any_character_changed_or_cut_off_is_rejected() {
        let position = FeedPosition { point: Some(SeqNo(7)), term: Term(2), ..Default::default() };
        let shards = vec![ShardCursor { generation: 1, shard: 3, position }];
        let cursor = FeedCursor { index: IndexId(9), shards };
        let text = encode(&cursor);
        assert_eq!(decode(&text), Some(cursor));

        for at in 0..text.len() {
            let other = if &text[at..=at] == "A" { "B" } else { "A" };
            assert_eq!(decode(&[&text[..at], other, &text[at + 1..]].concat()), None);
            assert_eq!(decode(&text[..at]), None);
        }
    }
}
