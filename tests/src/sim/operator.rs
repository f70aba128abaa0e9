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
