//! `pawl node`: one node on the real network and disk.

mod open_files;
mod security;

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use pawl_cluster::host::Listener;
use pawl_cluster::limits::Sizes;
use pawl_cluster::storage::StorageError;
use pawl_cluster::system::{self, DamagedComponent, DataDirectory};
use pawl_cluster::{Client, Config, Engine, HaltReason, Seeds};
use pawl_proto::NodeInfo;
use tokio::net::TcpListener;

use self::security::SecurityConfig;
use crate::cli::{NodeArgs, config};
use crate::http::{self, Api, HttpSettings};
use crate::signals::StopSignals;

pub async fn run(args: NodeArgs) -> Result<()> {
    let mut signals = StopSignals::new()?;
    let seeds = seeds(&args)?;
    let max_connections = open_files::init_connection_limit()?;
    if let Some(scripts) = &args.scripts {
        std::fs::read_dir(scripts)
            .with_context(|| format!("cannot read --scripts {}", scripts.display()))?;
    }
    config::warn_on_misspelled_env_vars();
    let security = SecurityConfig::read(&args)?;
    let directory_context = || format!("cannot use the data folder {}", args.data.display());
    let directory = DataDirectory::lock(&args.data).with_context(directory_context)?;
    let (client_listener, http_address) = bind("--http", &args.http, &security).await?;
    let (peer_listener, transport_address) =
        bind("--transport", &args.transport, &security).await?;
    ensure!(
        args.advertise_transport.is_some() || !peer_listener.local_addr()?.ip().is_unspecified(),
        "other nodes cannot dial --transport {}; give one that they can, or --advertise-transport",
        args.transport
    );
    let config = Config {
        name: args.name.clone(),
        transport_address: args.advertise_transport.clone().unwrap_or(transport_address),
        http_address: args.advertise_http.clone().unwrap_or(http_address),
        seeds: seeds.clone(),
        may_bootstrap: !directory.has_damaged_journal(),
        lock_types: args.lock_types.iter().map(|it| it.trim().to_owned()).collect(),
        rebuild_delay: args.rebuild_delay,
        sizes: Sizes::default(),
    };
    let SecurityConfig { tls, admin_password, .. } = security;
    tls.as_ref().map_or(Ok(()), |tls| tls.verify_own_certificate(&config.transport_address))?;
    let opened = async {
        let host = system::host(&directory, peer_listener).await?;
        Engine::open(config, if let Some(tls) = &tls { tls.secure_peers(host) } else { host }).await
    };
    let (engine, client) = opened
        .await
        .map_err(|halt| try_recover(halt, &directory, &seeds))
        .with_context(directory_context)?;
    let NodeInfo { id, name, http_address, .. } = client.node_info();
    let scheme = if tls.is_some() { "https" } else { "http" };
    tracing::info!(%id, "node {name} serves {scheme}://{http_address}");

    let settings = HttpSettings {
        scripts_dir: args.scripts.clone(),
        is_loopback: client_listener.local_addr()?.ip().is_loopback(),
        idle_timeout: args.idle_timeout,
        max_connections,
        requires_auth: admin_password.is_some(),
        is_dev: args.dev,
    };
    if let Some(password) = admin_password {
        tokio::spawn(security::ensure_admin_user(client.clone(), password, args.reset_admin));
    }
    let client_listener: Box<dyn Listener> = match &tls {
        Some(tls) => tls.secure_clients(Box::new(client_listener)),
        None => Box::new(client_listener),
    };
    let api = Api::new(client.clone(), settings);
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let serving =
        tokio::spawn(http::serve(client_listener, api, async { stopped.await.unwrap_or(()) }));
    let stopping = async {
        signals.next().await;
        tracing::info!("stopping: handing over, and finishing open requests");
        drop(stop);
        tokio::select! {
            _ = async { tokio::join!(client.hand_over(), serving) } => {}
            () = signals.next() => {}
        }
    };
    tokio::select! {
        halted = tokio::spawn(engine.run()) => match halted? {
            Ok(()) => {
                tracing::info!("this node has left its cluster");
                Ok(())
            }
            Err(halt @ HaltReason::BootstrappedByMistake(_)) => Err(rejoin(&halt, &directory)),
            Err(halt) => Err(try_recover(halt, &directory, &seeds)),
        },
        () = stopping => Ok(()),
        () = end_of_input(), if args.supervised => Ok(()),
        () = check_lock_types(&client, &args) => Ok(()),
    }
}

