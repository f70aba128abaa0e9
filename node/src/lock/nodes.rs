//! Gets an answer from whichever of several nodes can give one.

use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1;
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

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
    /// Whether any other request had been started, which may have been carried out.
    pub is_repeat: bool,
}

impl Answer {
    /// Why it is no success, fit for a terminal.
    pub fn reason(&self) -> String {
        match self.json["error"]["reason"].as_str() {
            Some(reason) => reason.escape_debug().collect(),
            None => format!("the answer, {}, is not that of a Pawl node", self.status),
        }
    }
}

#[derive(Debug)]
pub struct Nodes {
    /// The one that answered last comes first.
    addresses: Vec<String>,
    /// Whether any has ever taken a connection.
    has_connected: bool,
    last_failure: Option<Error>,
}

/// Why one request has no answer.
enum Miss {
    NoConnection(Error),
    NoAnswer(Error),
}

impl Nodes {
    pub fn new(addresses: Vec<String>) -> Self {
        Self { addresses, has_connected: false, last_failure: None }
    }

    /// Asks one node, and one more after each failure and each `stagger` of silence, without giving
    /// up on the first. It fails only if every address refuses the very first connection, which is
    /// more likely a wrong address than an outage.
    pub async fn ask(
        &mut self,
        question: impl Fn() -> Question,
        stagger: Duration,
    ) -> Result<Answer> {
        let (mut tries, mut started, mut next_at) = (JoinSet::new(), 0, Instant::now());
        let mut is_unreachable = vec![false; self.addresses.len()];
        let try_at = |node: usize, address: String, delay: Duration| async move {
            sleep(delay).await;
            (node, TcpStream::connect(&address).await)
        };
        let (mut dials, mut sent) = (JoinSet::new(), 0);
        self.last_failure = None;
        loop {
            let (node, miss) = tokio::select! {
                () = sleep_until(next_at), if started < self.addresses.len() => {
                    dials.spawn(try_at(started, self.addresses[started].clone(), Duration::ZERO));
                    (started, next_at) = (started + 1, Instant::now() + stagger);
                    continue;
                }
                Some(dialled) = dials.join_next() => match dialled? {
                    (node, Err(error)) => (node, Miss::NoConnection(error.into())),
                    (node, Ok(stream)) => {
                        (self.has_connected, sent) = (true, sent + 1);
                        let exchange = exchange(stream, self.addresses[node].clone(), question());
                        tries.spawn(async move { (node, exchange.await) });
                        continue;
                    }
                },
                Some(tried) = tries.join_next() => match tried? {
                    (node, Err(error)) => (node, Miss::NoAnswer(error)),
                    (node, Ok(answer)) => {
                        self.addresses.rotate_left(node);
                        return Ok(Answer { is_repeat: sent > 1, ..answer });
                    }
                },
            };
            is_unreachable[node] = matches!(miss, Miss::NoConnection(_));
            let (Miss::NoConnection(error) | Miss::NoAnswer(error)) = miss;
            self.last_failure = Some(error.context(format!("http://{}", self.addresses[node])));
            if !self.has_connected && is_unreachable.iter().all(|it| *it) {
                return Err(self
                    .silence()
                    .context("cannot reach the cluster; --url says where it is"));
            }
            dials.spawn(try_at(node, self.addresses[node].clone(), PAUSE));
            next_at = Instant::now();
        }
    }

    /// What is known of why the last question has had no answer.
    pub fn silence(&mut self) -> Error {
        self.last_failure.take().unwrap_or_else(|| anyhow!("no node answered"))
    }
}

/// Dropping this closes the connection, which takes a waiter out of the queue.
async fn exchange(stream: TcpStream, address: String, question: Question) -> Result<Answer> {
    stream.set_nodelay(true)?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let request = hyper::Request::builder().method(question.method).uri(question.path);
    let body = question.body.map(|body| Bytes::from(body.to_string())).unwrap_or_default();
    let request = request
        .header(HOST, address)
        .header(CONTENT_TYPE, "application/json")
        .body(Full::new(body))?;
    let sent_at = Instant::now();
    let receive = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, ANSWER_BYTES).collect().await.map_err(Error::from_boxed);
        let json = serde_json::from_slice(&body.context("cannot read the answer")?.to_bytes());
        anyhow::Ok(Answer {
            status: head.status,
            json: json.unwrap_or_default(),
            sent_at,
            is_repeat: false,
        })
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
