//! The sections about a node's process and machine.

use pawl_proto::{DiskUsage, ProcessUsage};
use serde_json::{Value, json};

/// Returns the sections of `_nodes`. Nothing is cached, so every refresh interval is zero.
pub(in crate::http::api::cluster) fn info_sections(
    process: &ProcessUsage,
) -> [(&'static str, Value); 2] {
    let os = json!({
        "refresh_interval_in_millis": 0,
        "name": process.os_name,
        "pretty_name": process.os_name,
        "arch": process.architecture,
        "version": process.os_version,
        "available_processors": process.processors,
        "allocated_processors": process.processors,
    });
    let process = json!({ "refresh_interval_in_millis": 0, "id": process.pid, "mlockall": false });
    [("os", os), ("process", process)]
}

/// Returns the sections of `_nodes/stats`.
pub(super) fn stats_sections(process: &ProcessUsage, now_ms: u64) -> Vec<(&'static str, Value)> {
    // Benchmarks and dashboards fail without this section. Pawl has no Java heap, and never
    // collects garbage.
    let no_collections = json!({ "collection_count": 0, "collection_time_in_millis": 0 });
    let mut jvm = json!({
        "timestamp": now_ms,
        "uptime_in_millis": process.uptime_ms,
        "mem": { "pools": {} },
        "gc": { "collectors": { "young": no_collections, "old": no_collections } },
    });

    let mut sections = Vec::new();
    if let Some(resources) = &process.resources {
        jvm["threads"] = json!({ "count": resources.threads });
        let memory = memory(resources.total_memory_bytes, resources.free_memory_bytes);
        sections.push(("os", json!({ "timestamp": now_ms, "mem": memory })));
        let mut section = json!({
            "timestamp": now_ms,
            "open_file_descriptors": resources.open_files,
            "cpu": { "percent": resources.cpu_percent, "total_in_millis": resources.cpu_ms },
            "mem": {
                "resident_in_bytes": resources.resident_bytes,
                "total_virtual_in_bytes": resources.virtual_bytes,
            },
        });
        if let Some(limit) = process.max_open_files {
            section["max_file_descriptors"] = limit.into();
        }
        sections.push(("process", section));
    }
    sections.push(("jvm", jvm));
    if let Some(disk) = &process.disk {
        let mut data = space([disk].into_iter());
        data["path"] = disk.path.as_str().into();
        let total = space([disk].into_iter());
        sections.push(("fs", json!({ "timestamp": now_ms, "total": total, "data": [data] })));
    }
    sections
}

pub(super) fn memory(total_bytes: u64, free_bytes: u64) -> Value {
    let free_percent = free_bytes.saturating_mul(100).checked_div(total_bytes);
    json!({
        "total_in_bytes": total_bytes,
        "free_in_bytes": free_bytes,
        "used_in_bytes": total_bytes.saturating_sub(free_bytes),
        "free_percent": free_percent.unwrap_or(0),
        "used_percent": free_percent.map_or(0, |free| 100u64.saturating_sub(free)),
    })
}

/// Sums the space of some file systems.
pub(super) fn space<'a>(disks: impl Iterator<Item = &'a DiskUsage> + Clone) -> Value {
    let sum = |bytes: fn(&DiskUsage) -> u64| disks.clone().map(bytes).fold(0, u64::saturating_add);
    json!({
        "total_in_bytes": sum(|disk| disk.total_bytes),
        "free_in_bytes": sum(|disk| disk.free_bytes),
        "available_in_bytes": sum(|disk| disk.available_bytes),
    })
}
