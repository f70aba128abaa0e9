//! Reads of rows that are only on the disk.

use pawl_proto::operation::Action;
use pawl_proto::{Operation, StoreId};
use rand::SeedableRng;
use rand::distr::{Alphanumeric, SampleString};
use rand::rngs::Xoshiro256PlusPlus;

use super::harness::*;
use super::partitions::*;
use crate::counters::Counter;
use crate::env::PendingRead;
use crate::limits::MAX_PREFETCH_BYTES;
use crate::storage::{RowReader, Store, key};
use crate::timing::IDLE_PREFETCH_TIMEOUT;

const DOCUMENT_BYTES: usize = 64 << 10;

/// A cluster whose primary of `X` has this many documents, none of them in memory.
fn with_documents_on_disk(count: usize) -> TestCluster {
    let mut cluster = new_cluster();
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    for id in 0..count {
        let source =
            format!(r#"{{"a":"{}"}}"#, Alphanumeric.sample_string(&mut rng, DOCUMENT_BYTES));
        cluster.run(
            X,
            Operation { action: Some(Action::Index(source.into())), ..put(&id.to_string()) },
        );
    }
    cluster.run_ticks(2);
    cluster.flush(A);
    cluster
}

#[test]
fn an_abandoned_read_delays_only_other_misses_and_only_briefly() {
    let mut cluster = with_documents_on_disk(2);
    cluster.run(X, put("recent"));
    let key = key::document("", "0");

    let env = &mut cluster.nodes[A].env;
    env.sizes.pinned_bytes = 1;
    let mut abandoned = PendingRead::default();
    let missed = Store::non_blocking(&env.table, StoreId(10)).get(&key);
    assert_eq!(abandoned.complete(missed, X, env).unwrap(), None);
    cluster.run_until_idle();

    let cold = cluster.start(X, get("1"));
    assert_eq!(cluster.run(X, get("recent")), "found 1");
    assert_eq!(cluster.reply_to(&cold), "waiting");
    cluster.run_ticks(IDLE_PREFETCH_TIMEOUT.0);
    assert_eq!(cluster.reply_to(&cold), "found 1");
    assert_eq!(cluster.nodes[A].env.table.pinned_bytes(), 0);
}

#[test]
fn each_prefetch_for_a_large_transaction_gets_past_the_previous_one() {
    const COUNT: usize = 3 * MAX_PREFETCH_BYTES / DOCUMENT_BYTES;
    let mut cluster = with_documents_on_disk(COUNT);
    let prefetches = |cluster: &TestCluster| cluster.nodes[A].env.counters.get(Counter::Prefetches);
    let before = prefetches(&cluster);
    let items = std::array::from_fn::<_, COUNT, _>(|id| (X, delete(&id.to_string())));
    assert!(cluster.run(X, transaction(items)).ends_with("wrote 2"));
    let count = prefetches(&cluster) - before;
    assert!((3..=5).contains(&count), "{count} prefetches");
}
