//! Custom analyzers and normalizers, and `_analyze`.

use crate::transcript::replay;

#[tokio::test]
async fn analyzers_are_defined_inspected_and_searched_with() {
    replay(include_str!("transcripts/analysis.txt")).await;
}
