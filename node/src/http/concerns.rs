//! Says why the cluster is not green.

use pawl_cluster::{Concern, CopyState, Status};
use pawl_proto::copy_fault::Kind as Fault;
use pawl_proto::{Index, NodeId};

/// A node that is down may have thousands of copies.
const SHOWN: usize = 20;

/// A sentence for each of the worst concerns.
pub(super) fn words(status: &Status, indices: &[&Index]) -> Vec<String> {
    let concerns = status.concerns(indices);
    let more = (concerns.len() > SHOWN).then(|| format!("and {} more", concerns.len() - SHOWN));
    concerns.into_iter().take(SHOWN).map(|concern| word(status, concern)).chain(more).collect()
}

fn word(status: &Status, concern: Concern<'_>) -> String {
    let members = &status.catalog.members;
    let name =
        |node: &NodeId| members.get(node).map_or(node.to_string(), |it| it.profile.name.clone());
    let down = |nodes: &mut dyn Iterator<Item = &NodeId>| {
        let mut names: Vec<String> =
            nodes.filter(|it| !status.running.contains(it)).map(name).collect();
        names.sort();
        if names.is_empty() { String::new() } else { format!("; down: {}", names.join(", ")) }
    };
    match concern {
        Concern::NoLeader => format!("Raft has no leader{}", down(&mut status.voters.iter())),
        Concern::Awaited(name) => format!("{name} of the initial cluster has not joined"),
        Concern::Restoring => "a restore has begun and not ended".into(),
        Concern::AwaitsVote(node) => format!("{} has joined, and has no vote yet", name(&node)),
        Concern::TooFewNodes(index, copies) => {
            format!("[{}] asks for {copies} copies, and there are fewer nodes", index.name)
        }
        Concern::NoPrimary(index, shard) => {
            let down = down(&mut index.shards[shard].in_sync.iter().map(|copy| &copy.node));
            format!("[{}][{shard}] has no primary that can commit{down}", index.name)
        }
        Concern::Copy(index, shard, node, state) => {
            let state =
                if state == CopyState::Down { "which is down" } else { "which is catching up" };
            format!("[{}][{shard}] has a copy on {}, {state}", index.name, name(&node))
        }
        Concern::DiskStalled(node) => format!("the disk of {} is slow or hung", name(&node)),
        Concern::Fault(index, shard, node, fault) => {
            format!("[{}][{shard}] has a copy on {} {}", index.name, name(&node), word_fault(fault))
        }
        Concern::Unassigned(index, shard) => {
            format!("[{}][{shard}] waits for another copy", index.name)
        }
    }
}

fn word_fault(fault: Fault) -> &'static str {
    match fault {
        Fault::DamagedRows => "with damaged documents, which are being repaired",
        Fault::LostRows => {
            "with documents that are damaged on every copy; the node's log names them"
        }
        Fault::Hole => "with a range of documents that cannot be read",
        Fault::Unverified => {
            "that has restarted, and waits to be compared with the other in-sync copies; \
             if their nodes are gone for good, remove them"
        }
        Fault::Incomplete => "that has lost acknowledged writes, and waits to be rebuilt",
        Fault::Conflicting => "with acknowledged writes that the primary lacks; see `pawl salvage`",
    }
}
