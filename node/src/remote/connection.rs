//! One connection to one node.

use std::time::Duration;

use anyhow::{Context, Error, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderValue};
use hyper_util::rt::TokioIo;
use pawl_cluster::host::{Network, Stream};
use pawl_cluster::system::System;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::{Answer, Endpoint};

const TIMEOUT: Duration = Duration::from_secs(180);
/// How long a connection may take to come free after an answer.
const REUSE_TIMEOUT: Duration = Duration::from_secs(1);
const ANSWER_BYTES: usize = 256 << 20;

/// It is made when it is needed, and again after it has broken. No request is sent twice.
pub struct Connection {
    endpoint: Endpoint,
    sender: Option<SendRequest<Full<Bytes>>>,
}

impl Connection {
    pub fn to(endpoint: &Endpoint) -> Self {
        Self { endpoint: endpoint.clone(), sender: None }
    }

    pub async fn ask(
        &mut self,
        method: &str,
        path: &str,
        body: impl Into<Bytes>,
    ) -> Result<Answer> {
        let answer = timeout(TIMEOUT, self.exchange(method, path, body.into())).await;
        answer
            .map_err(Error::from)
            .flatten()
            .with_context(|| format!("no answer from {}", self.endpoint))
    }

    async fn exchange(&mut self, method: &str, path: &str, body: Bytes) -> Result<Answer> {
        let kind = if path.contains("_bulk") { "application/x-ndjson" } else { "application/json" };
        let request = hyper::Request::builder().method(method).uri(path);
        let mut request = request.body(Full::new(body))?;
        let headers = request.headers_mut();
        headers.insert(HOST, self.endpoint.host.clone());
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        headers.extend(self.endpoint.authorization.clone().map(|it| (AUTHORIZATION, it)));
        let mut sender = self.sender().await?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, ANSWER_BYTES).collect().await.map_err(Error::from_boxed)?;
        self.sender = Some(sender);
        Ok(Answer {
            status: head.status.as_u16(),
            text: String::from_utf8(body.to_bytes().into())?,
        })
    }

    async fn sender(&mut self) -> Result<SendRequest<Full<Bytes>>> {
        if let Some(sender) = reusable(self.sender.take()).await {
            return Ok(sender);
        }
        let mut stream: Box<dyn Stream> = System.connect(&self.endpoint.address).await?;
        if let Some((name, config)) = self.endpoint.tls.clone() {
            stream = Box::new(Box::pin(TlsConnector::from(config).connect(name, stream)).await?);
        }
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        // It ends when the sender is dropped, and its errors reach the sender.
        tokio::spawn(connection);
        Ok(sender)
    }
}

/// The connection of the last request, if it can take another.
///
/// One whose answer came before all of its body was sent may never say so: the server need not read
/// the rest, and if it does, hyper can miss that the connection has come free.
pub async fn reusable<B>(last: Option<SendRequest<B>>) -> Option<SendRequest<B>> {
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
    async fn a_connection_that_is_stuck_on_a_refused_body_is_replaced() {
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
        let mut connection = Connection::to(&endpoint.unwrap());
        for bytes in [64 << 20, 0] {
            assert_eq!(connection.ask("PUT", "/", vec![0; bytes]).await.unwrap().status, 413);
        }
    }
}
