//! Explains in words why the cluster's health is not green.

use pawl_cluster::{ClusterStatus, CopyState, HealthIssue};
use pawl_proto::copy_fault::Kind as Fault;
use pawl_proto::{Index, NodeId};

/// Limits the list, because one node that is down may affect thousands of copies.
const MAX_REASONS: usize = 20;

/// Returns one sentence for each of the most severe issues.
pub(super) fn describe_all(status: &ClusterStatus, indices: &[&Index]) -> Vec<String> {
    let issues = status.health_issues(indices);
    let more =
        (issues.len() > MAX_REASONS).then(|| format!("and {} more", issues.len() - MAX_REASONS));
    issues.into_iter().take(MAX_REASONS).map(|issue| describe(status, issue)).chain(more).collect()
}

fn describe(status: &ClusterStatus, issue: HealthIssue<'_>) -> String {
    let members = &status.catalog.members;
    let name =
        |node: &NodeId| members.get(node).map_or(node.to_string(), |it| it.info.name.clone());
    let down = |nodes: &mut dyn Iterator<Item = &NodeId>| {
        let mut names: Vec<String> =
            nodes.filter(|it| !status.running.contains(it)).map(name).collect();
        names.sort();
        if names.is_empty() { String::new() } else { format!("; down: {}", names.join(", ")) }
    };
    match issue {
        HealthIssue::NoLeader => format!("Raft has no leader{}", down(&mut status.voters.iter())),
        HealthIssue::MemberNotJoined(name) => {
            format!("{name} of the initial cluster has not joined")
        }
        HealthIssue::Restoring => "a restore has not finished".into(),
        HealthIssue::NotYetVoter(node) => {
            format!("{} has joined, and has no vote yet", name(&node))
        }
        HealthIssue::TooFewNodes(index, copies) => {
            format!("[{}] is configured for {copies} copies, but there are fewer nodes", index.name)
        }
        HealthIssue::NoPrimary(index, shard) => {
            let down = down(&mut index.shards[shard].in_sync.iter().map(|copy| &copy.node));
            format!("[{}][{shard}] has no primary that can commit{down}", index.name)
        }
        HealthIssue::CopyNotStarted(index, shard, node, state) => {
            let state =
                if state == CopyState::Down { "which is down" } else { "which is catching up" };
            format!("[{}][{shard}] has a copy on {}, {state}", index.name, name(&node))
        }
        HealthIssue::DiskStalled(node) => {
            format!("the disk or a data machine of {} is slow or hung", name(&node))
        }
        HealthIssue::Fault(index, shard, node, fault) => {
            format!(
                "[{}][{shard}] has a copy on {} {}",
                index.name,
                name(&node),
                describe_fault(fault)
            )
        }
        HealthIssue::Unassigned(index, shard) => {
            format!("[{}][{shard}] waits for another copy", index.name)
        }
    }
}

fn describe_fault(fault: Fault) -> &'static str {
    match fault {
        Fault::DamagedRows => "with damaged documents, which are being repaired",
        Fault::LostRows => {
            "with documents that are damaged on every copy; the node's log names them"
        }
        Fault::UnreadableRange => "with a range of documents that cannot be read",
        Fault::Unverified => {
            "that has restarted, and waits to be compared with the other in-sync copies; \
             if their nodes are gone for good, remove them"
        }
        Fault::Incomplete => "that has lost acknowledged writes, and waits to be rebuilt",
        Fault::Diverged => "with acknowledged writes that the primary lacks; see `pawl salvage`",
    }
}
