//! Measurements of the lock service.

mod crowd;
mod documents;
mod etcd;
mod race;

use anyhow::{Context, Result, ensure};
pub use crowd::crowd;
pub use documents::documents;
pub use race::race;

use crate::http::Http;

/// One client of a lock service.
trait Locker {
    /// Waits for a lock, and returns what releases it.
    async fn acquire(&mut self, name: &str) -> Result<String>;
    async fn release(&mut self, handle: String) -> Result<()>;
}

/// A client of Pawl's.
struct Owner {
    http: Http,
    name: String,
    ttl_seconds: u64,
}

impl Owner {
    /// Returns the answer's body, if it is a success.
    async fn ask(&mut self, request: &str) -> Result<serde_json::Value> {
        let answer = self.http.send(request, &[]).await;
        let answer = answer.map_err(|silence| anyhow::anyhow!("{request}: {silence:?}"))?;
        ensure!(answer.status == 200, "{request}: {}", answer.text);
        Ok(answer.json)
    }
}

impl Locker for Owner {
    async fn acquire(&mut self, name: &str) -> Result<String> {
        let Self { name: owner, ttl_seconds, .. } = self;
        let request = format!(
            r#"POST /_lock/{name} {{"owner":"{owner}","ttl":"{ttl_seconds}s","wait":"1h"}}"#
        );
        Ok(self.ask(&request).await?["token"].as_u64().context("no token")?.to_string())
    }

    async fn release(&mut self, token: String) -> Result<()> {
        self.ask(&format!("DELETE /_lock?token={token}")).await.map(drop)
    }
}
