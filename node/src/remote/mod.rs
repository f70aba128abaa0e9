//! The HTTP client for commands that connect to a cluster, whether it runs Pawl, Elasticsearch or
//! OpenSearch.
//!
//! It has three layers:
//!
//! - [`Endpoint`] is a parsed URL: a node's address, credentials and TLS settings.
//! - [`Connection`] is one asynchronous HTTP/1.1 connection to an endpoint. It reconnects when
//!   necessary, but never resends a request.
//! - [`RemoteCluster`] is a blocking client for a list of nodes, which threads can share. It adds
//!   connection pooling, failover and retries.
//!
//! Responses are untrusted: their size is limited, and text from them should pass through
//! [`printable`] before it reaches a terminal.

mod blocking;
mod connection;
mod endpoint;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

pub use blocking::{RETRY_DELAYS, RemoteCluster, is_transient_failure, is_transient_status};
pub use connection::{Connection, reusable_sender};
pub use endpoint::Endpoint;

pub struct Response {
    pub status: u16,
    pub text: String,
}

/// A response whose body need not be text.
pub struct BinaryResponse {
    pub status: u16,
    pub bytes: Bytes,
}

impl BinaryResponse {
    /// Returns the body if the status is 200, and otherwise an error with the server's reason.
    pub fn success_body(self) -> Result<Bytes> {
        match self.status {
            200 => Ok(self.bytes),
            status => bail!("{status} {}", Response::try_from(self)?.reason()),
        }
    }
}

impl TryFrom<BinaryResponse> for Response {
    type Error = anyhow::Error;

    fn try_from(BinaryResponse { status, bytes }: BinaryResponse) -> Result<Self> {
        Ok(Self { status, text: String::from_utf8(bytes.into())? })
    }
}

impl Response {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Returns the body if the status is 2xx, and otherwise an error with the server's reason.
    pub fn success_body(self) -> Result<String> {
        ensure!(self.is_success(), "{} {}", self.status, self.reason());
        Ok(self.text)
    }

    pub fn json(self) -> Result<Value> {
        serde_json::from_str(&self.success_body()?).context("the response is not JSON")
    }

    /// Returns the reason from an Elasticsearch error body, or else the start of the body.
    pub fn reason(&self) -> String {
        let json: Value = serde_json::from_str(&self.text).unwrap_or_default();
        let reason = json.pointer("/error/root_cause/0/reason").and_then(Value::as_str);
        printable(reason.unwrap_or(&self.text[..self.text.floor_char_boundary(500)]))
    }
}

/// Percent-encodes a name for use as one segment of a URL path.
pub fn escape_segment(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

/// Replaces control characters, so that untrusted text cannot send escape sequences to a terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|it| if it.is_control() { '\u{fffd}' } else { it }).collect()
}
