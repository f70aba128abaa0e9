//! Generates the Rust types of `schema/`, without needing `protoc`.

use std::error::Error;

const FILES: [&str; 14] = [
    "ids.proto",
    "account.proto",
    "backup.proto",
    "changes.proto",
    "hit.proto",
    "aggregation.proto",
    "search.proto",
    "document.proto",
    "lease.proto",
    "metadata.proto",
    "storage.proto",
    "table.proto",
    "sequencer.proto",
    "peer.proto",
];

/// The messages of `ids.proto` that `src/ids.rs` implements as tuple structs.
const IDS: [&str; 12] = [
    "Incarnation",
    "ClusterId",
    "ContextId",
    "CopyId",
    "IndexId",
    "NodeId",
    "QueuePosition",
    "SeqNo",
    "StoreId",
    "Term",
    "FencingToken",
    "Version",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=schema");
    let mut config = prost_build::Config::new();
    config.bytes(["."]).btree_map(["."]);

    for id in IDS {
        config.extern_path(format!(".pawl.{id}"), format!("crate::{id}"));
    }

    // Messages that are compared, or used as keys of ordered collections.
    for ordered in [
        ".pawl.Stamp",
        ".pawl.PartitionId",
        ".pawl.BatchId",
        ".pawl.TransactionProgress",
        ".pawl.LeaseSpec",
        ".pawl.LockSpec",
        ".pawl.RequestId",
        ".pawl.RaftPosition",
    ] {
        config.type_attribute(ordered, "#[derive(PartialOrd, Ord)]");
    }
    config.type_attribute(".pawl.LeaseSpec", "#[derive(Eq)]");

    // Box the variants that are large and rare, so that every `Operation`, `Outcome` and `Entry`
    // stays small.
    config.boxed(".pawl.Operation.action.search").boxed(".pawl.Outcome.kind.search_result");
    config.boxed(".pawl.Operation.action.restore").boxed(".pawl.Outcome.kind.page");
    config.boxed(".pawl.Operation.action.transaction").boxed(".pawl.Entry.transaction_info");
    config.boxed(".pawl.Outcome.kind.transaction_result").boxed(".pawl.Outcome.kind.item_rejected");
    config.boxed(".pawl.Operation.action.read_changes").boxed(".pawl.Outcome.kind.changes");
    config.boxed(".pawl.Entry.feed_start").boxed(".pawl.Replicate.start");
    config.boxed(".pawl.PeerMessage.kind.participant_request");
    config.boxed(".pawl.PeerMessage.kind.participant_reply");

    config.compile_fds(protox::compile(FILES, ["schema"])?)?;
    Ok(())
}
