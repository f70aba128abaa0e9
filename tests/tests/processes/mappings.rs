//! Field types, mapping options and index settings.

use crate::transcript::replay;

#[tokio::test]
async fn a_write_that_is_incompatible_with_the_mapping_is_rejected() {
    replay(include_str!("transcripts/mappings.txt")).await;
}
