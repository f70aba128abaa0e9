//! Where a node is, and how to be let in.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::Uri;
use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};

const EXPECTED: &str = "expected a URL such as http://127.0.0.1:9200 or https://user:password@host";

/// It is shown without its credentials.
#[derive(Clone)]
pub struct Endpoint {
    /// With its port.
    pub(super) address: String,
    pub(super) host: HeaderValue,
    pub(super) authorization: Option<HeaderValue>,
    pub(super) tls: Option<(ServerName<'static>, Arc<ClientConfig>)>,
    /// The indices that the URL's path names.
    pub indices: Option<String>,
}

impl Endpoint {
    /// A bare host has Elasticsearch's port. Without `authority_file`, the public authorities are
    /// trusted.
    pub fn new(url: &str, api_key: Option<&str>, authority_file: Option<&Path>) -> Result<Self> {
        let (url, default_port) = match url.trim() {
            bare if !bare.contains("://") => (format!("http://{bare}"), Some(9200)),
            url => (url.to_owned(), None),
        };
        let uri: Uri = url.parse().context(EXPECTED)?;
        let is_secure = uri.scheme_str() == Some("https");
        ensure!((is_secure || uri.scheme_str() == Some("http")) && uri.query().is_none(), EXPECTED);
        let authority = uri.authority().context(EXPECTED)?;
        let (credentials, host) = match authority.as_str().rsplit_once('@') {
            Some((who, host)) => (Some(who), host),
            None => (None, authority.as_str()),
        };
        ensure!(host == authority.host() || authority.port().is_some(), EXPECTED);
        let port = authority.port_u16().or(default_port);
        let basic = |who| BASE64_STANDARD.encode(percent_decode_str(who).collect::<Vec<_>>());
        let authorization = api_key
            .map(|key| format!("ApiKey {}", key.trim()))
            .or(credentials.map(|who| format!("Basic {}", basic(who))));
        let tls = is_secure.then(|| {
            let name = authority.host().trim_matches(['[', ']']).to_owned();
            anyhow::Ok((name.try_into().context(EXPECTED)?, client_config(authority_file)?))
        });
        let indices = percent_decode_str(uri.path().trim_matches('/')).decode_utf8_lossy();
        Ok(Self {
            address: format!(
                "{}:{}",
                authority.host(),
                port.unwrap_or(if is_secure { 443 } else { 80 })
            ),
            host: host.parse().context(EXPECTED)?,
            authorization: authorization
                .map(|it| it.parse().context("the API key is not in its encoded form"))
                .transpose()?,
            tls: tls.transpose()?,
            indices: (!indices.is_empty()).then(|| indices.into()),
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http{}://{}", if self.tls.is_some() { "s" } else { "" }, self.address)
    }
}

fn client_config(authority_file: Option<&Path>) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    match authority_file {
        Some(path) => {
            let about = || format!("cannot read {}", path.display());
            for certificate in CertificateDer::pem_file_iter(path).with_context(about)? {
                roots.add(certificate.with_context(about)?).with_context(about)?;
            }
            ensure!(!roots.is_empty(), "{} holds no PEM certificate", path.display());
        }
        None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
    }
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but needs only a C compiler")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    Ok(config?.with_root_certificates(roots).with_no_client_auth().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_as_people_write_it() {
        for (url, shown) in [
            ("db1", "http://db1:9200"),
            (" localhost:9201/ ", "http://localhost:9201"),
            ("http://[::1]:9200", "http://[::1]:9200"),
            ("https://me:p%40ss@example.org/orders", "https://example.org:443"),
        ] {
            assert_eq!(Endpoint::new(url, None, None).unwrap().to_string(), shown);
        }
        let endpoint = Endpoint::new("http://me:p%40ss@db1:1/a,b*", None, None).unwrap();
        assert_eq!(endpoint.authorization.unwrap(), "Basic bWU6cEBzcw==");
        assert_eq!(endpoint.indices.as_deref(), Some("a,b*"));
    }

    #[test]
    fn a_bad_url_is_refused_without_showing_its_password() {
        for url in ["", "ftp://me:secret@db1", "http://me:secret@db1:port", "db1:1?x", "a b"] {
            let error = Endpoint::new(url, None, None).err().expect(url);
            assert!(!format!("{error:#}").contains("secret"), "{error:#}");
        }
    }
}
