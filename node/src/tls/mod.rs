//! TLS between nodes, for the HTTP server, and for the commands that are HTTP clients.
//!
//! Nodes use mutual TLS: both sides present a certificate that the cluster's own certificate
//! authority (CA) has signed. Anyone who holds such a certificate is trusted as a node. HTTP
//! clients present no certificate, and authenticate in their requests instead.
//!
//! [`Tls`] wraps the [`Network`] and [`Listener`] traits, so neither the cluster's transport nor
//! the HTTP server handles encryption. Accepted connections perform their handshake lazily; see
//! `stream.rs`.

mod stream;

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use futures::future::BoxFuture;
use pawl_cluster::Host;
use pawl_cluster::host::{Listener, Network, Stream};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use self::stream::LazyTlsStream;

type CertificateChain = Vec<CertificateDer<'static>>;

/// A node's TLS configuration.
pub struct Tls {
    chain: CertificateChain,
    roots: Arc<RootCertStore>,
    verifier: Arc<dyn ClientCertVerifier>,
    connector: TlsConnector,
    peer_acceptor: TlsAcceptor,
    client_acceptor: TlsAcceptor,
}

impl Tls {
    /// Loads the PEM files. `node` and `http` are each the paths of a certificate and its private
    /// key. Without `http`, the node's certificate is also presented to HTTP clients.
    pub fn read(
        node: (&Path, &Path),
        http: Option<(&Path, &Path)>,
        ca_file: &Path,
    ) -> Result<Self> {
        let (certificate, key) = node;
        let own_chain = read_chain(certificate)?;
        let roots = Arc::new(read_roots(ca_file)?);
        let key_mismatch =
            |key: &Path| format!("{} is not the key of its certificate", key.display());
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider()).build()?;
        let server = || {
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()
        };

        // Connections from other nodes must present a certificate.
        let peer_config = server()?.with_client_cert_verifier(verifier.clone());
        let peer_config = peer_config
            .with_single_cert(own_chain.clone(), read_private_key(key)?)
            .with_context(|| key_mismatch(key))?;

        // Connections to other nodes present this node's certificate.
        let connector = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        let connector = connector
            .with_root_certificates(roots.clone())
            .with_client_auth_cert(own_chain.clone(), read_private_key(key)?)?;

        // Connections from HTTP clients need none.
        let (certificate, key) = http.unwrap_or(node);
        let client_config = server()?
            .with_no_client_auth()
            .with_single_cert(read_chain(certificate)?, read_private_key(key)?);

        Ok(Self {
            chain: own_chain,
            roots,
            verifier,
            connector: Arc::new(connector).into(),
            peer_acceptor: Arc::new(peer_config).into(),
            client_acceptor: Arc::new(client_config.with_context(|| key_mismatch(key))?).into(),
        })
    }

    /// Checks that other nodes would accept this node's certificate, both as a server at `address`
    /// and as a client. A bad certificate then stops the node at startup, with a clear error.
    pub fn verify_own_certificate(&self, address: &str) -> Result<()> {
        let (leaf, intermediates) = (&self.chain[0], &self.chain[1..]);
        let now = UnixTime::now();
        let as_server =
            WebPkiServerVerifier::builder_with_provider(self.roots.clone(), provider()).build()?;
        as_server
            .verify_server_cert(leaf, intermediates, &server_name(address)?, &[], now)
            .and_then(|_| self.verifier.verify_client_cert(leaf, intermediates, now))
            .map(drop)
            .with_context(|| {
                format!("other nodes that trust --tls-ca would reject --tls-cert for {address}")
            })
    }

    /// Adds mutual TLS to the connections to and from other nodes.
    pub fn secure_peers(&self, host: Host) -> Host {
        let network = Arc::new(TlsNetwork { plain: host.network, tls: self.connector.clone() });
        let listener =
            Box::new(TlsListener { plain: host.listener, tls: self.peer_acceptor.clone() });
        Host { network, listener, ..host }
    }

    /// Adds TLS to the HTTP listener.
    pub fn secure_clients(&self, plain: Box<dyn Listener>) -> Box<dyn Listener> {
        Box::new(TlsListener { plain, tls: self.client_acceptor.clone() })
    }
}

/// Returns a client configuration that trusts the CA in `ca_file`, or else the public CAs.
pub fn client_config(ca_file: Option<&Path>) -> Result<Arc<ClientConfig>> {
    let public_roots = || Ok(webpki_roots::TLS_SERVER_ROOTS.iter().cloned().collect());
    let config =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(config
        .with_root_certificates(ca_file.map_or_else(public_roots, read_roots)?)
        .with_no_client_auth()
        .into())
}

struct TlsNetwork {
    plain: Arc<dyn Network>,
    tls: TlsConnector,
}

impl Network for TlsNetwork {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        async move {
            let name = server_name(address)?;
            let stream = self.plain.connect(address).await?;
            Ok(Box::new(self.tls.connect(name, stream).await?) as _)
        }
        .boxed()
    }
}

struct TlsListener {
    plain: Box<dyn Listener>,
    tls: TlsAcceptor,
}

impl Listener for TlsListener {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        async move { Ok(Box::new(LazyTlsStream::new(self.tls.accept(self.plain.accept().await?))) as _) }
            .boxed()
    }
}

fn server_name(address: &str) -> io::Result<ServerName<'static>> {
    let host = crate::address::host(address);
    host.trim_matches(['[', ']']).to_owned().try_into().map_err(io::Error::other)
}

fn read_chain(path: &Path) -> Result<CertificateChain> {
    let chain = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<std::result::Result<CertificateChain, _>>);
    let chain = chain.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!chain.is_empty(), "{} contains no PEM certificate", path.display());
    Ok(chain)
}

fn read_private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    // Discard the parser's error, because it may quote the private key.
    PrivateKeyDer::from_pem_slice(&bytes)
        .ok()
        .with_context(|| format!("{} contains no unencrypted PEM key", path.display()))
}

fn read_roots(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in read_chain(path)? {
        roots.add(certificate).with_context(|| format!("cannot read {}", path.display()))?;
    }
    Ok(roots)
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but needs only a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
