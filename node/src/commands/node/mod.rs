//! `pawl node`: runs one node on the real network and disk.
//!
//! [`run`] validates the settings, locks the data directory, binds both listeners, opens the
//! [`Engine`], and starts the HTTP server. On SIGINT or SIGTERM, the node hands its primaries and
//! Raft leadership over to other nodes while it finishes its open requests.
//!
//! The node recovers from three failures by restarting itself with `exec`:
//!
//! - Its journal or table is too damaged to open. The damaged data moves to `damaged-N/`, and is
//!   rebuilt from the other nodes.
//! - The cluster knows of a later incarnation of this node. The next start uses a higher number.
//! - It bootstrapped a second, empty cluster by mistake. That cluster's data moves to `damaged-N/`,
//!   and the node joins the original cluster.
//!
//! `security.rs` loads the certificates and creates the first user. `open_files.rs` derives the
//! connection limit from the limit on open files. `process_usage.rs` measures the process for the
//! node's statistics, and `allocator.rs` returns freed memory to the operating system.

mod allocator;
mod open_files;
mod process_usage;
mod security;

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use pawl_cluster::host::Listener;
use pawl_cluster::limits::Sizes;
use pawl_cluster::storage::StorageError;
use pawl_cluster::system::{self, DamagedComponent, DataDirectory};
use pawl_cluster::{Client, Config, Engine, HaltReason, Seeds};
use pawl_proto::NodeInfo;
use tokio::net::TcpListener;

use self::process_usage::ProcessProbe;
use self::security::SecurityConfig;
use crate::cli::{NodeArgs, config};
use crate::http::{self, Api, HttpSettings};
use crate::resources;
use crate::signals::StopSignals;

