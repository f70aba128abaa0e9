//! `pawl node`: one node on the real network and disk.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use pawl_cluster::host::Listener;
use pawl_cluster::limits::Sizes;
use pawl_cluster::storage::StorageError;
use pawl_cluster::system::{self, Damage, DataFolder};
use pawl_cluster::{Client, Config, Engine, Halt, Seeds};
use pawl_proto::Profile;
use tokio::net::TcpListener;

use crate::cli::{NodeArgs, config};
use crate::http::{self, Api, Settings};
use crate::open_files;
use crate::security::{self, Security};
use crate::signals::StopSignals;

pub async fn run(args: NodeArgs) -> Result<()> {
    let mut signals = StopSignals::new()?;
    let seeds = seeds(&args)?;
    let connections = open_files::allow_connections()?;
    if let Some(scripts) = &args.scripts {
        std::fs::read_dir(scripts)
            .with_context(|| format!("cannot read --scripts {}", scripts.display()))?;
    }
    config::warn_of_misspelt_variables();
    let security = Security::read(&args)?;
    let about_folder = || format!("cannot use the data folder {}", args.data.display());
    let folder = DataFolder::lock(&args.data).with_context(about_folder)?;
    let (clients, http_address) = bind("--http", &args.http, &security).await?;
    let (peers, transport_address) = bind("--transport", &args.transport, &security).await?;
    ensure!(
        args.advertise_transport.is_some() || !peers.local_addr()?.ip().is_unspecified(),
        "other nodes cannot dial --transport {}; give one that they can, or --advertise-transport",
        args.transport
    );
    let config = Config {
        name: args.name.clone(),
        transport_address: args.advertise_transport.clone().unwrap_or(transport_address),
        http_address: args.advertise_http.clone().unwrap_or(http_address),
        seeds: seeds.clone(),
        may_found: !folder.has_damaged_journal(),
        lock_types: args.lock_types.iter().map(|it| it.trim().to_owned()).collect(),
        rebuild_delay: args.rebuild_delay,
        sizes: Sizes::default(),
    };
    let Security { tls, admin_password, .. } = security;
    tls.as_ref().map_or(Ok(()), |tls| tls.check_own(&config.transport_address))?;
    let opened = async {
        let host = system::host(&folder, peers).await?;
        Engine::open(config, if let Some(tls) = &tls { tls.secure_peers(host) } else { host }).await
    };
    let (engine, client) =
        opened.await.map_err(|halt| heal(halt, &folder, &seeds)).with_context(about_folder)?;
    let Profile { id, name, http_address, .. } = client.profile();
    let scheme = if tls.is_some() { "https" } else { "http" };
    tracing::info!(%id, "node {name} serves {scheme}://{http_address}");

    let settings = Settings {
        scripts: args.scripts.clone(),
        is_local: clients.local_addr()?.ip().is_loopback(),
        idle_timeout: args.idle_timeout,
        connections,
        is_closed: admin_password.is_some(),
        is_dev: args.dev,
    };
    if let Some(password) = admin_password {
        tokio::spawn(security::make_admin(client.clone(), password, args.reset_admin));
    }
    let clients: Box<dyn Listener> = match &tls {
        Some(tls) => tls.secure_clients(Box::new(clients)),
        None => Box::new(clients),
    };
    let api = Api::new(client.clone(), settings);
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let serving = tokio::spawn(http::serve(clients, api, async { stopped.await.unwrap_or(()) }));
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
            Err(halt @ Halt::FoundedByMistake(_)) => Err(rejoin(&halt, &folder)),
            Err(halt) => Err(heal(halt, &folder, &seeds)),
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
        None if members.len() <= 1 => Seeds::Alone,
        None => Seeds::Initial(members),
    })
}

/// Listens on an address, and returns it with the port that was picked if it gave 0.
async fn bind(flag: &str, address: &str, security: &Security) -> Result<(TcpListener, String)> {
    let about = || format!("cannot listen on {flag} {address}");
    let mut places = tokio::net::lookup_host(address).await.with_context(about)?;
    if !places.all(|place| place.ip().is_loopback()) {
        security
            .check_exposure()
            .with_context(|| format!("{flag} {address} is not on loopback"))?;
    }
    let listener = TcpListener::bind(address).await.with_context(about)?;
    let address = format!("{}:{}", crate::address::host(address), listener.local_addr()?.port());
    Ok((listener, address))
}

/// If the halt is for damage and there are peers to rebuild from, sets the damaged data aside and
/// starts the process again. It returns only if the node must stay down.
fn heal(halt: Halt, folder: &DataFolder, seeds: &Seeds) -> anyhow::Error {
    let damage = match &halt {
        Halt::Storage(StorageError::JournalDamaged(_)) => Damage::Journal,
        Halt::Storage(StorageError::OldTableDamaged(_)) => Damage::Table,
        Halt::OutdatedBoot => {
            tracing::warn!("{halt}");
            return anyhow!("{halt}, and that failed: {}", restart());
        }
        _ => return halt.into(),
    };
    if matches!(seeds, Seeds::Alone) {
        return anyhow!(
            "{halt}; if the cluster has other nodes, start with --join to rebuild from them"
        );
    }
    let error = match folder.set_aside(damage) {
        Ok(place) => {
            let place = place.display();
            tracing::error!("{halt}; moved it to {place}, and rebuilding from the other nodes");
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
fn rejoin(halt: &Halt, folder: &DataFolder) -> anyhow::Error {
    let error = match folder.set_aside(Damage::Journal) {
        Ok(place) => {
            tracing::warn!(
                "{halt}; moved this node's own cluster, which holds no client data, to {}, and \
                 joining the other",
                place.display()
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
        let founded_with = &status.catalog.lock_types;
        if !args.lock_types.iter().map(|it| it.trim()).eq(founded_with) {
            let types = founded_with.join(",");
            tracing::warn!("--lock-types has no effect: the cluster was founded with {types:?}");
        }
    }
    std::future::pending().await
}
