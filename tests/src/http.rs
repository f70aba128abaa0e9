//! A small HTTP client that runs on the real or the simulated network.
//!
//! [`HttpClient`] never retries, because a hidden retry could apply a write twice and would falsify
//! the history. When there is no response, it reports whether the request may have arrived.
//! [`NodeClients`] adds explicit retries across nodes.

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

/// An HTTP response.
#[derive(Debug)]
pub struct HttpResponse {
    /// The HTTP status.
    pub status: u16,
    /// The body as JSON, or null.
    pub json: Value,
    /// The body as text. It is empty if the body is protobuf.
    pub text: String,
    /// The raw body.
    pub bytes: Bytes,
    /// The response headers.
    pub headers: hyper::HeaderMap,
}

/// Why a request got no response.
#[derive(Debug)]
pub enum NoResponse {
    /// There was no connection, so nothing was sent.
    NotSent(anyhow::Error),
    /// The request may have arrived.
    Lost(anyhow::Error),
}

/// A client with one connection to one node. It reconnects when necessary.
pub struct HttpClient {
    network: Arc<dyn Network>,
    address: String,
    timeout: Duration,
    authorization: Option<String>,
    parses_json: bool,
    sender: Option<SendRequest<Full<Bytes>>>,
}

impl HttpClient {
    /// Creates a client that gives up on a request after `timeout`.
    pub fn new(network: Arc<dyn Network>, address: String, timeout: Duration) -> Self {
        Self { network, address, timeout, authorization: None, parses_json: true, sender: None }
    }

    /// Sets or clears the `Authorization` header of all later requests.
    pub fn with_authorization(self, authorization: Option<String>) -> Self {
        Self { authorization, ..self }
    }

    /// Leaves [`HttpResponse::json`] null, for a benchmark that parses large responses itself.
    pub fn without_json(self) -> Self {
        Self { parses_json: false, ..self }
    }

    /// Sends `METHOD /path [body]`, and panics if there is no response.
    pub async fn request(&mut self, request: &str) -> HttpResponse {
        self.send(request, &[]).await.unwrap_or_else(|error| panic!("{request:.200}: {error:?}"))
    }

    /// Sends `METHOD /path [body]`.
    pub async fn send(
        &mut self,
        request: &str,
        headers: &[(&str, &str)],
    ) -> Result<HttpResponse, NoResponse> {
        let mut pieces = request.splitn(3, ' ');
        let [method, path, body] = [(); 3].map(|()| pieces.next().unwrap_or(""));
        self.send_bytes(method, path, headers, body.to_owned().into()).await
    }

    /// Sends a request whose body need not be text.
    pub async fn send_bytes(
        &mut self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: Bytes,
    ) -> Result<HttpResponse, NoResponse> {
        let mut builder = hyper::Request::builder().method(method).uri(path);
        if headers.iter().all(|(name, _)| *name != "host") {
            builder = builder.header("host", &self.address);
        }
        if let Some(authorization) = &self.authorization {
            builder = builder.header("authorization", authorization);
        }
        let builder = headers.iter().fold(builder, |it, (name, value)| it.header(*name, *value));
        let request = builder.body(Full::new(body)).expect("a test sends valid HTTP");

        // The connection is kept only after a complete exchange, so a request that fails or is
        // cancelled closes it.
        let timeout = self.timeout;
        let parses_json = self.parses_json;
        let mut sender =
            with_timeout(timeout, self.connection()).await.map_err(NoResponse::NotSent)?;
        let exchange = async {
            let (head, body) = sender.send_request(request).await?.into_parts();
            let bytes = body.collect().await?.to_bytes();
            let is_binary = head.headers.get("content-type").is_some_and(|it| it == PROTOBUF);
            let text = if is_binary { "" } else { str::from_utf8(&bytes)? }.to_owned();
            let json = parses_json.then(|| serde_json::from_str(&text).ok());
            let json = json.flatten().unwrap_or_default();
            Ok(HttpResponse {
                status: head.status.as_u16(),
                json,
                text,
                bytes,
                headers: head.headers,
            })
        };
        let response = with_timeout(timeout, exchange).await.map_err(NoResponse::Lost)?;
        self.sender = Some(sender);
        Ok(response)
    }

    async fn connection(&mut self) -> Result<SendRequest<Full<Bytes>>> {
        if let Some(sender) = pawldb::reusable_sender(self.sender.take()).await {
            return Ok(sender);
        }
        let stream = self.network.connect(&self.address).await?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}

/// Returns the `Authorization` header for HTTP Basic authentication.
pub fn basic_auth(user: &str, password: &str) -> Option<String> {
    Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
}

/// Compresses a body for `Content-Encoding: gzip`.
pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder
        .write_all(bytes)
        .and_then(|()| encoder.finish())
        .expect("writing to a vector cannot fail")
}

async fn with_timeout<T>(timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(timeout, work).await.context("the client timed out")?
}

/// A client for each of several nodes.
pub struct NodeClients(pub Vec<HttpClient>);

impl NodeClients {
    /// Creates clients that give up on a request after `timeout`.
    pub fn new(network: &Arc<dyn Network>, addresses: &[String], timeout: Duration) -> Self {
        Self(
            addresses
                .iter()
                .map(|it| HttpClient::new(network.clone(), it.clone(), timeout))
                .collect(),
        )
    }

    /// Sends a request to one node after another, until `accept` returns true for a response.
    pub async fn retry_until(
        &mut self,
        request: &str,
        accept: impl Fn(&HttpResponse) -> bool,
    ) -> HttpResponse {
        self.retry_with_headers(request, &[], accept).await
    }

    /// Like [`retry_until`](Self::retry_until), with request headers.
    pub async fn retry_with_headers(
        &mut self,
        request: &str,
        headers: &[(&str, &str)],
        accept: impl Fn(&HttpResponse) -> bool,
    ) -> HttpResponse {
        self.retry_tracking_indeterminate(request, headers, accept).await.0
    }

    /// Like [`retry_with_headers`](Self::retry_with_headers), but also returns whether any earlier
    /// attempt had an unknown outcome, and so may still take effect.
    pub async fn retry_tracking_indeterminate(
        &mut self,
        request: &str,
        headers: &[(&str, &str)],
        accept: impl Fn(&HttpResponse) -> bool,
    ) -> (HttpResponse, bool) {
        let mut is_indeterminate = false;
        loop {
            let attempt = match self.0[0].send(request, headers).await {
                Ok(response) if accept(&response) => return (response, is_indeterminate),
                other => other,
            };
            tracing::debug!("{request:.200}: {attempt:?}");
            is_indeterminate |=
                matches!(attempt, Ok(HttpResponse { status: 500, .. }) | Err(NoResponse::Lost(_)));
            self.0.rotate_left(1);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}
