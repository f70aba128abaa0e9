//! A small HTTP client that runs on any network, and never retries by itself.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use pawl_cluster::host::Network;
use serde_json::Value;

const PROTOBUF: &str = "application/x-protobuf";

/// An answer.
#[derive(Debug)]
pub struct Answer {
    /// The HTTP status.
    pub status: u16,
    /// The body as JSON, or null.
    pub json: Value,
    /// The body as text. It is empty if the body is protobuf.
    pub text: String,
    /// The body as it came.
    pub bytes: Bytes,
    /// Its headers.
    pub headers: hyper::HeaderMap,
}

/// Why there is no answer.
#[derive(Debug)]
pub enum Silence {
    /// There was no connection, so nothing was sent.
    NotSent(anyhow::Error),
    /// The request may have arrived.
    Lost(anyhow::Error),
}

/// One connection to one node, made again when need be.
pub struct Http {
    network: Arc<dyn Network>,
    address: String,
    patience: Duration,
    authorization: Option<String>,
    sender: Option<SendRequest<Full<Bytes>>>,
}

impl Http {
    /// A client that gives up on a request after `patience`.
    pub fn new(network: Arc<dyn Network>, address: String, patience: Duration) -> Self {
        Self { network, address, patience, authorization: None, sender: None }
    }

    /// Sends this `Authorization` header from now on, or none.
    pub fn authorized(self, authorization: Option<String>) -> Self {
        Self { authorization, ..self }
    }

    /// Sends `METHOD /path [body]`, and panics if there is no answer.
    pub async fn ask(&mut self, request: &str) -> Answer {
        self.send(request, &[])
            .await
            .unwrap_or_else(|silence| panic!("{request:.200}: {silence:?}"))
    }

    /// Sends `METHOD /path [body]`.
    pub async fn send(
        &mut self,
        request: &str,
        headers: &[(&str, &str)],
    ) -> Result<Answer, Silence> {
        let mut words = request.splitn(3, ' ');
        let [method, path, body] = [(); 3].map(|()| words.next().unwrap_or(""));
        self.send_bytes(method, path, headers, body.to_owned().into()).await
    }

    /// Sends a request whose body need not be text.
    pub async fn send_bytes(
        &mut self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: Bytes,
    ) -> Result<Answer, Silence> {
        let mut builder = hyper::Request::builder().method(method).uri(path);
        if headers.iter().all(|(name, _)| *name != "host") {
            builder = builder.header("host", &self.address);
        }
        if let Some(authorization) = &self.authorization {
            builder = builder.header("authorization", authorization);
        }
        let builder = headers.iter().fold(builder, |it, (name, value)| it.header(*name, *value));
        let request = builder.body(Full::new(body)).expect("a test sends valid HTTP");
        let patience = self.patience;
        let mut sender = within(patience, self.connection()).await.map_err(Silence::NotSent)?;
        let exchange = async {
            let (head, body) = sender.send_request(request).await?.into_parts();
            let bytes = body.collect().await?.to_bytes();
            let is_binary = head.headers.get("content-type").is_some_and(|it| it == PROTOBUF);
            let text = if is_binary { "" } else { str::from_utf8(&bytes)? }.to_owned();
            let json = serde_json::from_str(&text).unwrap_or_default();
            Ok(Answer { status: head.status.as_u16(), json, text, bytes, headers: head.headers })
        };
        let answer = within(patience, exchange).await.map_err(Silence::Lost)?;
        self.sender = Some(sender);
        Ok(answer)
    }

    async fn connection(&mut self) -> Result<SendRequest<Full<Bytes>>> {
        if let Some(sender) = pawldb::reusable(self.sender.take()).await {
            return Ok(sender);
        }
        let stream = self.network.connect(&self.address).await?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}

/// The `Authorization` header of a user.
pub fn basic(user: &str, password: &str) -> Option<String> {
    Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
}

/// A body for `Content-Encoding: gzip`.
pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("a vector grows")
}

async fn within<T>(patience: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(patience, work).await.context("the client gave up")?
}

/// A client for each of several nodes.
pub struct Nodes(pub Vec<Http>);

impl Nodes {
    /// Clients that give up on a request after `patience`.
    pub fn new(network: &Arc<dyn Network>, addresses: &[String], patience: Duration) -> Self {
        Self(addresses.iter().map(|it| Http::new(network.clone(), it.clone(), patience)).collect())
    }

    /// Sends a request to one node after another, until an answer is `good`.
    pub async fn insist(&mut self, request: &str, good: impl Fn(&Answer) -> bool) -> Answer {
        self.insist_with(request, &[], good).await
    }

    /// The same, with headers.
    pub async fn insist_with(
        &mut self,
        request: &str,
        headers: &[(&str, &str)],
        good: impl Fn(&Answer) -> bool,
    ) -> Answer {
        self.insist_noting_doubt(request, headers, good).await.0
    }

    /// The same, and whether an earlier attempt's outcome is unknown.
    pub async fn insist_noting_doubt(
        &mut self,
        request: &str,
        headers: &[(&str, &str)],
        good: impl Fn(&Answer) -> bool,
    ) -> (Answer, bool) {
        let mut has_doubt = false;
        loop {
            let attempt = match self.0[0].send(request, headers).await {
                Ok(answer) if good(&answer) => return (answer, has_doubt),
                other => other,
            };
            tracing::debug!("{request:.200}: {attempt:?}");
            has_doubt |= matches!(attempt, Ok(Answer { status: 500, .. }) | Err(Silence::Lost(_)));
            self.0.rotate_left(1);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}
