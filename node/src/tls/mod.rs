//! TLS: towards clients, between nodes, and for the commands that are clients themselves.
//!
//! Between nodes both sides show a certificate of the cluster's own authority. Whoever has one is
//! trusted as a node.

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

use self::stream::Accepted;
use crate::cli::NodeArgs;

type Chain = Vec<CertificateDer<'static>>;

/// A node's certificates, ready for use.
pub struct Tls {
    chain: Chain,
    roots: Arc<RootCertStore>,
    verifier: Arc<dyn ClientCertVerifier>,
    dialling: TlsConnector,
    peers: TlsAcceptor,
    clients: TlsAcceptor,
}

impl Tls {
    pub fn read(args: &NodeArgs) -> Result<Option<Self>> {
        let (Some(certificate), Some(key), Some(authority)) =
            (&args.tls_cert, &args.tls_key, &args.tls_ca)
        else {
            return Ok(None);
        };
        let (own, roots) = (chain(certificate)?, Arc::new(roots(authority)?));
        let misfit = |key: &Path| format!("{} is not the key of its certificate", key.display());
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider()).build()?;
        let server = || {
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()
        };
        let peers = server()?.with_client_cert_verifier(verifier.clone());
        let peers =
            peers.with_single_cert(own.clone(), private_key(key)?).with_context(|| misfit(key))?;
        let dialling = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        let dialling = dialling
            .with_root_certificates(roots.clone())
            .with_client_auth_cert(own.clone(), private_key(key)?)?;
        let (certificate, key) =
            args.http_cert.as_ref().zip(args.http_key.as_ref()).unwrap_or((certificate, key));
        let clients = server()?
            .with_no_client_auth()
            .with_single_cert(chain(certificate)?, private_key(key)?);
        Ok(Some(Self {
            chain: own,
            roots,
            verifier,
            dialling: Arc::new(dialling).into(),
            peers: Arc::new(peers).into(),
            clients: Arc::new(clients.with_context(|| misfit(key))?).into(),
        }))
    }

    /// Refuses a certificate that the other nodes would, when they dial `address` or are dialled.
    pub fn check_own(&self, address: &str) -> Result<()> {
        let (own, rest, now) = (&self.chain[0], &self.chain[1..], UnixTime::now());
        let as_server =
            WebPkiServerVerifier::builder_with_provider(self.roots.clone(), provider()).build()?;
        as_server
            .verify_server_cert(own, rest, &server_name(address)?, &[], now)
            .and_then(|_| self.verifier.verify_client_cert(own, rest, now))
            .map(drop)
            .with_context(|| {
                format!("other nodes would not accept --tls-cert from {address} under --tls-ca")
            })
    }

    pub fn secure_peers(&self, host: Host) -> Host {
        let network = Arc::new(Dialler { plain: host.network, tls: self.dialling.clone() });
        let listener = Box::new(Taker { plain: host.listener, tls: self.peers.clone() });
        Host { network, listener, ..host }
    }

    pub fn secure_clients(&self, plain: Box<dyn Listener>) -> Box<dyn Listener> {
        Box::new(Taker { plain, tls: self.clients.clone() })
    }
}

/// For a client that trusts the authority in a file, or without one the public authorities.
pub fn client(authority: Option<&Path>) -> Result<Arc<ClientConfig>> {
    let public = || Ok(webpki_roots::TLS_SERVER_ROOTS.iter().cloned().collect());
    let config =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(config
        .with_root_certificates(authority.map_or_else(public, roots)?)
        .with_no_client_auth()
        .into())
}

struct Dialler {
    plain: Arc<dyn Network>,
    tls: TlsConnector,
}

impl Network for Dialler {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        async move {
            let (name, stream) = (server_name(address)?, self.plain.connect(address).await?);
            Ok(Box::new(self.tls.connect(name, stream).await?) as _)
        }
        .boxed()
    }
}

struct Taker {
    plain: Box<dyn Listener>,
    tls: TlsAcceptor,
}

impl Listener for Taker {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        async move { Ok(Box::new(Accepted::new(self.tls.accept(self.plain.accept().await?))) as _) }
            .boxed()
    }
}

fn server_name(address: &str) -> io::Result<ServerName<'static>> {
    let host = crate::address::host(address);
    host.trim_matches(['[', ']']).to_owned().try_into().map_err(io::Error::other)
}

fn chain(path: &Path) -> Result<Chain> {
    let chain = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<std::result::Result<Chain, _>>);
    let chain = chain.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!chain.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(chain)
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    // The parser's own message may quote the file.
    PrivateKeyDer::from_pem_slice(&bytes)
        .ok()
        .with_context(|| format!("{} holds no unencrypted PEM key", path.display()))
}

fn roots(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in chain(path)? {
        roots.add(certificate).with_context(|| format!("cannot read {}", path.display()))?;
    }
    Ok(roots)
}

#[allow(deprecated, reason = "it lacks post-quantum key exchange, but needs only a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
