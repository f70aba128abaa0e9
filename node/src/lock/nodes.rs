//! Gets an answer from whichever of several nodes can give one.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use bytes::Bytes;
use futures::stream::{FuturesUnordered, StreamExt};
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1;
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use pawl_cluster::host::Stream;
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until};

use crate::remote::{Endpoint, printable};

/// Before a node that has failed is asked again.
const PAUSE: Duration = Duration::from_millis(200);
const ANSWER_BYTES: usize = 1 << 20;

/// A request that does no harm if it is carried out twice.
#[derive(Clone, Debug)]
pub struct Question {
    pub method: Method,
    pub path: String,
    pub body: Option<Value>,
}

/// An answer that no other node would improve on.
#[derive(Debug)]
pub struct Answer {
    pub status: StatusCode,
    pub json: Value,
    /// When its request was sent.
    pub sent_at: Instant,
}

impl Answer {
    /// Why it is no success, fit for a terminal.
    pub fn reason(&self) -> String {
        match self.json["error"]["reason"].as_str() {
            Some(reason) => printable(reason),
            None => format!("the answer, {}, is not that of a Pawl node", self.status),
        }
    }
}

pub struct Nodes {
    /// The one that answered last comes first.
    addresses: Vec<Endpoint>,
    /// Whether any has ever taken a connection.
    has_connected: bool,
    has_repeated: bool,
    last_failure: Option<Error>,
}

/// Why one request has no answer.
enum Miss {
    NoConnection(io::Error),
    NoAnswer(Error),
}

impl Nodes {
    pub fn new(addresses: Vec<Endpoint>) -> Self {
        Self { addresses, has_connected: false, has_repeated: false, last_failure: None }
    }

    /// Asks one node, and one more after each failure and each `stagger` of silence, without giving
    /// up on the first. It fails only if every address refuses the very first connection, which is
    /// more likely a wrong address than an outage.
    pub async fn ask(
        &mut self,
        question: impl Fn() -> Question,
        stagger: Duration,
    ) -> Result<Answer> {
        let (mut is_unreachable, sent) = (Vec::new(), Cell::new(0));
        let try_at = async |node: usize, address: Endpoint, delay: Duration| {
            sleep(delay).await;
            let tried = async {
                let stream = address.connect().await.map_err(Miss::NoConnection)?;
                sent.set(sent.get() + 1);
                exchange(stream, address, question()).await.map_err(Miss::NoAnswer)
            };
            (node, tried.await)
        };
        let (mut tries, mut next_at) = (FuturesUnordered::new(), Instant::now());
        self.last_failure = None;
        loop {
            let next = is_unreachable.len();
            let (node, tried) = tokio::select! {
                Some(tried) = tries.next() => tried,
                () = sleep_until(next_at), if next < self.addresses.len() => {
                    tries.push(try_at(next, self.addresses[next].clone(), Duration::ZERO));
                    is_unreachable.push(false);
                    next_at = Instant::now() + stagger;
                    continue;
                }
            };
            self.has_connected |= sent.get() > 0;
            is_unreachable[node] = matches!(tried, Err(Miss::NoConnection(_)));
            let error = match tried {
                Ok(answer) => {
                    self.addresses.rotate_left(node);
                    self.has_repeated = sent.get() > 1;
                    return Ok(answer);
                }
                Err(Miss::NoConnection(error)) => error.into(),
                Err(Miss::NoAnswer(error)) => error,
            };
            self.last_failure = Some(error.context(self.addresses[node].to_string()));
            if !self.has_connected && is_unreachable == vec![true; self.addresses.len()] {
                let hint = "cannot reach the cluster; --url says where it is";
                return Err(self.silence().context(hint));
            }
            tries.push(try_at(node, self.addresses[node].clone(), PAUSE));
            next_at = Instant::now();
        }
    }

    /// Whether the last question was sent more than once, so that it may have been carried out
    /// before its answer was made.
    pub fn has_repeated(&self) -> bool {
        self.has_repeated
    }

    /// What is known of why the last question has had no answer.
    pub fn silence(&mut self) -> Error {
        self.last_failure.take().unwrap_or_else(|| anyhow!("no node answered"))
    }
}

/// Dropping this closes the connection, which takes a waiter out of the queue.
async fn exchange(
    stream: Box<dyn Stream>,
    address: Endpoint,
    question: Question,
) -> Result<Answer> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let body = question.body.map(|body| Bytes::from(body.to_string())).unwrap_or_default();
    let request = address.request(question.method.as_str(), &question.path, body)?;
    let sent_at = Instant::now();
    let receive = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, ANSWER_BYTES).collect().await.map_err(Error::from_boxed);
        let json = serde_json::from_slice(&body.context("cannot read the answer")?.to_bytes());
        anyhow::Ok(Answer { status: head.status, json: json.unwrap_or_default(), sent_at })
    };
    // The connection ends when the sender is dropped, and its errors reach the sender.
    let answer = tokio::join!(receive, connection).0?;
    match answer.status {
        status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
            Err(anyhow!(answer.reason()))
        }
        _ => Ok(answer),
    }
}
