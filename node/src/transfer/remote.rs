//! A cluster that speaks the Elasticsearch API, be it Pawl or another.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;
use ureq::Agent;
use ureq::http::{Request, Uri};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

use super::printable;

/// A request that may be repeated is, after each of these pauses.
pub(super) const PAUSES: [Duration; 6] = {
    let second = Duration::from_secs;
    [Duration::from_millis(100), second(1), second(2), second(4), second(8), second(16)]
};
const TIMEOUT: Duration = Duration::from_secs(180);
const ANSWER_BYTES: u64 = 256 << 20;

pub(super) struct Remote {
    agent: Agent,
    /// With their schemes, and without credentials.
    urls: Vec<String>,
    current: AtomicUsize,
    authorization: Option<String>,
}

pub(super) struct Answer {
    pub status: u16,
    pub text: String,
}

impl Answer {
    /// Its text, if it is a success.
    pub fn success(self) -> Result<String> {
        ensure!((200..300).contains(&self.status), "{} {}", self.status, self.reason());
        Ok(self.text)
    }

    pub fn json(self) -> Result<Value> {
        serde_json::from_str(&self.success()?).context("the answer is not JSON")
    }

    pub fn reason(&self) -> String {
        let json: Value = serde_json::from_str(&self.text).unwrap_or_default();
        let reason = json.pointer("/error/root_cause/0/reason").and_then(Value::as_str);
        printable(reason.unwrap_or(&self.text[..self.text.floor_char_boundary(500)]))
    }
}

impl Remote {
    /// Pawl's nodes, by their addresses.
    pub fn local(addresses: &[String]) -> Result<Self> {
        Self::new(addresses.iter().map(|address| format!("http://{address}")).collect(), None, None)
    }

    /// Also returns the indices that the URL's path names, if it has one.
    pub fn at(
        url: &str,
        api_key: Option<&str>,
        authority_file: Option<&Path>,
    ) -> Result<(Self, Option<String>)> {
        let expected = "expected a URL such as https://user:password@host:9200/index";
        let uri: Uri = url.trim().parse().context(expected)?;
        let scheme =
            uri.scheme_str().filter(|it| ["http", "https"].contains(it)).context(expected)?;
        let authority = uri.authority().context(expected)?.as_str();
        let (credentials, host) =
            authority.rsplit_once('@').map_or((None, authority), |(who, host)| (Some(who), host));
        let basic = credentials.map(|who| {
            format!("Basic {}", BASE64_STANDARD.encode(percent_decode_str(who).collect::<Vec<_>>()))
        });
        let authorization = api_key.map(|key| format!("ApiKey {}", key.trim())).or(basic);
        let indices = percent_decode_str(uri.path().trim_matches('/')).decode_utf8_lossy();
        let remote = Self::new(vec![format!("{scheme}://{host}")], authorization, authority_file)?;
        Ok((remote, (!indices.is_empty()).then(|| indices.into())))
    }

    fn new(
        urls: Vec<String>,
        authorization: Option<String>,
        authority_file: Option<&Path>,
    ) -> Result<Self> {
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, but needs only a C compiler"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
        if let Some(path) = authority_file {
            let pem =
                std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let certificates = parse_pem(&pem).filter_map(|it| {
                if let Ok(PemItem::Certificate(it)) = it { Some(it) } else { None }
            });
            let certificates: Vec<_> = certificates.collect();
            ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
            tls = tls.root_certs(RootCerts::new_with_certs(&certificates));
        }
        let config = Agent::config_builder().tls_config(tls.build()).http_status_as_error(false);
        let agent =
            config.timeout_global(Some(TIMEOUT)).max_redirects(0).proxy(None).build().into();
        Ok(Self { agent, urls, current: 0.into(), authorization })
    }

    /// Sends a request that may be repeated, until it has an answer that is not a passing fault.
    pub fn ask(&self, method: &str, path: &str, body: &str) -> Result<Answer> {
        for pause in PAUSES {
            match self.ask_once(method, path, body) {
                Ok(answer) if !is_passing(answer.status) => return Ok(answer),
                _ => std::thread::sleep(pause),
            }
        }
        self.ask_once(method, path, body)
    }

    /// After a failure, the next request goes to the next node.
    pub fn ask_once(&self, method: &str, path: &str, body: &str) -> Result<Answer> {
        let url = &self.urls[self.current.load(Relaxed) % self.urls.len()];
        let kind = if path.contains("_bulk") { "application/x-ndjson" } else { "application/json" };
        let request = Request::builder()
            .method(method)
            .uri(format!("{url}{path}"))
            .header("content-type", kind);
        let request = self
            .authorization
            .iter()
            .fold(request, |request, it| request.header("authorization", it));
        let exchange = || {
            let mut response = self.agent.run(request.body(body)?)?;
            let text = response.body_mut().with_config().limit(ANSWER_BYTES).read_to_string()?;
            Ok::<_, ureq::Error>(Answer { status: response.status().as_u16(), text })
        };
        exchange().map_err(|error| {
            self.current.fetch_add(1, Relaxed);
            anyhow!("no answer from {url}: {error}")
        })
    }

    /// What it says of itself. A wrong address fails here, at once.
    pub fn greet(&self) -> Result<Value> {
        let mut answers = self.urls.iter().map(|_| self.ask_once("GET", "/", ""));
        let first = answers.next().context("no node is named")?;
        match first.or_else(|error| answers.find(Result::is_ok).unwrap_or(Err(error)))?.json()? {
            about if about["version"]["number"].is_string() => Ok(about),
            _ => bail!("{} is not Elasticsearch, OpenSearch or Pawl", self.urls[0]),
        }
    }

    pub fn count(&self, index: &str) -> Result<u64> {
        let answer = self.ask("GET", &format!("/{}/_count", escape(index)), "")?.json()?;
        ensure!(answer["_shards"]["failed"] == 0, "some shards of {index} could not be counted");
        answer["count"].as_u64().context("the answer has no count")
    }
}

/// Whether a request with this status may succeed if it is sent again.
pub(super) fn is_passing(status: u16) -> bool {
    matches!(status, 429 | 500 | 502..=504)
}

/// A name as a part of a path.
pub(super) fn escape(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}
