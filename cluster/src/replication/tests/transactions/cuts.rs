//! How searches and backups get every batch whole.

use pawl_proto::search::Isolation;

use super::*;
use crate::env::SearchEvent;

fn search(isolation: Isolation) -> Operation {
    let search = Search { isolation: Some(isolation), ..Search::default() };
    Operation { action: Some(Action::Search(search.into())), ..Operation::default() }
}

/// Returns the batch that a shard reports instead of serving a search.
fn reported_batch(cluster: &TestCluster, request: &ForwardRequest) -> Option<BatchId> {
    match &cluster.outcomes(request)?[0].kind {
        Some(outcome::Kind::SearchResult(result)) => result.last_batch,
        other => panic!("{other:?}"),
    }
}

/// Returns the last batch that a node has sent to its table of a shard.
fn batch_in_table(cluster: &TestCluster, node: usize, shard: PartitionId) -> BatchId {
    let applying = cluster.nodes[node].search_events.iter().rev().find_map(|event| match event {
        SearchEvent::Applying { partition, transactions, .. } if *partition == shard => {
            Some(transactions)
        }
        _ => None,
    });
    applying.unwrap().last_batch
}

#[test]
fn a_search_gets_the_same_batch_on_every_shard_while_later_ones_commit() {
    let mut cluster = new_cluster();
    cluster.run(SEQUENCER, write_both());
    let pin_x = cluster.start(X, search(Isolation::Pin(7)));
    cluster.run(SEQUENCER, write_both());
    let pin_y = cluster.start(Y, search(Isolation::Pin(7)));
    assert_eq!(cluster.run(SEQUENCER, write_both()), "wrote 3 + wrote 3");
    cluster.run_ticks(5);

    let [first, batch] = [pin_x, pin_y].map(|it| reported_batch(&cluster, &it).unwrap());
    assert!(first < batch);
    let in_tables =
        |cluster: &TestCluster| [batch_in_table(cluster, A, X), batch_in_table(cluster, B, Y)];
    for shard in [X, Y] {
        cluster.start(shard, search(Isolation::Cut(Cut { batch, pin: Some(7) })));
    }
    cluster.run_ticks(5);
    assert_eq!(in_tables(&cluster), [batch; 2]);

    // The search service drops a search's handle once it has its snapshot.
    for node in &mut cluster.nodes {
        node.search_events.retain(|event| !matches!(event, SearchEvent::Search(_)));
    }
    cluster.run_ticks(1);
    assert!(in_tables(&cluster).iter().all(|it| *it > batch));
}

#[test]
fn a_shard_that_no_transaction_is_changing_serves_a_search_at_once() {
    let mut cluster = new_cluster();
    cluster.run(SEQUENCER, write_both());
    let unpinned = |batch| search(Isolation::Cut(Cut { batch, pin: None }));
    let outdated = cluster.start(X, unpinned(BatchId::default()));
    let batch = reported_batch(&cluster, &outdated).unwrap();

    let searches = |cluster: &TestCluster| {
        cluster.nodes[A]
            .search_events
            .iter()
            .filter(|it| matches!(it, SearchEvent::Search(_)))
            .count()
    };
    assert_eq!(searches(&cluster), 0);
    cluster.start(X, unpinned(batch));
    cluster.start(Z, unpinned(batch));
    assert_eq!(searches(&cluster), 2);
}

#[test]
fn a_search_waits_for_a_batch_that_another_shard_already_shows() {
    let mut cluster = new_cluster();
    cluster.delay(|_, message| is_decision_for(Y, message));
    cluster.start(SEQUENCER, write_both());
    let pins = [X, Y].map(|shard| cluster.start(shard, search(Isolation::Pin(7))));
    let batch = reported_batch(&cluster, &pins[0]).unwrap();
    cluster.start(Y, search(Isolation::Cut(Cut { batch, pin: Some(8) })));
    assert_eq!(reported_batch(&cluster, &pins[1]), None);
    assert!(!cluster.nodes[B].search_events.iter().any(|it| matches!(it, SearchEvent::Search(_))));
    cluster.deliver_all();
    assert_eq!(reported_batch(&cluster, &pins[1]), Some(batch));
}

fn dump(after: Option<BackupCursor>, cut: Option<BatchId>) -> Operation {
    Operation {
        action: Some(Action::Dump(Dump { after, bytes: 1000, cut })),
        ..Operation::default()
    }
}

/// Returns the version of the only document in a page, and the page's last cursor.
fn page(cluster: &TestCluster, request: &ForwardRequest) -> Option<(u64, BackupCursor)> {
    let Some(outcome::Kind::Page(page)) = &cluster.outcomes(request)?[0].kind else { panic!() };
    let document: Document = prost::Message::decode(page.rows[0].value()).unwrap();
    Some((document.version.0, page.end.clone().unwrap()))
}

#[test]
fn a_backup_brings_a_shard_up_to_the_cut_and_no_further() {
    let mut cluster = new_cluster();
    cluster.run(SEQUENCER, write_both());
    let first = cluster.start(Y, dump(None, None));
    let (_, y_end) = page(&cluster, &first).unwrap();

    cluster.delay(|_, message| is_decision_for(Y, message));
    cluster.start(SEQUENCER, write_both());
    let second = cluster.start(X, dump(None, None));
    let (x_version, x_end) = page(&cluster, &second).unwrap();
    let catch_up = cluster.start(Y, dump(Some(y_end), x_end.last_batch));
    assert_eq!(page(&cluster, &catch_up), None);

    cluster.deliver_all();
    assert_eq!((x_version, page(&cluster, &catch_up).unwrap().0), (2, 2));
    assert_eq!(cluster.run(SEQUENCER, write_both()), "wrote 3 + wrote 3");
    cluster.run_again(&catch_up);
    assert_eq!(page(&cluster, &catch_up).unwrap().0, 2);
}
