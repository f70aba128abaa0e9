//! Large, incompressible documents, whose content follows from their id so that it can be verified.

use anyhow::{Result, bail, ensure};
use rand::SeedableRng;
use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;

use crate::Rng;
use crate::http::HttpClient;

/// The length of one document's text.
pub const DOCUMENT_BYTES: usize = 40_000;
/// Each text is a slice of a random string of this length. Slices repeat only at a distance that is
/// far too large for block compression to exploit.
const POOL_BYTES: usize = 1 << 20;
const MGET_SIZE: usize = 100;
const DELETE_BULK_SIZE: usize = 500;

/// An index of such documents.
pub struct Documents {
    http: HttpClient,
    index: String,
    pool: String,
    next_id: usize,
    /// The ids that were acknowledged and not deleted.
    ids: Vec<usize>,
}

impl Documents {
    /// Creates the index, with one shard and no search index.
    pub async fn create(mut http: HttpClient, index: &str) -> Result<Self> {
        let created =
            http.request(&format!(r#"PUT /{index} {{"mappings":{{"enabled":false}}}}"#)).await;
        ensure!(created.status == 200, "cannot create [{index}]: {}", created.text);
        let pool = Alphanumeric.sample_string(&mut Rng::seed_from_u64(0), POOL_BYTES);
        Ok(Self { http, index: index.into(), pool, next_id: 0, ids: Vec::new() })
    }

    /// The number of documents in the index.
    pub fn count(&self) -> usize {
        self.ids.len()
    }

    /// Sends `count` new documents in one bulk request, and returns how many were accepted. The
    /// rest got 429.
    pub async fn add(&mut self, count: usize) -> Result<usize> {
        let ids = self.next_id..self.next_id + count;
        self.next_id = ids.end;
        let item =
            |id| format!("{{\"index\":{{\"_id\":{id}}}}}\n{{\"text\":\"{}\"}}\n", self.text(id));
        let statuses = self.bulk(ids.clone().map(item).collect(), &[201, 429]).await?;
        let before = self.count();
        self.ids.extend(ids.zip(statuses).filter(|(_, status)| *status == 201).map(|(id, _)| id));
        Ok(self.count() - before)
    }

    /// Deletes every `step`th document.
    pub async fn delete_every(&mut self, step: usize) -> Result<()> {
        let to_delete: Vec<usize> = self.ids.iter().copied().step_by(step).collect();
        for ids in to_delete.chunks(DELETE_BULK_SIZE) {
            let items = ids.iter().map(|id| format!("{{\"delete\":{{\"_id\":{id}}}}}\n"));
            let statuses = self.bulk(items.collect(), &[200]).await?;
            ensure!(statuses.len() == ids.len(), "a bulk of deletes was rejected");
        }
        self.ids.retain(|id| to_delete.binary_search(id).is_err());
        Ok(())
    }

    /// Checks that the node behind `http` has every document in its own copy.
    pub async fn check(&self, mut http: HttpClient) -> Result<()> {
        for ids in self.ids.chunks(MGET_SIZE) {
            let body = json!({ "ids": ids });
            let response =
                http.request(&format!("POST /{}/_mget?preference=_local {body}", self.index)).await;
            for (position, id) in ids.iter().enumerate() {
                let found = &response.json["docs"][position];
                let is_intact = found["_source"]["text"] == self.text(*id);
                ensure!(is_intact, "document {id} reads as {:.300}", found.to_string());
            }
        }
        Ok(())
    }

    fn text(&self, id: usize) -> &str {
        &self.pool[id * DOCUMENT_BYTES % (POOL_BYTES - DOCUMENT_BYTES)..][..DOCUMENT_BYTES]
    }

    /// Sends a bulk request, and returns the status of each item. The list is empty if the request
    /// as a whole got 429.
    async fn bulk(&mut self, lines: String, allowed: &[u64]) -> Result<Vec<u64>> {
        let path = format!("/{}/_bulk", self.index);
        let response = match self.http.send_bytes("POST", &path, &[], lines.into()).await {
            Ok(response) if matches!(response.status, 200 | 429) => response,
            Ok(response) => bail!("a bulk got {:.300}", response.text),
            Err(error) => bail!("a bulk got no response: {error:?}"),
        };
        let mut statuses = Vec::new();
        for item in response.json["items"].as_array().into_iter().flatten() {
            let status = item["index"]["status"].as_u64().or(item["delete"]["status"].as_u64());
            match status.filter(|status| allowed.contains(status)) {
                Some(status) => statuses.push(status),
                None => bail!("an item of a bulk got {item}"),
            }
        }
        Ok(statuses)
    }
}
