//! Fuzzy terms, against the edit distance of every term.

use std::collections::BTreeSet;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{TestPartition, config};

/// The fewest insertions, deletions and substitutions that turn one word into another.
fn distance(one: &[char], other: &[char]) -> usize {
    match (one.split_first(), other.split_first()) {
        (Some((first, one)), Some((second, other))) if first == second => distance(one, other),
        (Some((_, rest)), Some((_, other_rest))) => {
            1 + distance(rest, other).min(distance(one, other_rest)).min(distance(rest, other_rest))
        }
        _ => one.len() + other.len(),
    }
}

proptest! {
    #![proptest_config(config(10))]

    #[test]
    fn skipping_through_the_dictionary_misses_no_term(
        words in prop::collection::vec("[abzé灯]{1,6}", 600),
        queries in prop::collection::vec(("[abzé灯]{1,5}", 0..3_usize, 0..2_usize), 8),
    ) {
        let words = BTreeSet::from_iter(words);
        let declared = json!({ "properties": { "k": { "type": "keyword" }, "l": { "type": "keyword" } } });
        let mut partition = TestPartition { declared, ..TestPartition::default() };
        partition.write(words.iter().map(|word| json!({ "k": word, "l": "a" })).enumerate());
        for (term, edits, prefix_length) in queries {
            let fuzzy = json!({ "value": term, "fuzziness": edits, "prefix_length": prefix_length, "transpositions": false, "max_expansions": 1000 });
            let body: Value = json!({ "query": { "fuzzy": { "k": fuzzy } } });
            let term: Vec<char> = term.chars().collect();
            let is_near = |word: &&String| {
                let word: Vec<char> = word.chars().collect();
                word.starts_with(&term[..prefix_length]) && distance(&word, &term) <= edits
            };
            prop_assert_eq!(partition.page(&body, 1, u64::MAX, None).1, words.iter().filter(is_near).count() as u64);
        }
    }
}
