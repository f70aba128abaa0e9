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

/// That of `admin`.
pub const PASSWORD: &str = "first-of-the-secrets";

/// A new authority, and one certificate that serves every node.
pub struct Secrets(TempDir);

impl Secrets {
    /// Has `pawl certs` make them.
    pub fn generate(program: &Path) -> Self {
        let directory = TempDir::with_prefix("pawl-").expect("a temporary folder");
        let output = Command::new(program)
            .args(["certs", "node=127.0.0.1", "--out"])
            .arg(directory.path())
            .output();
        assert!(output.as_ref().is_ok_and(|it| it.status.success()), "{output:?}");
        std::fs::write(directory.path().join("password"), format!("{PASSWORD}\n")).expect("a file");
        Self(directory)
    }

    /// One of `ca.crt`, `ca.key`, `node.crt`, `node.key` and `password`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The authority's certificate.
    pub fn ca_cert(&self) -> PathBuf {
        self.file("ca.crt")
    }

    /// What gives them to a node.
    pub fn flags(&self) -> [String; 4] {
        [
            ("tls-cert", "node.crt"),
            ("tls-key", "node.key"),
            ("tls-ca", "ca.crt"),
            ("admin-password-file", "password"),
        ]
        .map(|(flag, name)| format!("--{flag}={}", self.file(name).display()))
    }

    /// It trusts the authority, and shows no certificate of its own.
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
