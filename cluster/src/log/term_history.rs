//! A term history lists the position at which each term began, and so determines which entries
//! belong to a log. It is the equivalent of Kafka's leader epoch cache.
//!
//! For example, in the history "term 1 from 0, term 3 from 5", positions 0 to 4 belong to term 1
//! and all later positions to term 3. A copy that holds an entry of term 1 or 2 at position 5 must
//! truncate it. A primary writes each position at most once in its term, so two entries with the
//! same position and term are identical.
//!
//! Each entry can be checked on its own, without its predecessor. That is what lets a replica
//! accept entries out of order, which Raft's check of the preceding entry does not allow.

use pawl_proto::{SeqNo, Stamp, Term, TermStart};

/// How far a salvage advances every counter. The lost nodes may have seen later terms, entries and
/// copy ids than the survivor, and clients may hold later stamps and fencing tokens. The jump makes
/// all of those outdated, and ensures that none is issued twice.
pub(crate) const SALVAGE_JUMP: u64 = 1 << 32;

/// Whether a salvage happened between two terms of a shard. Failovers alone never advance the term
/// anywhere near as far.
pub(crate) fn is_salvage_between(earlier: Term, later: Term) -> bool {
    later.0.saturating_sub(earlier.0) >= SALVAGE_JUMP / 2
}

/// Whether an entry belongs to the log: its term must be the history's term at its position.
pub(crate) fn contains(history: &[TermStart], stamp: Stamp) -> bool {
    term_below(history, SeqNo(stamp.seq_no.0.saturating_add(1))) == Some(stamp.term)
}

/// Returns the term of the last entry below `point`. Two logs that agree on this term agree on
/// every entry below `point`.
pub(crate) fn term_below(history: &[TermStart], point: SeqNo) -> Option<Term> {
    let started = history.partition_point(|term| term.start < point);
    history[..started].last().map(|term_start| term_start.term)
}

/// Returns the history of a new primary whose log has its first gap at `gap`.
///
/// Terms that began at or after the gap are dropped: the primary keeps none of their entries, and
/// is about to reuse their positions.
pub(crate) fn with_new_term(history: &[TermStart], term: Term, gap: SeqNo) -> Vec<TermStart> {
    let kept = history.iter().copied().filter(|earlier| earlier.start < gap);
    kept.chain([TermStart { term, start: gap }]).collect()
}

/// Returns the latest term whose start is reached by a log that ends at `end`.
///
/// Of two logs, the one with the later log term is more up to date, however long the other is,
/// because it has everything that was committed before that term.
pub(crate) fn log_term(history: &[TermStart], end: SeqNo) -> Term {
    term_below(history, end.next()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(starts: &[(u64, u64)]) -> Vec<TermStart> {
        let start = |&(term, start)| TermStart { term: Term(term), start: SeqNo(start) };
        starts.iter().map(start).collect()
    }

    #[test]
    fn each_position_belongs_to_one_term() {
        let history = history(&[(1, 0), (3, 5)]);
        let contains =
            |term, seq_no| contains(&history, Stamp { term: Term(term), seq_no: SeqNo(seq_no) });
        assert!(contains(1, 4) && contains(3, 5) && contains(3, 99));
        assert!(!contains(1, 5) && !contains(2, 5) && !contains(3, 4));
    }

    #[test]
    fn a_promotion_drops_terms_that_begin_at_or_after_the_gap() {
        let before = history(&[(1, 0), (2, 5), (3, 8)]);
        assert_eq!(with_new_term(&before, Term(4), SeqNo(5)), history(&[(1, 0), (4, 5)]));
        assert_eq!(with_new_term(&before, Term(4), SeqNo(6)), history(&[(1, 0), (2, 5), (4, 6)]));
    }
}
