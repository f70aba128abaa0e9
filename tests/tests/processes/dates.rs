//! How mappings, queries and scripts parse dates and tokenise text.

use crate::transcript::replay;

#[tokio::test]
async fn dates_and_text_are_parsed_as_in_elasticsearch() {
    replay(include_str!("transcripts/dates.txt")).await;
}
