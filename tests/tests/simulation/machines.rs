//! Directed tests of state machines that are stuck, or whose reads of the disk are slow.

use std::time::Duration;

use pawl_cluster::counters::Counter;
use pawl_cluster::limits::Sizes;
use pawl_tests::sim::disk::DiskSpeed;
use tokio::time::Instant;

use crate::scenario::Scenario;

/// Returns a cluster with 100 documents, none of which is in memory, and the node of their primary.
fn with_documents_on_disk() -> (Scenario, usize) {
    let mut scenario = Scenario::new(3, Sizes { table_cache_bytes: 0, ..Sizes::default() });
    scenario.write(0..100);
    scenario.retry_until_ok("POST /docs/_refresh".into());
    scenario.retry_until_ok("POST /docs/_flush".into());
    let primary = scenario.primary();
    (scenario, primary)
}

#[test]
fn slow_reads_delay_only_their_own_requests_and_cause_no_failover() {
    let (mut scenario, primary) = with_documents_on_disk();
    scenario.bulk("{\"index\":{\"_id\":\"recent\"}}\n{}\n".into());
    let promotions = scenario.counter(Counter::Promotions);
    scenario.cluster.disk(primary).set_read_speed(DiskSpeed::Slow(Duration::from_secs(2)));
    let (on_disk, in_memory) = scenario.run(async |mut nodes| {
        let [one, other, _] = &mut nodes.0[..] else { panic!("there are three nodes") };
        let start = Instant::now();
        let on_disk = async { (one.request("GET /docs/_doc/7").await.status, start.elapsed()) };
        let in_memory = async {
            tokio::time::sleep(Duration::from_millis(100)).await;
            (other.request("GET /docs/_doc/recent").await.status, start.elapsed())
        };
        tokio::join!(on_disk, in_memory)
    });
    assert!(on_disk.0 == 200 && on_disk.1 >= Duration::from_secs(2), "{on_disk:?}");
    assert!(in_memory.0 == 200 && in_memory.1 < Duration::from_secs(1), "{in_memory:?}");
    scenario.write(0..100);
    assert_eq!(scenario.counter(Counter::Promotions), promotions);
}

#[test]
fn hung_reads_move_the_primary() {
    let (mut scenario, primary) = with_documents_on_disk();
    scenario.cluster.disk(primary).set_read_speed(DiskSpeed::Hung);
    assert_eq!(scenario.request("GET /docs/_doc/7").status, 200);
    assert_ne!(scenario.primary(), primary);
}

#[test]
fn a_stuck_data_machine_moves_the_primary_and_turns_the_health_yellow() {
    let (mut scenario, primary) = with_documents_on_disk();
    scenario.cluster.stall_data_machine(primary, 1, Duration::from_secs(30));
    let (write, health) = scenario.run(async move |mut nodes| {
        let other = &mut nodes.0[(primary + 1) % 3];
        (
            other.request("PUT /docs/_doc/7?timeout=10s {}").await,
            other.request("GET /_cluster/health").await,
        )
    });
    assert_eq!(write.status, 200, "{}", write.text);
    assert!(health.text.contains(&format!("n{primary} is slow or hung")), "{}", health.text);
    assert_eq!(scenario.counter(Counter::MachineStalls), 1);

    scenario.retry_until_ok("GET /_cluster/health?wait_for_status=green".into());
    scenario.assert_finds(100);
}
