//! The certificates and the password of a secure cluster.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use pawl_cluster::host::{Network, Stream};
use pawldb::Endpoint;
use tempfile::TempDir;

/// The password of the user `admin`.
pub const PASSWORD: &str = "first-of-the-secrets";

/// A new certificate authority, one certificate that all nodes share, and the password file.
pub struct Secrets(TempDir);

impl Secrets {
    /// Generates the certificates with `pawl certs`, in a temporary directory.
    pub fn generate(program: &Path) -> Self {
        let directory = TempDir::with_prefix("pawl-").expect("a temporary directory");
        let output = Command::new(program)
            .args(["certs", "node=127.0.0.1", "--out"])
            .arg(directory.path())
            .output();
        assert!(output.as_ref().is_ok_and(|it| it.status.success()), "{output:?}");
        std::fs::write(directory.path().join("password"), format!("{PASSWORD}\n")).expect("a file");
        Self(directory)
    }

    /// The path of `ca.crt`, `ca.key`, `node.crt`, `node.key` or `password`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The path of the certificate authority's certificate.
    pub fn ca_cert(&self) -> PathBuf {
        self.file("ca.crt")
    }

    /// The flags that pass these secrets to a node.
    pub fn flags(&self) -> [String; 4] {
        [
            ("tls-cert", "node.crt"),
            ("tls-key", "node.key"),
            ("tls-ca", "ca.crt"),
            ("admin-password-file", "password"),
        ]
        .map(|(flag, name)| format!("--{flag}={}", self.file(name).display()))
    }

    /// Returns a TLS network for clients, which trusts the authority and presents no certificate.
    pub fn network(&self) -> Arc<dyn Network> {
        Arc::new(TlsNetwork(self.ca_cert()))
    }
}

struct TlsNetwork(PathBuf);

impl Network for TlsNetwork {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        let endpoint = Endpoint::new(&format!("https://{address}"), None, Some(&self.0));
        async { endpoint.map_err(io::Error::other)?.connect().await }.boxed()
    }
}
