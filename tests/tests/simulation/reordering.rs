//! Batches overtake each other on their way to the replicas, and nothing else goes wrong.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use pawl_cluster::{ActiveCopies, Client, Meant, Options, Request, Source};
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::{Document, Get, Operation};
use pawl_tests::sim::{Cluster, Plan, Workload};
use tokio::time::sleep;

const IDS: [&str; 2] = ["a", "b"];
const WRITERS: usize = 12;
const WRITES_EACH: usize = 30;
const LIMIT: Duration = Duration::from_secs(120);

#[derive(Debug, Default, PartialEq)]
struct Run {
    /// For each node and document, every version that its newest state was seen to take.
    versions: BTreeMap<(usize, &'static str), Vec<u64>>,
    /// For each node, the documents at the end.
    copies: Vec<Vec<Option<Document>>>,
    stale_writes_dropped: u64,
}

/// A node's own newest state of a document.
async fn newest(node: &Client, id: &str) -> Option<Document> {
    let action = Some(Action::Get(Get::default()));
    let operation =
        Operation { doc_type: "_doc".into(), id: id.into(), action, ..Operation::default() };
    let options =
        Options { timeout: LIMIT, source: Source::Local, active_copies: ActiveCopies::Count(1) };
    let response = node
        .run(
            vec![Request { index: "hot".into(), meant: Meant::Any, operation }],
            options,
            &node.claim(),
        )
        .await
        .remove(0);
    match response.result.unwrap().0.kind {
        Some(Kind::Found(found)) => Some(found.document),
        _ => None,
    }
}

fn run(seed: u64) -> Run {
    let mut plan = Plan::new(Workload::Documents, seed);
    (plan.nodes, plan.spares, plan.drift, plan.sizes) = (3, 0, 0.0, Default::default());
    (plan.step_ms, plan.network_latency_ms, plan.disk_latency_ms) = (1, 80, 2);
    let mut cluster = Cluster::new(&plan);
    let connect = cluster.connector(LIMIT);
    let mut nodes = connect();
    let prepare =
        async move { drop(nodes.insist("PUT /hot", |it| it.json["acknowledged"] == true).await) };
    cluster.drive("operator", LIMIT, prepare).unwrap();

    let (run, handles) = (Rc::new(RefCell::new(Run::default())), cluster.clients());
    let record = run.clone();
    let work = async move {
        let is_writing = &Cell::new(true);
        let writers = (0..WRITERS).map(|writer| {
            let mut http = connect().0.remove(writer % 3);
            async move {
                for write in 0..WRITES_EACH {
                    let id = IDS[(writer + write) % IDS.len()];
                    let update = format!(r#"POST /hot/_update/{id} {{"script":"ctx._source.n++","upsert":{{"n":1}}}}"#);
                    assert!(http.ask(&update).await.status < 300);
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
                    let version = newest(node, id).await.map_or(0, |document| document.version.0);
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
            let copy = futures::future::join_all(IDS.map(|id| newest(node, id))).await;
            record.borrow_mut().copies.push(copy);
        }
    };
    cluster.drive("clients", LIMIT, work).unwrap();
    Run {
        stale_writes_dropped: cluster.reached()["replication.stale_writes_dropped"],
        ..run.take()
    }
}

#[test]
fn no_replica_steps_back_when_batches_overtake_each_other() {
    for seed in 0..3 {
        let run = run(seed);
        for ((node, id), versions) in &run.versions {
            let step_back = versions.windows(2).find(|pair| pair[0] > pair[1]);
            assert_eq!(step_back, None, "document {id} stepped back on node {node}");
            assert!(versions.len() > 20, "the watcher saw little: {versions:?}");
        }
        assert!(run.stale_writes_dropped > 0, "no batch overtook another");
        assert!(run.copies.len() == 3 && run.copies.iter().all(|copy| *copy == run.copies[0]));
        let each = WRITERS * WRITES_EACH / IDS.len();
        for document in &run.copies[0] {
            assert_eq!(
                document.as_ref().unwrap().source.as_ref().unwrap(),
                &format!(r#"{{"n":{each}}}"#)
            );
        }
    }
}

#[test]
fn the_same_seed_reorders_in_the_same_way() {
    assert_eq!(run(7), run(7));
    assert_ne!(run(7).versions, run(8).versions);
}
