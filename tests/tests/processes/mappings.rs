//! Field types, mapping options and index settings.

use crate::transcript::replay;

#[tokio::test]
async fn a_write_fits_its_fields_or_is_refused() {
    replay(include_str!("transcripts/mappings.txt")).await;
}
