//! Replication batches overtake each other on their way to the replicas, with no other fault.
//!
//! A replica must drop a stale write that arrives after a newer one. The test polls every node's
//! local copy while clients write, and checks that no version ever decreases.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use pawl_cluster::{ActiveCopies, Client, DocumentOptions, DocumentRequest, IndexTarget, ServedBy};
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::{Document, Get, Operation};
use pawl_tests::sim::{SimCluster, SimPlan, Workload};
use tokio::time::sleep;

const IDS: [&str; 2] = ["a", "b"];
const WRITERS: usize = 12;
const WRITES_EACH: usize = 30;
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, Default, PartialEq)]
struct Observations {
    /// For each node and document, the successive versions that local reads returned.
    versions: BTreeMap<(usize, &'static str), Vec<u64>>,
    /// For each node, the documents at the end of the run.
    copies: Vec<Vec<Option<Document>>>,
    stale_writes_dropped: u64,
}

/// Reads a document from the node's own copy, including uncommitted writes.
async fn latest_local(node: &Client, id: &str) -> Option<Document> {
    let action = Some(Action::Get(Get::default()));
    let operation =
        Operation { doc_type: "_doc".into(), id: id.into(), action, ..Operation::default() };
    let options = DocumentOptions {
        timeout: TIMEOUT,
        served_by: ServedBy::Local,
        active_copies: ActiveCopies::Count(1),
    };
    let response = node
        .execute(
            vec![DocumentRequest { index: "hot".into(), target: IndexTarget::Any, operation }],
            options,
            &node.new_reservation(),
        )
        .await
        .remove(0);
    match response.result.unwrap().0.kind {
        Some(Kind::Found(found)) => Some(found.document),
        _ => None,
    }
}

fn run(seed: u64) -> Observations {
    let mut plan = SimPlan::new(Workload::Documents, seed);
    (plan.nodes, plan.spares, plan.clock_drift, plan.sizes) = (3, 0, 0.0, Default::default());
    (plan.step_ms, plan.network_latency_ms, plan.disk_latency_ms) = (1, 80, 2);
    let mut cluster = SimCluster::new(&plan);
    let connect = cluster.client_factory(TIMEOUT);
    let mut nodes = connect();
    let prepare = async move {
        drop(nodes.retry_until("PUT /hot", |it| it.json["acknowledged"] == true).await)
    };
    cluster.run_client("operator", TIMEOUT, prepare).unwrap();

    let (observed, handles) = (Rc::new(RefCell::new(Observations::default())), cluster.clients());
    let record = observed.clone();
    let work = async move {
        let is_writing = &Cell::new(true);
        let writers = (0..WRITERS).map(|writer| {
            let mut http = connect().0.remove(writer % 3);
            async move {
                for write in 0..WRITES_EACH {
                    let id = IDS[(writer + write) % IDS.len()];
                    let update = format!(r#"POST /hot/_update/{id} {{"script":"ctx._source.n++","upsert":{{"n":1}}}}"#);
                    assert!(http.request(&update).await.status < 300);
                }
            }
        });
        let write = async {
            futures::future::join_all(writers).await;
            is_writing.set(false);
        };
        let record = &record;
        let watchers = handles.iter().enumerate().flat_map(|(number, node)| {
            IDS.map(|id| async move {
                while is_writing.get() {
                    let version =
                        latest_local(node, id).await.map_or(0, |document| document.version.0);
                    let seen =
                        &mut record.borrow_mut().versions.remove(&(number, id)).unwrap_or_default();
                    seen.extend((seen.last() != Some(&version)).then_some(version));
                    record.borrow_mut().versions.insert((number, id), std::mem::take(seen));
                    sleep(Duration::from_millis(1)).await;
                }
            })
        });
        futures::join!(write, futures::future::join_all(watchers));
        for node in &handles {
            let copy = futures::future::join_all(IDS.map(|id| latest_local(node, id))).await;
            record.borrow_mut().copies.push(copy);
        }
    };
    cluster.run_client("clients", TIMEOUT, work).unwrap();
    Observations {
        stale_writes_dropped: cluster.coverage()["replication.stale_writes_dropped"],
        ..observed.take()
    }
}

#[test]
fn no_replica_regresses_when_batches_are_reordered() {
    for seed in 0..3 {
        let observed = run(seed);
        for ((node, id), versions) in &observed.versions {
            let regression = versions.windows(2).find(|pair| pair[0] > pair[1]);
            assert_eq!(regression, None, "document {id} regressed on node {node}");
            assert!(versions.len() > 20, "the watcher saw too few versions: {versions:?}");
        }
        assert!(observed.stale_writes_dropped > 0, "no batch overtook another");
        assert!(
            observed.copies.len() == 3
                && observed.copies.iter().all(|copy| *copy == observed.copies[0])
        );
        let writes_per_document = WRITERS * WRITES_EACH / IDS.len();
        for document in &observed.copies[0] {
            assert_eq!(
                document.as_ref().unwrap().source.as_ref().unwrap(),
                &format!(r#"{{"n":{writes_per_document}}}"#)
            );
        }
    }
}

#[test]
fn the_same_seed_reorders_in_the_same_way() {
    assert_eq!(run(7), run(7));
    assert_ne!(run(7).versions, run(8).versions);
}
