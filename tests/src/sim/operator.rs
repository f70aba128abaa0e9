//! The operator, who changes the cluster through its API when the nemesis says so.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use tokio::sync::mpsc::UnboundedReceiver;

use crate::http::{Answer, Nodes};
use crate::workload::INDICES;

pub(super) enum Order {
    SetReplicas(u32),
    /// A node, by its name.
    Remove(String),
}

/// The numbers of replicas that an attempt with an unknown outcome asked for. Such an attempt may
/// still take effect after a later order has, on any one index.
pub(super) type Doubts = Rc<RefCell<BTreeSet<u32>>>;

/// Repeats each order until it is carried out. Removing a node that is gone gives a 404.
pub(super) async fn operate(
    nodes: &mut Nodes,
    mut orders: UnboundedReceiver<Order>,
    doubts: Doubts,
) {
    let is_done = |answer: &Answer| answer.status == 200 || answer.status == 404;
    while let Some(order) = orders.recv().await {
        match order {
            Order::SetReplicas(replicas) => {
                let request = format!(
                    r#"PUT /{INDICES}/_settings?timeout=2s {{"number_of_replicas":{replicas}}}"#
                );
                let (_, has_doubt) = nodes.insist_noting_doubt(&request, &[], is_done).await;
                doubts.borrow_mut().extend(has_doubt.then_some(replicas));
            }
            Order::Remove(name) => {
                nodes.insist(&format!("DELETE /_nodes/{name}?timeout=2s"), is_done).await;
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
    use crate::sim::disk::Speed;
    use crate::sim::{Cluster, Plan, Workload};

    /// The check of the copies at a run's end must allow for such a change taking effect late.
    #[test]
    fn a_change_of_settings_whose_outcome_was_unknown_stays_in_doubt() {
        let limit = Duration::from_secs(60);
        let mut cluster =
            Cluster::new(&Plan { nodes: 3, spares: 0, ..Plan::new(Workload::Locks, 0) });
        let connect = cluster.connector(limit);
        let mut nodes = connect();
        cluster
            .drive("start", limit, async move { crate::workload::prepare(&mut nodes, 1, 2).await })
            .unwrap();
        let disks = [0, 1, 2].map(|number| cluster.disk(number));
        disks.iter().for_each(|disk| disk.set_speed(Speed::Hung));
        let ((operator, orders), doubts) = (unbounded_channel(), Doubts::default());
        [1, 0].into_iter().for_each(|replicas| drop(operator.send(Order::SetReplicas(replicas))));
        drop(operator);
        let noted = doubts.clone();
        let work = async move {
            let recover = async {
                sleep(Duration::from_millis(2800)).await;
                disks.iter().for_each(|disk| disk.set_speed(Speed::Normal));
            };
            let mut nodes = connect();
            tokio::join!(operate(&mut nodes, orders, noted), recover);
        };
        cluster.drive("operator", limit, work).unwrap();
        assert_eq!(*doubts.borrow(), [1].into());
    }
}
