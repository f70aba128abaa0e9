//! One HTTP/1.1 connection to one node.

use std::time::Duration;

use anyhow::{Context, Error, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;

use super::{BinaryResponse, Endpoint, Response};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(180);
/// How long to wait for a connection to become ready for reuse after a response.
const REUSE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_RESPONSE_BYTES: usize = 256 << 20;

/// Connects on first use, and reconnects after a failure. It never sends a request twice.
pub struct Connection {
    endpoint: Endpoint,
    sender: Option<SendRequest<Full<Bytes>>>,
}

impl Connection {
    pub fn new(endpoint: &Endpoint) -> Self {
        Self { endpoint: endpoint.clone(), sender: None }
    }

    pub async fn request(
        &mut self,
        method: &str,
        path: &str,
        body: impl Into<Bytes>,
    ) -> Result<Response> {
        self.request_bytes(method, path, body.into()).await?.try_into()
    }

    pub async fn request_bytes(
        &mut self,
        method: &str,
        path: &str,
        body: Bytes,
    ) -> Result<BinaryResponse> {
        let response = timeout(REQUEST_TIMEOUT, self.exchange(method, path, body)).await;
        response
            .map_err(Error::from)
            .flatten()
            .with_context(|| format!("no response from {}", self.endpoint))
    }

    async fn exchange(&mut self, method: &str, path: &str, body: Bytes) -> Result<BinaryResponse> {
        let request = self.endpoint.build_request(method, path, body)?;
        let mut sender = self.sender().await?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body =
            Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(Error::from_boxed)?;
        self.sender = Some(sender);
        Ok(BinaryResponse { status: head.status.as_u16(), bytes: body.to_bytes() })
    }

    async fn sender(&mut self) -> Result<SendRequest<Full<Bytes>>> {
        if let Some(sender) = reusable_sender(self.sender.take()).await {
            return Ok(sender);
        }
        let stream = self.endpoint.connect().await?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        // The task ends when the sender is dropped, and reports its errors through the sender.
        tokio::spawn(connection);
        Ok(sender)
    }
}

/// Returns the previous request's connection, if it is ready for another request.
///
/// The wait has a timeout because a connection may never become ready if the response arrived
/// before the whole request body was sent. The server need not read the rest of the body, and even
/// if it does, hyper can miss that the connection has become idle.
pub async fn reusable_sender<B>(last: Option<SendRequest<B>>) -> Option<SendRequest<B>> {
    let mut sender = last?;
    timeout(REUSE_TIMEOUT, sender.ready()).await.ok()?.ok()?;
    Some(sender)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_connection_that_is_stuck_on_a_rejected_body_is_replaced() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = Endpoint::new(&listener.local_addr().unwrap().to_string(), None, None);
        tokio::spawn(async move {
            let mut unread = Vec::new();
            while let Ok((mut stream, _)) = listener.accept().await {
                stream.read_u8().await.unwrap();
                stream.write_all(b"HTTP/1.1 413 No\r\ncontent-length: 0\r\n\r\n").await.unwrap();
                unread.push(stream);
            }
        });
        let mut connection = Connection::new(&endpoint.unwrap());
        for bytes in [64 << 20, 0] {
            assert_eq!(connection.request("PUT", "/", vec![0; bytes]).await.unwrap().status, 413);
        }
    }
}
