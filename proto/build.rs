//! Generates the Rust types of `schema/`, without needing `protoc`.

use std::error::Error;

const FILES: [&str; 5] =
    ["ids.proto", "document.proto", "metadata.proto", "storage.proto", "peer.proto"];

/// The messages of `ids.proto`, which `src/ids.rs` implements as tuple structs.
const IDS: [&str; 9] =
    ["Boot", "ClusterId", "CopyId", "IndexId", "NodeId", "SeqNo", "StoreId", "Term", "Version"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=schema");
    let mut config = prost_build::Config::new();
    config.bytes(["."]).btree_map(["."]);
    for id in IDS {
        config.extern_path(format!(".pawl.{id}"), format!("crate::{id}"));
    }
    for ordered in [".pawl.Stamp", ".pawl.Lane"] {
        config.type_attribute(ordered, "#[derive(PartialOrd, Ord)]");
    }
    config.compile_fds(protox::compile(FILES, ["schema"])?)?;
    Ok(())
}
