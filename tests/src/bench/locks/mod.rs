//! Benchmarks of the lock service and of lock documents.

mod comparison;
mod documents;
mod etcd;
mod many_leases;

use anyhow::{Context, Result, ensure};
pub use comparison::compare_with_etcd;
pub use documents::documents;
pub use many_leases::many_leases;

use crate::http::HttpClient;

/// One client of a lock service.
trait LockClient {
    /// Waits for a lock, and returns the handle that releases it.
    async fn acquire(&mut self, name: &str) -> Result<String>;
    async fn release(&mut self, handle: String) -> Result<()>;
}

/// A client of Pawl's lock service.
struct PawlLockClient {
    http: HttpClient,
    name: String,
    ttl_seconds: u64,
}

impl PawlLockClient {
    /// Sends a request that must succeed, and returns the response body.
    async fn request(&mut self, request: &str) -> Result<serde_json::Value> {
        let response = self.http.send(request, &[]).await;
        let response = response.map_err(|error| anyhow::anyhow!("{request}: {error:?}"))?;
        ensure!(response.status == 200, "{request}: {}", response.text);
        Ok(response.json)
    }
}

impl LockClient for PawlLockClient {
    async fn acquire(&mut self, name: &str) -> Result<String> {
        let Self { name: owner, ttl_seconds, .. } = self;
        let request = format!(
            r#"POST /_lock/{name} {{"owner":"{owner}","ttl":"{ttl_seconds}s","wait":"1h"}}"#
        );
        Ok(self.request(&request).await?["token"].as_u64().context("no token")?.to_string())
    }

    async fn release(&mut self, token: String) -> Result<()> {
        self.request(&format!("DELETE /_lock?token={token}")).await.map(drop)
    }
}
