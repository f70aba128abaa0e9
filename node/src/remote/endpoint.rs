//! Parses a node's URL into an address, credentials and TLS settings.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, HeaderValue};
use hyper::{Request, Uri};
use pawl_cluster::host::{Network, Stream};
use pawl_cluster::system::System;
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;

use crate::tls;

const DEFAULT_PORT: u16 = 9200;
const INVALID_URL_MESSAGE: &str =
    "expected a URL such as http://127.0.0.1:9200 or https://user:password@host";

/// A node to connect to. Its `Display` form omits the credentials.
#[derive(Clone)]
pub struct Endpoint {
    /// The host and port.
    address: String,
    host: HeaderValue,
    authorization: Option<HeaderValue>,
    tls: Option<(ServerName<'static>, Arc<ClientConfig>)>,
    /// Prepended to the path of every request, for a cluster behind a reverse proxy.
    prefix: String,
    /// The rest of the URL's path, still percent-encoded. It may name indices.
    pub indices: Option<String>,
}

impl Endpoint {
    /// Parses a URL. The port defaults to 9200 for a bare host, and otherwise to the scheme's
    /// standard port. Without `ca_file`, the public certificate authorities are trusted.
    pub fn new(url: &str, api_key: Option<&str>, ca_file: Option<&Path>) -> Result<Self> {
        Self::with_port(url, None, api_key, ca_file)
    }

    /// Parses the URLs of a Pawl cluster's nodes. The port always defaults to 9200, and a URL
    /// without credentials uses those of the first URL that has some.
    pub fn from_pawl_urls(
        urls: &[String],
        api_key: Option<&str>,
        ca_file: Option<&Path>,
    ) -> Result<Vec<Self>> {
        let node = |url: &String| Self::with_port(url, Some(DEFAULT_PORT), api_key, ca_file);
        let mut nodes: Vec<Self> = urls.iter().map(node).collect::<Result<_>>().context("--url")?;
        let shared = nodes.iter().find_map(|node| node.authorization.clone());
        for node in &mut nodes {
            ensure!(node.indices.is_none(), "--url: the URL of {node} must not have a path");
            node.authorization = node.authorization.take().or(shared.clone());
        }
        Ok(nodes)
    }

    /// Returns this endpoint with the first `segments` segments of the URL's path as the prefix of
    /// every request.
    pub fn with_prefix(&self, segments: usize) -> Self {
        let mut rest = self.indices.iter().flat_map(|path| path.split('/'));
        let prefix = rest.by_ref().take(segments).flat_map(|segment| ["/", segment]).collect();
        let rest = rest.collect::<Vec<_>>().join("/");
        Self { prefix, indices: (!rest.is_empty()).then_some(rest), ..self.clone() }
    }

    /// Opens a connection, with TLS if the URL's scheme is `https`.
    pub async fn connect(&self) -> io::Result<Box<dyn Stream>> {
        let stream = System.connect(&self.address).await?;
        let Some((name, config)) = self.tls.clone() else { return Ok(stream) };
        Ok(Box::new(Box::pin(TlsConnector::from(config).connect(name, stream)).await?))
    }

    pub(crate) fn build_request(
        &self,
        method: &str,
        path: &str,
        body: Bytes,
    ) -> Result<Request<Full<Bytes>>> {
        let is_bulk = path.split('?').next().is_some_and(|path| path.ends_with("/_bulk"));
        let content_type = if is_bulk { "application/x-ndjson" } else { "application/json" };
        let uri = format!("{}{path}", self.prefix);
        let mut request = Request::builder().method(method).uri(uri).body(Full::new(body))?;
        let headers = request.headers_mut();
        headers.insert(HOST, self.host.clone());
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        headers.extend(self.authorization.clone().map(|it| (AUTHORIZATION, it)));
        Ok(request)
    }

    fn with_port(
        url: &str,
        port: Option<u16>,
        api_key: Option<&str>,
        ca_file: Option<&Path>,
    ) -> Result<Self> {
        let (url, default_port) = match url.trim() {
            bare if !bare.contains("://") => (format!("http://{bare}"), Some(DEFAULT_PORT)),
            url => (url.to_owned(), port),
        };
        let uri: Uri = url.parse().context(INVALID_URL_MESSAGE)?;
        let is_secure = uri.scheme_str() == Some("https");
        ensure!(
            (is_secure || uri.scheme_str() == Some("http")) && uri.query().is_none(),
            INVALID_URL_MESSAGE
        );

        let authority = uri.authority().context(INVALID_URL_MESSAGE)?;
        let (credentials, host) = match authority.as_str().rsplit_once('@') {
            Some((user_info, host)) => (Some(user_info), host),
            None => (None, authority.as_str()),
        };
        ensure!(host == authority.host() || authority.port().is_some(), INVALID_URL_MESSAGE);
        let port = authority.port_u16().or(default_port);

        let basic =
            |user_info| BASE64_STANDARD.encode(percent_decode_str(user_info).collect::<Vec<_>>());
        let authorization = api_key
            .map(|key| format!("ApiKey {}", key.trim()))
            .or(credentials.map(|user_info| format!("Basic {}", basic(user_info))));

        let tls = is_secure.then(|| {
            let name = authority.host().trim_matches(['[', ']']).to_owned();
            anyhow::Ok((
                name.try_into().context(INVALID_URL_MESSAGE)?,
                tls::client_config(ca_file)?,
            ))
        });

        let indices = uri.path().trim_matches('/');
        Ok(Self {
            address: format!(
                "{}:{}",
                authority.host(),
                port.unwrap_or(if is_secure { 443 } else { 80 })
            ),
            host: host.parse().context(INVALID_URL_MESSAGE)?,
            authorization: authorization
                .map(|it| it.parse().context("the API key is not in its encoded form"))
                .transpose()?,
            tls: tls.transpose()?,
            prefix: String::new(),
            indices: (!indices.is_empty()).then(|| indices.into()),
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        write!(f, "{scheme}://{}{}", self.address, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_url_forms_are_parsed() {
        for (url, displayed) in [
            ("db1", "http://db1:9200"),
            (" localhost:9201/ ", "http://localhost:9201"),
            ("http://[::1]:9200", "http://[::1]:9200"),
            ("https://me:p%40ss@example.org/orders", "https://example.org:443"),
        ] {
            assert_eq!(Endpoint::new(url, None, None).unwrap().to_string(), displayed);
        }
        let endpoint = Endpoint::new("http://me:p%40ss@db1:1/a,b*", None, None).unwrap();
        assert_eq!(endpoint.authorization.unwrap(), "Basic bWU6cEBzcw==");
        assert_eq!(endpoint.indices.as_deref(), Some("a,b*"));
    }

    #[test]
    fn a_pawl_url_may_omit_its_scheme_port_and_credentials() {
        let urls = ["http://db:9200", " http://me:pw@db:9200/ ", "HTTP://db", "db:9200", "db"];
        for node in Endpoint::from_pawl_urls(&urls.map(String::from), None, None).unwrap() {
            assert!(node.to_string() == "http://db:9200" && node.authorization.is_some());
        }
        for url in ["", "http://db/index", "db:port", "db:99999"] {
            assert!(Endpoint::from_pawl_urls(&[url.into()], None, None).is_err(), "{url}");
        }
    }

    #[test]
    fn a_bad_url_is_rejected_without_showing_its_password() {
        for url in ["", "ftp://me:secret@db1", "http://me:secret@db1:port", "db1:1?x", "a b"] {
            let error = Endpoint::new(url, None, None).err().expect(url);
            assert!(!format!("{error:#}").contains("secret"), "{error:#}");
        }
    }
}
