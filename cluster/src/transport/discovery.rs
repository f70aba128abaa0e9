//! How a node with no metadata finds out whether its cluster exists.
//!
//! An empty data folder may mean a new cluster or a lost disk, and the flags are the same. So only
//! the first of the initial members by name may found the cluster, and only after *every* other
//! one has said that it is in none. Everyone else joins, always as a new member.
//!
//! A node that has no seeds has nobody to ask. It listens for a moment instead, and joins the
//! cluster of any member that dials it in search of its [predecessor](super::predecessor).

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use futures::future::join_all;
use pawl_proto::{ClusterId, Hello, NodeId, Profile};
use tokio::time::{Instant, sleep};

use super::{Directory, wire};
use crate::config::{Config, Seeds};
use crate::engine::Inbox;
use crate::host::Network;
use crate::machine::Input;
use crate::timing::{DISCOVERY_PATIENCE, FOUNDING_DELAY, SEED_RETRY, TICK};

#[derive(Debug)]
pub(crate) enum Discovery {
    /// There is no cluster, and this node is to found it. These members will join.
    Found {
        awaited: Vec<String>,
    },
    Join {
        cluster: ClusterId,
        contacts: Vec<NodeId>,
    },
}

/// Asks the seeds until their answers settle it.
pub(crate) async fn discover(
    config: &Config,
    network: &dyn Network,
    directory: &Directory,
) -> Discovery {
    let is_alone = matches!(config.seeds, Seeds::Alone);
    let may_found = config.may_found
        && match &config.seeds {
            Seeds::Alone => true,
            Seeds::Initial(members) => members.keys().next() == Some(&config.name),
            Seeds::Join(_) => false,
        };
    let found_at = is_alone.then(|| Instant::now() + FOUNDING_DELAY);
    let mut complain_at = Instant::now() + DISCOVERY_PATIENCE;
    loop {
        let callers = if is_alone { directory.callers() } else { Vec::new() };
        let is_founder = may_found && callers.is_empty();
        let mut others = other_seeds(config);
        others.extend(callers.iter().map(|it| (it.name.as_str(), it.transport_address.as_str())));
        let answers = greet_all(&others, network, directory).await;
        let members = || answers.iter().flatten().filter(|hello| hello.is_member);
        if let Some(cluster) = members().find_map(|hello| hello.cluster) {
            let contacts = members().filter(|hello| hello.cluster == Some(cluster));
            return Discovery::Join {
                cluster,
                contacts: contacts.map(|it| it.profile.id).collect(),
            };
        }
        let obstacles = others.iter().zip(&answers).filter_map(|(&(name, address), answer)| {
            let obstacle = match answer {
                Err(error) => error.to_string(),
                Ok(hello) if hello.cluster.is_some() || !is_founder => "it is no member yet".into(),
                Ok(hello) if hello.profile.name != name => {
                    format!("{} is there", hello.profile.name)
                }
                Ok(_) => return None,
            };
            Some(format!("{name} at {address} ({obstacle})"))
        });
        let obstacles: Vec<String> = obstacles.collect();
        if is_founder && obstacles.is_empty() && found_at.is_none_or(|at| Instant::now() >= at) {
            return Discovery::Found { awaited: others.iter().map(|it| it.0.to_owned()).collect() };
        }
        if Instant::now() >= complain_at {
            if obstacles.is_empty() {
                tracing::warn!(
                    "waiting for a member of this node's cluster to call; or use --join"
                );
            } else {
                tracing::warn!("waiting for {}", obstacles.join(", "));
            }
            complain_at = Instant::now() + DISCOVERY_PATIENCE;
        }
        sleep(TICK).await;
    }
}

/// Keeps looking for members to ask, for as long as the cluster that this node found has not taken
/// it in. Those that it knew may be gone, and their cluster with them.
pub(crate) async fn persevere(
    config: Config,
    network: Arc<dyn Network>,
    directory: Arc<Directory>,
    inbox: Inbox,
) {
    let config = Config { may_found: false, ..config };
    loop {
        sleep(DISCOVERY_PATIENCE).await;
        if directory.is_member() {
            return;
        }
        tracing::warn!("waiting to be admitted, which needs a majority of the cluster's voters");
        directory.set_goal(None);
        if let Discovery::Join { cluster, contacts } =
            discover(&config, network.as_ref(), &directory).await
        {
            directory.set_goal(Some(cluster));
            inbox.send(Input::Contacts(contacts)).await;
        }
    }
}

/// Swaps addresses with the seeds at the start, and again whenever some member cannot be reached,
/// so that a cluster whose members all moved finds itself in whatever order they start.
pub(crate) async fn introduce(
    config: Config,
    network: Arc<dyn Network>,
    directory: Arc<Directory>,
) {
    let seeds = other_seeds(&config);
    let mut warned = BTreeSet::new();
    while !seeds.is_empty() {
        let answers = greet_all(&seeds, network.as_ref(), &directory).await;
        let own = directory.hello().cluster;
        for (seed, hello) in seeds.iter().zip(answers) {
            let Ok(hello) = hello else { continue };
            directory.learn_reached(&hello);
            if hello.cluster.is_some() && hello.cluster != own && warned.insert(seed) {
                let Profile { name, transport_address, .. } = &hello.profile;
                tracing::warn!(
                    "{name} at {transport_address} is in another cluster than this data folder"
                );
            }
        }
        sleep(SEED_RETRY).await;
        while directory.reaches_all_members() {
            sleep(SEED_RETRY).await;
        }
    }
}

/// The names and addresses of the seeds, without this node.
fn other_seeds(config: &Config) -> Vec<(&str, &str)> {
    match &config.seeds {
        Seeds::Alone => Vec::new(),
        Seeds::Join(address) => vec![("a member", address)],
        Seeds::Initial(members) => {
            let others = members.iter().filter(|(name, _)| **name != config.name);
            others.map(|(name, address)| (name.as_str(), address.as_str())).collect()
        }
    }
}

async fn greet_all(
    seeds: &[(&str, &str)],
    network: &dyn Network,
    directory: &Directory,
) -> Vec<io::Result<Hello>> {
    let own = &directory.hello();
    let greetings = seeds.iter().map(|(_, address)| async move {
        let peer = wire::dial(network, address, own).await?.peer;
        directory.learn(&peer.profile);
        Ok(peer)
    });
    join_all(greetings).await
}
