//! Loads a node's TLS certificates and admin password, and creates the cluster's first user.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use pawl_cluster::{Catalog, Client};
use pawl_proto::account_change::Step;
use pawl_proto::admin_request::Change;
use pawl_proto::outcome::Kind;
use pawl_proto::{AccountChange, NameList, User, UserChange};

use crate::cli::{NodeArgs, PASSWORD_VARIABLE};
use crate::http::{check_password, hash_password};
use crate::tls::Tls;

/// The name of the first user, and of its role.
const ADMIN: &str = "admin";
const METADATA_TIMEOUT: Duration = Duration::from_secs(5);

pub struct SecurityConfig {
    pub tls: Option<Tls>,
    pub admin_password: Option<String>,
    allows_insecure: bool,
}

impl SecurityConfig {
    pub fn read(args: &NodeArgs) -> Result<Self> {
        let admin_password = match &args.admin_password_file {
            Some(path) => {
                let text = std::fs::read_to_string(path);
                let text = text.with_context(|| format!("cannot read {}", path.display()))?;
                Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
            }
            None => std::env::var_os(PASSWORD_VARIABLE)
                .map(|it| it.into_string().map_err(|_| anyhow!("{PASSWORD_VARIABLE} is not UTF-8")))
                .transpose()?,
        };
        if let Some(password) = &admin_password {
            check_password(password)
                .map_err(|cause| anyhow!("invalid password for admin: {cause}"))?;
        }
        ensure!(
            admin_password.is_some() || !args.reset_admin,
            "--reset-admin needs --admin-password-file"
        );

        let node = args.tls_cert.as_deref().zip(args.tls_key.as_deref());
        let http = args.http_cert.as_deref().zip(args.http_key.as_deref());
        let read_tls = |(node, ca_file)| Tls::read(node, http, ca_file);
        let tls = node.zip(args.tls_ca.as_deref()).map(read_tls).transpose()?;
        Ok(Self { tls, admin_password, allows_insecure: args.insecure })
    }

    /// Checks that the node may listen on a non-loopback address. That requires both TLS and
    /// authentication, or else `--insecure`.
    pub fn check_exposure(&self) -> Result<()> {
        let missing = [
            self.tls.is_none().then_some("TLS (--tls-cert, from `pawl certs`)"),
            self.admin_password.is_none().then_some("credentials (--admin-password-file)"),
        ];
        let missing: Vec<&str> = missing.into_iter().flatten().collect();
        ensure!(
            missing.is_empty() || self.allows_insecure,
            "listening on it needs {}, or --insecure",
            missing.join(" and ")
        );
        Ok(())
    }
}

/// Creates the user `admin` if the cluster has no users. With `should_reset`, creates or overwrites
/// it regardless. Retries until the cluster has applied or rejected the change.
pub async fn ensure_admin_user(client: Client, password: String, should_reset: bool) {
    while client.wait_for_catalog(Catalog::is_formed, METADATA_TIMEOUT).await.is_err() {}
    if !should_reset && !client.catalog().accounts.users.is_empty() {
        return;
    }

    let password = client.workers().run(move || hash_password(&password)).await;
    let roles = vec![ADMIN.to_owned()];
    let account_change = match should_reset {
        true => Step::PutUser(UserChange {
            password: Some(password),
            roles: Some(NameList { names: roles }),
        }),
        false => Step::FirstUser(User { password, roles }),
    };
    let change = Change::Account(AccountChange { name: ADMIN.into(), step: Some(account_change) });

    loop {
        match client
            .change(change.clone(), METADATA_TIMEOUT)
            .await
            .map(|applied| applied.outcome.kind)
        {
            Ok(Some(Kind::MetadataChanged(_))) => {
                return tracing::info!(
                    "set the password of the user {ADMIN} from this node's settings"
                );
            }
            // Another node created the first user in the meantime.
            Ok(_) => return,
            Err(_) => tokio::time::sleep(METADATA_TIMEOUT / 10).await,
        }
    }
}
