//! `flatten_graph`, which lays the paths of a graph over each other, so that it can be indexed.
//!
//! The positions of the input are the nodes of the graph. Each node moves to the length of the
//! longest path that leads to it.

use std::collections::BTreeMap;

use super::StreamFilter;
use crate::error::Result;
use crate::stream::{Run, Size, Stream};

pub(super) struct Flatten;

impl StreamFilter for Flatten {
    fn apply(&self, input: Stream, _: &mut Run) -> Result<Stream> {
        let mut output = Stream::after(&input);
        // Nodes are counted from 1 here, so that the first increment leads to the first node.
        let mut depths = BTreeMap::from([(1, 1)]);
        let mut deepest = 1;
        let mut edges = Vec::new();
        let mut from = 0;
        let mut nearest_target = None;
        for term in input.terms {
            from += term.increment;
            // No path leads to a node after a hole. It stays one position apart.
            let before_hole = nearest_target.filter(|it| *it < from).map(|it| depths[&it]);
            let depth = *depths.entry(from).or_insert(before_hole.unwrap_or(deepest) + 1);
            let to = from + term.position_length;
            let target = depths.entry(to).or_default();
            *target = (depth + 1).max(*target);
            deepest = deepest.max(*target);
            nearest_target =
                nearest_target.filter(|it| term.increment == 0 && *it < to).or(Some(to));
            edges.push((depth, to, term));
        }
        edges.sort_by_key(|(depth, ..)| *depth);

        // Tokens that now share a node must agree on its offsets.
        let mut starts = BTreeMap::new();
        let mut ends = BTreeMap::new();
        for (depth, to, term) in &edges {
            let start = starts.entry(*depth).or_insert(0);
            *start = term.offsets.start.max(*start);
            let end = ends.entry(depths[to]).or_insert(usize::MAX);
            *end = term.offsets.end.min(*end);
        }
        let mut position = 0;
        let mut start = 0;
        for (depth, to, mut term) in edges {
            start = starts[&depth].max(start);
            term.offsets = start..ends[&depths[&to]].max(start);
            output.push(term.placed(depth - position, depths[&to] - depth))?;
            position = depth;
        }
        Ok(output)
    }

    fn bound(&self, input: Size) -> Size {
        input
    }
}
