//! Detects that this node has bootstrapped a new cluster when it should have rejoined an old one.
//!
//! A bootstrap node that loses its disk restarts with flags that still tell it to bootstrap. If the
//! old members cannot reach it during startup, it does so. But they keep dialling its
//! *predecessor*, the member that had its name and address, and their handshakes reveal the
//! mistake.
//!
//! This node then stops, but only if all of these conditions hold:
//!
//! | rule | without it |
//! | --- | --- |
//! | Both the name and the address are this node's. | A mistyped `--join` stops another cluster. |
//! | The peer says the same when it is dialled back. | One stray handshake stops a cluster. |
//! | This node is the only member of its cluster. | A cluster that has grown loses a member. |
//! | It has no client data, or the peer reaches a majority of the peer's cluster. | One node of an abandoned cluster stops the cluster that replaced it. |

use futures::future::join_all;
use pawl_proto::{Hello, NodeInfo};
use tokio::time::{Instant, sleep};

use super::{AddressBook, wire};
use crate::env::{Call, Inbox, Reply};
use crate::host::Network;
use crate::metadata::ClusterStatus;
use crate::timing::{DISCOVERY_TIMEOUT, TICK};

/// Another cluster has a member with this node's name and address.
#[derive(Debug)]
pub(crate) struct ClusterConflict {
    /// The name and address of the member of that cluster that revealed the conflict.
    pub foreign_peer: String,
    /// Whether clients have stored anything in this node's own cluster.
    pub has_client_data: bool,
}

/// Waits until this node must stop in favour of another cluster. The last step reads the state
/// machine's status, so the result stays true provided that the machine takes no further turn.
pub(crate) async fn await_conflict(
    network: &dyn Network,
    address_book: &AddressBook,
    inbox: &Inbox,
) -> ClusterConflict {
    let mut warn_at = Instant::now();
    loop {
        sleep(TICK).await;
        // A joining node has bootstrapped nothing, and discovery needs the foreign peers as seeds.
        if !address_book.is_member() {
            continue;
        }

        let Some(peer) = confirm_foreign_peer(network, address_book).await else { continue };
        let Some(Reply::Status(Ok(status))) = inbox.call(Call::LocalStatus).await else { continue };
        let NodeInfo { name, transport_address, .. } = &peer.info;
        let foreign_peer = format!("{name} at {transport_address}");
        let has_client_data = has_client_data(&status);
        let is_alone = status.catalog.is_formed() && status.catalog.members.len() == 1;
        if is_alone && (!has_client_data || peer.reaches_majority()) {
            return ClusterConflict { foreign_peer, has_client_data };
        }

        // The conflict is real, but only an operator can decide which cluster should survive.
        if Instant::now() >= warn_at {
            tracing::warn!(
                "{foreign_peer} is in another cluster, which has a member with this node's name and \
                 address; stop that cluster, or stop this node and give it an empty data directory"
            );
            warn_at = Instant::now() + DISCOVERY_TIMEOUT;
        }
    }
}

/// Dials back the recorded foreign peers, and returns the `Hello` of one that is still looking for
/// this node's predecessor. Prefers a peer that reaches a majority of its cluster.
async fn confirm_foreign_peer(network: &dyn Network, address_book: &AddressBook) -> Option<Hello> {
    let replies = address_book.take_foreign_peers().into_iter().map(|foreign_peer| async move {
        let connection =
            wire::dial(network, &foreign_peer.transport_address, &address_book.hello()).await;
        Some(connection.ok()?.peer).filter(|peer| address_book.seeks_predecessor(peer))
    });
    join_all(replies).await.into_iter().flatten().max_by_key(Hello::reaches_majority)
}

/// Whether clients have stored anything. The first user does not count, because a node creates that
/// user from its own settings.
fn has_client_data(ClusterStatus { catalog, leases, .. }: &ClusterStatus) -> bool {
    let accounts = &catalog.accounts;
    catalog.indices().next().is_some()
        || !catalog.scripts.is_empty()
        || accounts.users.len() > 1
        || !accounts.roles.is_empty()
        || !accounts.keys.is_empty()
        || leases.last_token.0 > 0
}
