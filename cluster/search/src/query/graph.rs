//! The tokens of a query's text, as a graph.
//!
//! Each token is an edge from its position to a later one. Plain text gives a chain. A synonym of
//! one word is a parallel edge, and a synonym of several words is a *side path* with positions of
//! its own. A removed stop word leaves a hole.

use super::plan::PhraseSlot;

#[derive(Clone, Debug)]
pub(super) struct Edge {
    pub term: String,
    pub start: u32,
    pub end: u32,
    /// Whether the token ends where the text does.
    pub ends_text: bool,
}

/// Whether any token spans several positions.
pub(super) fn has_side_paths(edges: &[Edge]) -> bool {
    edges.iter().any(|edge| edge.end - edge.start > 1)
}

/// Groups the tokens of a graph without side paths by position.
pub(super) fn slots(edges: &[Edge]) -> Vec<PhraseSlot> {
    let slot = |same: &[Edge]| PhraseSlot {
        offset: same[0].start - edges[0].start,
        terms: same.iter().map(|edge| edge.term.clone()).collect(),
    };
    edges.chunk_by(|one, other| one.start == other.start).map(slot).collect()
}

/// Splits the graph at the positions that every path passes through.
pub(super) fn sections(edges: &[Edge]) -> impl Iterator<Item = &[Edge]> {
    let mut reach = 0;
    edges.chunk_by(move |last, next| {
        reach = last.end.max(reach);
        next.start < reach
    })
}

/// Calls `visit` with each path through the graph, until it fails. The tokens of a path are
/// consecutive, except where the text has a hole.
pub(super) fn for_each_path<E>(
    edges: &[Edge],
    mut visit: impl FnMut(Vec<PhraseSlot>) -> Result<(), E>,
) -> Result<(), E> {
    // The first edge at or after a position.
    let first_from = |position| {
        Some(edges.partition_point(|it| it.start < position)).filter(|at| *at < edges.len())
    };
    let mut path: Vec<usize> = first_from(0).into_iter().collect();
    while let Some(&last) = path.last() {
        if let Some(next) = first_from(edges[last].end) {
            path.push(next);
            continue;
        }

        let mut previous: Option<(u32, u32)> = None;
        let slot = |at: &usize| {
            let Edge { term, start, end, .. } = &edges[*at];
            let offset = previous.map_or(0, |(offset, end)| offset + 1 + start - end);
            previous = Some((offset, *end));
            PhraseSlot { offset, terms: vec![term.clone()] }
        };
        visit(path.iter().map(slot).collect())?;

        // Go back to the last position that has another edge.
        while let Some(at) = path.pop() {
            if edges.get(at + 1).is_some_and(|next| next.start == edges[at].start) {
                path.push(at + 1);
                break;
            }
        }
    }
    Ok(())
}
