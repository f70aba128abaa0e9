//! The client's side of HTTP, for the commands that talk to a cluster, be it Pawl or another.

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

/// An answer that need not be text.
pub struct BinaryResponse {
    pub status: u16,
    pub bytes: Bytes,
}

impl BinaryResponse {
    /// Its bytes, if it is a success.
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

    /// Its text, if it is a success.
    pub fn success_body(self) -> Result<String> {
        ensure!(self.is_success(), "{} {}", self.status, self.reason());
        Ok(self.text)
    }

    pub fn json(self) -> Result<Value> {
        serde_json::from_str(&self.success_body()?).context("the answer is not JSON")
    }

    pub fn reason(&self) -> String {
        let json: Value = serde_json::from_str(&self.text).unwrap_or_default();
        let reason = json.pointer("/error/root_cause/0/reason").and_then(Value::as_str);
        printable(reason.unwrap_or(&self.text[..self.text.floor_char_boundary(500)]))
    }
}

/// A name as a part of a path.
pub fn escape_segment(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

/// Text from elsewhere must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|it| if it.is_control() { '\u{fffd}' } else { it }).collect()
}
