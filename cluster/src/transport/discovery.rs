//! How a node with no metadata finds out whether its cluster exists.
//!
//! An empty data folder may mean a new cluster or a lost disk, and the flags are the same. So only
//! the first of the initial members by name may found the cluster, and only after *every* other
//! one has said that it is in none. Everyone else joins, always as a new member.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use pawl_proto::{ClusterId, Hello, NodeId, Profile};
use tokio::time::{Instant, sleep};

use super::{Directory, wire};
use crate::config::{Config, Seeds};
use crate::engine::Inbox;
use crate::host::Network;
use crate::machine::Input;
use crate::timing::TICK;

/// Before a node says what it is waiting for, or looks for other members to ask.
const PATIENCE: Duration = Duration::from_secs(5);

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
    let others = other_seeds(config);
    let is_founder = config.may_found
        && match &config.seeds {
            Seeds::Alone => true,
            Seeds::Initial(members) => members.keys().next() == Some(&config.name),
            Seeds::Join(_) => false,
        };
    let mut complain_at = Instant::now() + PATIENCE;
    loop {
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
        if is_founder && obstacles.is_empty() {
            return Discovery::Found { awaited: others.iter().map(|it| it.0.to_owned()).collect() };
        }
        if Instant::now() >= complain_at {
            tracing::warn!("waiting for {}", obstacles.join(", "));
            complain_at = Instant::now() + PATIENCE;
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
        sleep(PATIENCE).await;
        if directory.hello().is_member {
            return;
        }
        directory.set_goal(None);
        if let Discovery::Join { cluster, contacts } =
            discover(&config, network.as_ref(), &directory).await
        {
            directory.set_goal(Some(cluster));
            inbox.send(Input::Contacts(contacts)).await;
        }
    }
}

/// Swaps addresses with the seeds once, so that a cluster whose members all moved finds itself.
pub(crate) async fn introduce(
    config: Config,
    network: Arc<dyn Network>,
    directory: Arc<Directory>,
) {
    let own = directory.hello().cluster;
    for hello in
        greet_all(&other_seeds(&config), network.as_ref(), &directory).await.iter().flatten()
    {
        if hello.cluster.is_some_and(|cluster| Some(cluster) != own) {
            let Profile { name, transport_address, .. } = &hello.profile;
            tracing::warn!(
                "{name} at {transport_address} is in another cluster than this data folder"
            );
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