pub async fn run(args: NodeArgs, threads: usize) -> Result<()> {
    let mut signals = StopSignals::new()?;
    let seeds = seeds(&args)?;
    let memory_bytes = args.memory.map_or_else(|| resources::default_memory_bytes(1), Ok)?;
    let sizes = open_files::divide(Sizes::for_memory(memory_bytes))?;
    allocator::watch_memory(memory_bytes).context("cannot watch the node's memory")?;
    if let Some(scripts) = &args.scripts {
        std::fs::read_dir(scripts)
            .with_context(|| format!("cannot read --scripts {}", scripts.display()))?;
    }
    config::warn_on_misspelled_env_vars();
    let security = SecurityConfig::read(&args)?;

    let directory_context = || format!("cannot use the data directory {}", args.data.display());
    let directory = DataDirectory::lock(&args.data).with_context(directory_context)?;
    let (client_listener, http_address) = bind("--http", &args.http, &security).await?;
    let (peer_listener, transport_address) =
        bind("--transport", &args.transport, &security).await?;
    ensure!(
        args.advertise_transport.is_some() || !peer_listener.local_addr()?.ip().is_unspecified(),
        "other nodes cannot connect to the wildcard address in --transport {}; use a specific \
         address, or set --advertise-transport",
        args.transport
    );

    let config = Config {
        name: args.name.clone(),
        transport_address: args.advertise_transport.clone().unwrap_or(transport_address),
        http_address: args.advertise_http.clone().unwrap_or(http_address),
        seeds: seeds.clone(),
        // A quarantined journal proves that this node has already belonged to a cluster.
        may_bootstrap: !directory.has_damaged_journal(),
        lock_types: args.lock_types.iter().map(|it| it.trim().to_owned()).collect(),
        rebuild_delay: args.rebuild_delay,
        data_machines: sizes.parallelism(threads) as u32,
        sizes,
    };
    let SecurityConfig { tls, admin_password, .. } = security;
    tls.as_ref().map_or(Ok(()), |tls| tls.verify_own_certificate(&config.transport_address))?;

    let opened = async {
        let host = system::host(&directory, peer_listener, threads).await?;
        Engine::open(config, if let Some(tls) = &tls { tls.secure_peers(host) } else { host }).await
    };
    let (engine, client) = opened
        .await
        .map_err(|halt| try_recover(halt, &directory, &seeds))
        .with_context(directory_context)?;
    let probe = ProcessProbe::new(&args.data);
    let engine = engine.with_process_probe(Arc::new(move || probe.read()));
    let NodeInfo { id, name, http_address, .. } = client.node_info();
    let scheme = if tls.is_some() { "https" } else { "http" };
    let memory_mib = memory_bytes >> 20;
    tracing::info!(%id, threads, memory_mib, "node {name} serves {scheme}://{http_address}");

    let settings = HttpSettings {
        scripts_dir: args.scripts.clone(),
        is_loopback: client_listener.local_addr()?.ip().is_loopback(),
        idle_timeout: args.idle_timeout,

        requires_auth: admin_password.is_some(),
        is_dev: args.dev,
        reported_version: args.reported_version,
        allowed_origins: args.allowed_origins.clone(),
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

    // The first signal starts a graceful shutdown, and a second one cuts it short.
    let stopping = async {
        signals.next().await;
        tracing::info!(
            "stopping: handing over primaries and Raft leadership, and finishing open requests"
        );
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
    ensure!(members.len() == args.initial_cluster.len(), "--initial-cluster lists a node twice");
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

/// Listens on `address`. Returns the listener and its address, in which port 0 is replaced by the
/// port that the system chose.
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
            .with_context(|| format!("{flag} {address} is not a loopback address"))?;
    }

    let listener = TcpListener::bind(address).await.with_context(error_context)?;
    let address = format!("{}:{}", crate::address::host(address), listener.local_addr()?.port());
    Ok((listener, address))
}

/// Restarts the process if that can resolve `halt`. Damaged data is quarantined first, provided
/// that there are peers to rebuild it from. Returns only if the node must stay down.
fn try_recover(halt: HaltReason, directory: &DataDirectory, seeds: &Seeds) -> anyhow::Error {
    let damage = match &halt {
        HaltReason::Storage(StorageError::JournalDamaged(_)) => DamagedComponent::Journal,
        HaltReason::Storage(StorageError::OldTableDamaged(_)) => DamagedComponent::Table,
        HaltReason::OutdatedIncarnation => {
            tracing::warn!("{halt}");
            return anyhow!("{halt}; restarting failed: {}", restart());
        }
        _ => return halt.into(),
    };

    // With no known peers, the damaged data may be the only copy.
    if matches!(seeds, Seeds::SingleNode) {
        return anyhow!(
            "{halt}; if the cluster has other nodes, start with --join to rebuild from them"
        );
    }

    let error = match directory.quarantine(damage) {
        Ok(moved_to) => {
            let moved_to = moved_to.display();
            tracing::error!(
                "{halt}; moved the damaged data to {moved_to}; restarting to rebuild from the \
                 other nodes"
            );
            restart()
        }
        Err(error) => error,
    };
    anyhow!("{halt}; restarting without the damaged data failed: {error}")
}

/// Re-executes this program with the same arguments. Returns only if that fails.
fn restart() -> std::io::Error {
    match std::env::current_exe() {
        Ok(program) => std::process::Command::new(program).args(std::env::args_os().skip(1)).exec(),
        Err(error) => error,
    }
}

/// Quarantines the empty cluster that this node bootstrapped by mistake, and restarts the process.
/// A node with a quarantined journal never bootstraps, so it then joins the original cluster.
/// Returns only on failure.
fn rejoin(halt: &HaltReason, directory: &DataDirectory) -> anyhow::Error {
    let error = match directory.quarantine(DamagedComponent::Journal) {
        Ok(moved_to) => {
            tracing::warn!(
                "{halt}; moved this node's own cluster, which holds no client data, to {}; \
                 restarting to join the other cluster",
                moved_to.display()
            );
            restart()
        }
        Err(error) => error,
    };
    anyhow!("{halt}; restarting to join that cluster failed: {error}")
}

async fn end_of_input() {
    tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await.ok();
}

/// Warns if `--lock-types` differs from the cluster's list, which takes precedence because all
/// nodes must route a type in the same way. Never returns.
async fn check_lock_types(client: &Client, args: &NodeArgs) {
    if let Ok(status) = client.status(std::time::Duration::from_secs(60)).await {
        let cluster_types = &status.catalog.lock_types;
        if !args.lock_types.iter().map(|it| it.trim()).eq(cluster_types) {
            let types = cluster_types.join(",");
            tracing::warn!(
                "--lock-types has no effect: the cluster was bootstrapped with {types:?}"
            );
        }
    }
    std::future::pending().await
}
