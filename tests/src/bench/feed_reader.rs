//! A reader of the change feed that is fast enough to keep up with a node.

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::http::HttpClient;

#[derive(Deserialize)]
pub(super) struct Page {
    pub changes: Vec<Change>,
    pub caught_up: bool,
    cursor: String,
}

#[derive(Deserialize)]
pub(super) struct Change {
    #[serde(rename = "_id")]
    pub id: String,
    #[serde(rename = "_version")]
    pub version: u32,
    #[serde(default)]
    pub snapshot: bool,
}

pub(super) struct FeedReader {
    http: HttpClient,
    index: &'static str,
    since: String,
}

impl FeedReader {
    /// Creates a reader that begins with a snapshot.
    pub fn from_beginning(http: HttpClient, index: &'static str) -> Self {
        Self { http: http.without_json(), index, since: "beginning".into() }
    }

    /// Creates a reader of the changes that are made after this call.
    pub async fn from_now(http: HttpClient, index: &'static str) -> Result<Self> {
        let mut reader = Self { since: "now".into(), ..Self::from_beginning(http, index) };
        reader.next_page("").await?;
        Ok(reader)
    }

    /// Fetches the next page. It does not retry, so that no failure goes unnoticed.
    pub async fn next_page(&mut self, parameters: &str) -> Result<Page> {
        let request = format!("GET /{}/_changes?since={}&{parameters}", self.index, self.since);
        let response = self.http.request(&request).await;
        ensure!(response.status == 200, "reading the feed failed: {:.500}", response.text);
        let page: Page = serde_json::from_str(&response.text)?;
        self.since.clone_from(&page.cursor);
        Ok(page)
    }
}
