//! A cluster that any thread can ask, and wait for.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use serde_json::Value;
use tokio::runtime::{self, Runtime};

use super::{Answer, Binary, Connection, Endpoint, escape};

/// A request that may be repeated is, after each of these pauses.
pub const PAUSES: [Duration; 6] = {
    let second = Duration::from_secs;
    [Duration::from_millis(100), second(1), second(2), second(4), second(8), second(16)]
};

pub struct Remote {
    runtime: Runtime,
    /// With their idle connections.
    nodes: Vec<(Endpoint, Mutex<Vec<Connection>>)>,
    current: AtomicUsize,
}

impl Remote {
    pub fn new(nodes: Vec<Endpoint>) -> Result<Self> {
        ensure!(!nodes.is_empty(), "no node is named");
        Ok(Self {
            runtime: runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?,
            nodes: nodes.into_iter().map(|node| (node, Mutex::default())).collect(),
            current: 0.into(),
        })
    }

    /// Sends a request that may be repeated, until it has an answer that is not a passing fault.
    pub fn ask(&self, method: &str, path: &str, body: &str) -> Result<Answer> {
        self.fetch(method, path, body.to_owned().into(), has_passing_fault)?.try_into()
    }

    pub fn ask_once(&self, method: &str, path: &str, body: &str) -> Result<Answer> {
        self.fetch(method, path, body.to_owned().into(), |_| false)?.try_into()
    }

    /// Sends a request, and again after each of the [`PAUSES`] for as long as `repeats` says.
    pub fn fetch(
        &self,
        method: &str,
        path: &str,
        body: Bytes,
        repeats: fn(&Result<Binary>) -> bool,
    ) -> Result<Binary> {
        for pause in PAUSES {
            match self.fetch_once(method, path, body.clone()) {
                answer if repeats(&answer) => std::thread::sleep(pause),
                answer => return answer,
            }
        }
        self.fetch_once(method, path, body)
    }

    /// After a failure, the next request goes to the next node.
    fn fetch_once(&self, method: &str, path: &str, body: Bytes) -> Result<Binary> {
        let current = self.current.load(Relaxed);
        let (node, idle) = &self.nodes[current % self.nodes.len()];
        let idle = || idle.lock().unwrap_or_else(PoisonError::into_inner);
        let mut connection = idle().pop().unwrap_or_else(|| Connection::to(node));
        let answer = self.runtime.block_on(connection.fetch(method, path, body));
        idle().push(connection);
        self.current.fetch_max(current + usize::from(answer.is_err()), Relaxed);
        answer
    }

    /// What it says of itself. A wrong address fails here, at once.
    pub fn greet(&self) -> Result<Value> {
        self.greet_while(|_| false)
    }

    /// The same, and waits for a cluster that answers but is busy.
    pub fn greet_patiently(&self) -> Result<Value> {
        self.greet_while(|answer| answer.is_ok() && has_passing_fault(answer))
    }

    fn greet_while(&self, repeats: fn(&Result<Binary>) -> bool) -> Result<Value> {
        let ask = |_| Answer::try_from(self.fetch("GET", "/", Bytes::new(), repeats)?);
        let mut answers = self.nodes.iter().map(ask);
        let first = answers.next().expect("there is a node");
        match first.or_else(|error| answers.find(Result::is_ok).unwrap_or(Err(error)))?.json()? {
            about if about["version"]["number"].is_string() => Ok(about),
            _ => bail!("{} is not Elasticsearch, OpenSearch or Pawl", self.nodes[0].0),
        }
    }

    pub fn refresh(&self, index: &str) -> Result<()> {
        self.ask_all_shards("POST", &format!("/{}/_refresh", escape(index)), "").map(drop)
    }

    pub fn count(&self, index: &str) -> Result<u64> {
        let answer = self.ask_all_shards("GET", &format!("/{}/_count", escape(index)), "")?;
        answer["count"].as_u64().context("the answer has no count")
    }

    /// Like [`ask`](Self::ask), and also repeats a request on which some shards have failed.
    pub fn ask_all_shards(&self, method: &str, path: &str, body: &str) -> Result<Value> {
        let mut pauses = PAUSES.into_iter();
        loop {
            let answer = self.ask(method, path, body)?.json()?;
            if answer["_shards"]["failed"].as_u64().unwrap_or(0) == 0 {
                return Ok(answer);
            }
            let cause = &answer["_shards"]["failures"][0]["reason"];
            std::thread::sleep(pauses.next().with_context(|| format!("shards failed: {cause}"))?);
        }
    }
}

/// Whether a request with this status may succeed if it is sent again.
pub fn is_passing(status: u16) -> bool {
    matches!(status, 429 | 500 | 502..=504)
}

/// The same, or whether there is no answer at all.
pub fn has_passing_fault(answer: &Result<Binary>) -> bool {
    answer.as_ref().map_or(true, |answer| is_passing(answer.status))
}
