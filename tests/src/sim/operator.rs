//! The simulated operator, which changes the cluster through its HTTP API on the nemesis's behalf.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use tokio::sync::mpsc::UnboundedReceiver;

use crate::http::{HttpResponse, NodeClients};
use crate::workload::INDICES;

pub(super) enum OperatorCommand {
    SetReplicas(u32),
    /// Removes the node with this name.
    Remove(String),
}

/// The replica counts that were requested by attempts with an unknown outcome. Such an attempt may
/// still take effect after a later command, and on only some of the indices.
pub(super) type IndeterminateReplicaCounts = Rc<RefCell<BTreeSet<u32>>>;

/// Executes the commands in order, and retries each one until it succeeds. A 404 counts as success,
/// because that is the response to removing a node that an earlier attempt has removed.
pub(super) async fn run_operator(
    nodes: &mut NodeClients,
    mut commands: UnboundedReceiver<OperatorCommand>,
    indeterminate: IndeterminateReplicaCounts,
) {
    let is_done = |response: &HttpResponse| response.status == 200 || response.status == 404;
    while let Some(command) = commands.recv().await {
        match command {
            OperatorCommand::SetReplicas(replicas) => {
                let request = format!(
                    r#"PUT /{INDICES}/_settings?timeout=2s {{"number_of_replicas":{replicas}}}"#
                );
                let (_, is_indeterminate) =
                    nodes.retry_tracking_indeterminate(&request, &[], is_done).await;
                indeterminate.borrow_mut().extend(is_indeterminate.then_some(replicas));
            }
            OperatorCommand::Remove(name) => {
                nodes.retry_until(&format!("DELETE /_nodes/{name}?timeout=2s"), is_done).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::sync::mpsc::unbounded_channel;
    use tokio::time::sleep;

    use super::*;
    use crate::sim::disk::DiskSpeed;
    use crate::sim::{SimCluster, SimPlan, Workload};

    /// The final comparison of the copies must allow for such a change taking effect late.
    #[test]
    fn a_settings_change_with_an_unknown_outcome_stays_indeterminate() {
        let timeout = Duration::from_secs(60);
        let mut cluster =
            SimCluster::new(&SimPlan { nodes: 3, spares: 0, ..SimPlan::new(Workload::Locks, 0) });
        let connect = cluster.client_factory(timeout);
        let mut nodes = connect();
        cluster
            .run_client("start", timeout, async move {
                crate::workload::create_indices(&mut nodes, 1, 2).await
            })
            .unwrap();
        let disks = [0, 1, 2].map(|number| cluster.disk(number));
        disks.iter().for_each(|disk| disk.set_speed(DiskSpeed::Hung));
        let ((operator, commands), indeterminate) =
            (unbounded_channel(), IndeterminateReplicaCounts::default());
        [1, 0]
            .into_iter()
            .for_each(|replicas| drop(operator.send(OperatorCommand::SetReplicas(replicas))));
        drop(operator);
        let recorded = indeterminate.clone();
        let work = async move {
            let recover = async {
                sleep(Duration::from_millis(2800)).await;
                disks.iter().for_each(|disk| disk.set_speed(DiskSpeed::Normal));
            };
            let mut nodes = connect();
            tokio::join!(run_operator(&mut nodes, commands, recorded), recover);
        };
        cluster.run_client("operator", timeout, work).unwrap();
        assert_eq!(*indeterminate.borrow(), [1].into());
    }
}
