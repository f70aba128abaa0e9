//! Decides whether a node without metadata bootstraps a cluster or joins an existing one.
//!
//! An empty data directory can mean a new cluster or a lost disk, and the flags are the same in
//! both cases. Bootstrapping after a lost disk would create a second cluster. So only the initial
//! member whose name sorts first may bootstrap, and only after *every* other initial member has
//! reported that it is in no cluster. All other nodes join, always as new members.
//!
//! A node without seeds has no peers to ask. It listens briefly instead, and joins the cluster of
//! any member that dials it in search of its [predecessor](super::predecessor).

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use futures::future::join_all;
use pawl_proto::{ClusterId, Hello, NodeId, NodeInfo};
use tokio::time::{Instant, sleep};

use super::{AddressBook, wire};
use crate::config::{Config, Seeds};
use crate::env::{Inbox, Input};
use crate::host::Network;
use crate::storage::MachineId;
use crate::timing::{BOOTSTRAP_DELAY, DISCOVERY_TIMEOUT, SEED_RETRY_INTERVAL, TICK};

#[derive(Debug)]
pub(crate) enum Discovery {
    /// There is no cluster, and this node must bootstrap one. The named members will join it.
    Bootstrap { awaited_members: Vec<String> },
    /// The cluster exists. This node must ask the members in `contacts` to admit it.
    Join { cluster: ClusterId, contacts: Vec<NodeId> },
}

/// Polls the seeds until their replies show whether to bootstrap or to join.
pub(crate) async fn discover(
    config: &Config,
    network: &dyn Network,
    address_book: &AddressBook,
) -> Discovery {
    let is_alone = matches!(config.seeds, Seeds::SingleNode);
    let may_bootstrap = config.may_bootstrap
        && match &config.seeds {
            Seeds::SingleNode => true,
            Seeds::Initial(members) => members.keys().next() == Some(&config.name),
            Seeds::Join(_) => false,
        };
    let bootstrap_at = is_alone.then(|| Instant::now() + BOOTSTRAP_DELAY);
    let mut warn_at = Instant::now() + DISCOVERY_TIMEOUT;
    loop {
        // A peer that is looking for this node's predecessor rules out a bootstrap, and is
        // contacted like a seed.
        let foreign_peers = if is_alone { address_book.foreign_peers() } else { Vec::new() };
        let is_bootstrap_node = may_bootstrap && foreign_peers.is_empty();
        let mut others = other_seeds(config);
        others.extend(
            foreign_peers.iter().map(|it| (it.name.as_str(), it.transport_address.as_str())),
        );
        let replies = handshake_all(&others, network, address_book).await;

        // One member is proof that the cluster exists.
        let members = || replies.iter().flatten().filter(|hello| hello.is_member);
        if let Some(cluster) = members().find_map(|hello| hello.cluster) {
            let contacts = members().filter(|hello| hello.cluster == Some(cluster));
            return Discovery::Join { cluster, contacts: contacts.map(|it| it.info.id).collect() };
        }

        // A seed blocks the bootstrap unless it replies, has the expected name, and knows of no
        // cluster. The reasons are collected for the log.
        let blockers = others.iter().zip(&replies).filter_map(|(&(name, address), reply)| {
            let reason = match reply {
                Err(error) => error.to_string(),
                Ok(hello) if hello.cluster.is_some() || !is_bootstrap_node => {
                    "not a cluster member yet".into()
                }
                Ok(hello) if hello.info.name != name => {
                    format!("that address belongs to node {}", hello.info.name)
                }
                Ok(_) => return None,
            };
            Some(format!("{name} at {address} ({reason})"))
        });
        let blockers: Vec<String> = blockers.collect();
        if is_bootstrap_node
            && blockers.is_empty()
            && bootstrap_at.is_none_or(|at| Instant::now() >= at)
        {
            return Discovery::Bootstrap {
                awaited_members: others.iter().map(|it| it.0.to_owned()).collect(),
            };
        }

        if Instant::now() >= warn_at {
            if blockers.is_empty() {
                tracing::warn!(
                    "waiting for a member of this node's cluster to connect; use --join to name one"
                );
            } else {
                tracing::warn!("waiting for {}", blockers.join(", "));
            }
            warn_at = Instant::now() + DISCOVERY_TIMEOUT;
        }
        sleep(TICK).await;
    }
}

/// Repeats discovery until this node is admitted to a cluster. The members that it first found may
/// be gone, and possibly their whole cluster too.
pub(crate) async fn rediscover_until_admitted(
    config: Config,
    network: Arc<dyn Network>,
    address_book: Arc<AddressBook>,
    inbox: Inbox,
) {
    let config = Config { may_bootstrap: false, ..config };
    loop {
        sleep(DISCOVERY_TIMEOUT).await;
        if address_book.is_member() {
            return;
        }

        tracing::warn!("waiting to be admitted, which needs a majority of the cluster's voters");
        address_book.set_target_cluster(None);
        if let Discovery::Join { cluster, contacts } =
            discover(&config, network.as_ref(), &address_book).await
        {
            address_book.set_target_cluster(Some(cluster));
            inbox.notify(MachineId::CONTROL, Input::Contacts(contacts));
        }
    }
}

/// Exchanges addresses with the seeds at startup, and again whenever a member is unreachable. This
/// lets a cluster reconnect after all its members have changed address, in whatever order they
/// start.
pub(crate) async fn exchange_addresses(
    config: Config,
    network: Arc<dyn Network>,
    address_book: Arc<AddressBook>,
) {
    let seeds = other_seeds(&config);
    let mut warned = BTreeSet::new();
    while !seeds.is_empty() {
        let replies = handshake_all(&seeds, network.as_ref(), &address_book).await;
        let own = address_book.hello().cluster;
        for (seed, hello) in seeds.iter().zip(replies) {
            let Ok(hello) = hello else { continue };
            address_book.learn_connected(&hello);
            if hello.cluster.is_some() && hello.cluster != own && warned.insert(seed) {
                let NodeInfo { name, transport_address, .. } = &hello.info;
                tracing::warn!(
                    "{name} at {transport_address} is in another cluster, not this data directory's"
                );
            }
        }
        sleep(SEED_RETRY_INTERVAL).await;
        while address_book.is_connected_to_all_members() {
            sleep(SEED_RETRY_INTERVAL).await;
        }
    }
}

/// Returns the names and addresses of the seeds, excluding this node.
fn other_seeds(config: &Config) -> Vec<(&str, &str)> {
    match &config.seeds {
        Seeds::SingleNode => Vec::new(),
        Seeds::Join(address) => vec![("a member", address)],
        Seeds::Initial(members) => {
            let others = members.iter().filter(|(name, _)| **name != config.name);
            others.map(|(name, address)| (name.as_str(), address.as_str())).collect()
        }
    }
}

async fn handshake_all(
    seeds: &[(&str, &str)],
    network: &dyn Network,
    address_book: &AddressBook,
) -> Vec<io::Result<Hello>> {
    let own = &address_book.hello();
    let handshakes = seeds.iter().map(|(_, address)| async move {
        let peer = wire::dial(network, address, own).await?.peer;
        address_book.learn(&peer.info);
        Ok(peer)
    });
    join_all(handshakes).await
}
