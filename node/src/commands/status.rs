//! `pawl status`: prints one node's `/_overview` as tables, and exits with a status that reflects
//! the cluster's health.

use std::fmt::Write as _;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::cli::StatusArgs;
use crate::columns::align;
use crate::remote::{RemoteCluster, printable};

pub fn run(args: &StatusArgs) -> Result<ExitCode> {
    let cluster = RemoteCluster::new(args.cluster.endpoints()?)?;
    cluster.fetch_info().context("Pawl is unreachable or not ready")?;
    let overview = cluster.request_once("GET", "/_overview", "")?.json()?;
    let text = if args.json { format!("{overview:#}\n") } else { render_report(&overview)? };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::from(match overview["status"].as_str() {
        Some("green") => 0,
        Some("yellow") => 3,
        _ => 4,
    }))
}

fn render_report(overview: &Value) -> Result<String> {
    let [status, seen_from, version, leases, waiters] =
        ["status", "seen_from", "version", "leases", "waiters"].map(|it| cell(&overview[it]));
    let mut out = format!("{status}, as {seen_from} (Pawl {version}) sees it\n");
    items(&overview["reasons"]).try_for_each(|reason| writeln!(out, "  {}", cell(reason)))?;

    let shards = || items(&overview["indices"]).flat_map(|index| items(&index["shards"]));
    out += &table(
        ["node", "state", "raft", "primaries", "copies", "address"],
        &overview["nodes"],
        |node| {
            let copies = shards()
                .flat_map(|it| items(&it["copies"]))
                .filter(|it| it["node"] == node["name"]);
            let primaries = copies.clone().filter(|copy| copy["state"] == "primary").count();
            let state =
                if node["disk_full"] == true { "disk full".into() } else { cell(&node["state"]) };
            let role = match (node["leads"] == true, node["votes"] == true) {
                (true, _) => "leader",
                (_, true) => "voter",
                _ => "learner",
            };
            [
                cell(&node["name"]),
                state,
                role.into(),
                primaries.to_string(),
                copies.count().to_string(),
                cell(&node["http"]),
            ]
        },
    );

    out += &table(
        ["index", "health", "documents", "shards", "lag in writes"],
        &overview["indices"],
        |index| {
            let copies = items(&index["shards"]).flat_map(|shard| items(&shard["copies"]));
            let lag = copies.filter_map(|copy| copy["lag"].as_u64()).max();
            let shards = items(&index["shards"]).count();
            [&index["name"], &index["status"], &index["documents"], &shards.into(), &lag.into()]
                .map(cell)
        },
    );

    out += &table(["version conflicts", "index", "id"], &overview["conflicts"], |it| {
        ["count", "index", "id"].map(|name| cell(&it[name]))
    });
    writeln!(out, "\nleases: {leases}, waiters: {waiters}")?;
    Ok(out)
}

/// Renders one row for each item of `array`. Returns an empty string if there are no items.
fn table<const N: usize>(
    headers: [&str; N],
    array: &Value,
    row: impl Fn(&Value) -> [String; N],
) -> String {
    let rows: Vec<[String; N]> = items(array).map(row).collect();
    let lines = rows.iter().map(|row| row.iter().map(String::as_str).collect());
    let lines: Vec<Vec<&str>> = [headers.to_vec()].into_iter().chain(lines).collect();
    if rows.is_empty() { String::new() } else { format!("\n{}", align(&lines, "  ")) }
}

fn items(array: &Value) -> impl Iterator<Item = &Value> + Clone {
    array.as_array().into_iter().flatten()
}

fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => printable(text),
        Value::Null => "-".into(),
        other => other.to_string(),
    }
}