fn seeds(args: &NodeArgs) -> Result<Seeds> {
    let members: BTreeMap<String, String> = args.initial_cluster.iter().cloned().collect();
    ensure!(members.len() == args.initial_cluster.len(), "--initial-cluster names a node twice");
    if !members.is_empty() && !members.contains_key(&args.name) {
        bail!(
            "--initial-cluster does not list this node, {}; to add a node, use --join",
            args.name
        );
    }
    Ok(match &args.join {
        Some(address) => Seeds::Join(address.clone()),
        None if members.len() <= 1 => Seeds::SingleNode,
        None => Seeds::Initial(members),
    })
}

/// Listens on an address, and returns it with the port that was picked if it gave 0.
async fn bind(
    flag: &str,
    address: &str,
    security: &SecurityConfig,
) -> Result<(TcpListener, String)> {
    let error_context = || format!("cannot listen on {flag} {address}");
    let mut resolved = tokio::net::lookup_host(address).await.with_context(error_context)?;
    if !resolved.all(|socket_address| socket_address.ip().is_loopback()) {
        security
            .check_exposure()
            .with_context(|| format!("{flag} {address} is not on loopback"))?;
    }
    let listener = TcpListener::bind(address).await.with_context(error_context)?;
    let address = format!("{}:{}", crate::address::host(address), listener.local_addr()?.port());
    Ok((listener, address))
}

/// If the halt is for damage and there are peers to rebuild from, sets the damaged data aside and
/// starts the process again. It returns only if the node must stay down.
fn try_recover(halt: HaltReason, directory: &DataDirectory, seeds: &Seeds) -> anyhow::Error {
    let damage = match &halt {
        HaltReason::Storage(StorageError::JournalDamaged(_)) => DamagedComponent::Journal,
        HaltReason::Storage(StorageError::OldTableDamaged(_)) => DamagedComponent::Table,
        HaltReason::OutdatedIncarnation => {
            tracing::warn!("{halt}");
            return anyhow!("{halt}, and that failed: {}", restart());
        }
        _ => return halt.into(),
    };
    if matches!(seeds, Seeds::SingleNode) {
        return anyhow!(
            "{halt}; if the cluster has other nodes, start with --join to rebuild from them"
        );
    }
    let error = match directory.quarantine(damage) {
        Ok(moved_to) => {
            let moved_to = moved_to.display();
            tracing::error!("{halt}; moved it to {moved_to}, and rebuilding from the other nodes");
            restart()
        }
        Err(error) => error,
    };
    anyhow!("{halt}, and starting again without it failed: {error}")
}

/// Replaces the process with a new start of itself. It returns only if that fails.
fn restart() -> std::io::Error {
    match std::env::current_exe() {
        Ok(program) => std::process::Command::new(program).args(std::env::args_os().skip(1)).exec(),
        Err(error) => error,
    }
}

/// Sets aside an empty cluster that this node founded by mistake, and starts the process again. A
/// folder whose journal was set aside founds no cluster. It returns only if that fails.
fn rejoin(halt: &HaltReason, directory: &DataDirectory) -> anyhow::Error {
    let error = match directory.quarantine(DamagedComponent::Journal) {
        Ok(moved_to) => {
            tracing::warn!(
                "{halt}; moved this node's own cluster, which holds no client data, to {}, and \
                 joining the other",
                moved_to.display()
            );
            restart()
        }
        Err(error) => error,
    };
    anyhow!("{halt}, and starting again to join it failed: {error}")
}

async fn end_of_input() {
    tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await.ok();
}

/// All nodes must route a type alike, so the cluster's list holds. This says so, and never ends.
async fn check_lock_types(client: &Client, args: &NodeArgs) {
    if let Ok(status) = client.status(std::time::Duration::from_secs(60)).await {
        let cluster_types = &status.catalog.lock_types;
        if !args.lock_types.iter().map(|it| it.trim()).eq(cluster_types) {
            let types = cluster_types.join(",");
            tracing::warn!("--lock-types has no effect: the cluster was founded with {types:?}");
        }
    }
    std::future::pending().await
}
