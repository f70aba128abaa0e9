//! Decides which of a node's state machines is responsible for a partition or a message.
//!
//! The assignment is local to the node, and depends only on its number of machines. Nothing on disk
//! or on the wire refers to it, so a node can restart with another number.

use pawl_proto::PartitionId;
use pawl_proto::peer_message::Kind;

use crate::log::coordinator_of;
use crate::storage::MachineId;

#[derive(Clone, Copy, Debug)]
pub(crate) struct MachineLayout {
    data_machines: u32,
}

impl MachineLayout {
    pub fn new(data_machines: u32) -> Self {
        assert!(data_machines > 0, "a node has a data machine");
        Self { data_machines }
    }

    pub fn data_machine_count(self) -> usize {
        self.data_machines as usize
    }

    pub fn data_machines(self) -> impl Iterator<Item = MachineId> {
        (1..=self.data_machines).map(MachineId)
    }

    /// Returns the machine after `machine`. The control machine follows the last data machine.
    pub fn next(self, machine: MachineId) -> MachineId {
        MachineId((machine.0 + 1) % (self.data_machines + 1))
    }

    /// Returns the machine that hosts a partition, and coordinates the requests for it.
    pub fn owner(self, partition: PartitionId) -> MachineId {
        let Some(shard) = partition.shard.map(u64::from) else { return MachineId::CONTROL };

        // Consecutive shards go to different machines. Each round is shifted by one, because a
        // node's primaries are often every third shard, and could otherwise share one machine.
        let count = u64::from(self.data_machines);
        MachineId(1 + ((partition.index.0 % count + shard + shard / count) % count) as u32)
    }

    pub fn receiver(self, message: &Kind) -> MachineId {
        let partition = match message {
            Kind::ForwardRequest(request) => request.partition,
            Kind::Replicate(replicate) => replicate.session.partition,
            Kind::Ack(ack) => ack.session.partition,
            Kind::PullRows(pull) => pull.session.partition,
            Kind::RowChunk(chunk) => chunk.pull.session.partition,
            Kind::LogQuery(query) => query.partition,
            Kind::LogReport(report) => report.query.partition,
            Kind::RowRequest(request) => request.partition,
            Kind::RowReply(reply) => reply.request.partition,
            Kind::ParticipantRequest(request) => request.partition,
            Kind::ParticipantReply(reply) => reply.sequencer,
            Kind::DecisionQuery(query) => query.sequencer,
            Kind::Relay(relay) => {
                return relay
                    .message
                    .kind
                    .as_ref()
                    .map_or(MachineId::CONTROL, |it| self.receiver(it));
            }
            // A reply to an earlier incarnation may name a machine that this one does not have.
            // Any coordinator ignores it.
            Kind::ForwardReply(reply) => {
                return MachineId(coordinator_of(reply.number).min(self.data_machines));
            }
            Kind::Raft(_)
            | Kind::Heartbeat(_)
            | Kind::Announce(_)
            | Kind::JoinRejection(_)
            | Kind::StatsRequest(_)
            | Kind::Stats(_) => return MachineId::CONTROL,
        };
        self.owner(partition)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use pawl_proto::IndexId;

    use super::*;

    #[test]
    fn consecutive_shards_and_the_primaries_of_one_node_are_spread_over_the_machines() {
        let machines = |count, shards: &[u32]| {
            let partition = |shard: &u32| PartitionId::new(IndexId(u64::MAX - 7), 0, *shard);
            let owners = shards.iter().map(|it| MachineLayout::new(count).owner(partition(it)));
            owners.collect::<BTreeSet<_>>().len()
        };
        assert_eq!(machines(4, &[0, 1, 2, 3]), 4);
        assert_eq!(machines(3, &[0, 3, 6]), 3);
    }
}
