//! Detects that this node has founded a cluster in the place of a member of another one.
//!
//! A founder that lost its disk has flags that tell it to found a cluster. If the old members
//! cannot reach it at its start, it does. They go on dialling its *predecessor*, the member that
//! had its name and address, and that shows the mistake.
//!
//! | this node gives way only if                | without that rule                          |
//! | ------------------------------------------ | ------------------------------------------ |
//! | the name and the address are both its own  | A mistyped `--join` stops another cluster. |
//! | the caller says the same when dialled back | One stray greeting stops a cluster.        |
//! | it is the only member of its cluster       | A cluster that has grown loses a member.   |
//! | it has no client data, or the caller       | One node of an abandoned cluster stops the |
//! | reaches a majority of its own members      | cluster that replaced it.                  |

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
    /// The name and address of the member of that cluster that said so.
    pub foreign_peer: String,
    /// Whether clients have stored anything in this node's own cluster.
    pub has_client_data: bool,
}

/// Returns when this node must give way. Its last step is to read the machine's state, so the
/// result holds if the machine takes no further turn.
pub(crate) async fn await_conflict(
    network: &dyn Network,
    address_book: &AddressBook,
    inbox: &Inbox,
) -> ClusterConflict {
    let mut warn_at = Instant::now();
    loop {
        sleep(TICK).await;
        // A node that is still joining has founded nothing, and needs its callers as seeds.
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
        if Instant::now() >= warn_at {
            tracing::warn!(
                "{foreign_peer} is in another cluster, which has a member with this node's name and \
                 address; stop that cluster, or stop this node and give it an empty data folder"
            );
            warn_at = Instant::now() + DISCOVERY_TIMEOUT;
        }
    }
}

/// Dials back those who have called, and returns the answer of one that seeks the predecessor.
async fn confirm_foreign_peer(network: &dyn Network, address_book: &AddressBook) -> Option<Hello> {
    let replies = address_book.take_foreign_peers().into_iter().map(|foreign_peer| async move {
        let connection =
            wire::dial(network, &foreign_peer.transport_address, &address_book.hello()).await;
        Some(connection.ok()?.peer).filter(|peer| address_book.seeks_predecessor(peer))
    });
    join_all(replies).await.into_iter().flatten().max_by_key(Hello::reaches_majority)
}

/// The first user does not count, since a node makes it from its own settings.
fn has_client_data(ClusterStatus { catalog, leases, .. }: &ClusterStatus) -> bool {
    let accounts = &catalog.accounts;
    catalog.indices().next().is_some()
        || !catalog.scripts.is_empty()
        || accounts.users.len() > 1
        || !accounts.roles.is_empty()
        || !accounts.keys.is_empty()
        || leases.last_token.0 > 0
}
