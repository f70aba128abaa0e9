//! Finds the terms of a dictionary that are within a few edits of a given one.
//!
//! A Levenshtein automaton reads each term. Once it rejects a prefix, no term with that prefix can
//! match, so the cursor skips to the next prefix that the automaton would accept. Only a small part
//! of the dictionary is read.

use std::sync::OnceLock;

use levenshtein_automata::{DFA, Distance, LevenshteinAutomatonBuilder, SINK_STATE};

use crate::Result;
use crate::index::{InvertedIndex, encode_term};
use crate::query::FuzzyPlan;

pub(crate) struct FuzzyTerms {
    /// Reads what follows the unedited prefix.
    automaton: DFA,
    /// The start of every matching entry: the field's path and the unedited prefix.
    prefix: Vec<u8>,
    path_bytes: usize,
}

impl FuzzyTerms {
    pub fn new(plan: &FuzzyPlan) -> Self {
        // A builder takes milliseconds to make, and an automaton microseconds.
        static BUILDERS: [[OnceLock<LevenshteinAutomatonBuilder>; 2]; 3] =
            [const { [const { OnceLock::new() }; 2] }; 3];
        let builder = BUILDERS[usize::from(plan.edits)][usize::from(plan.transposes)]
            .get_or_init(|| LevenshteinAutomatonBuilder::new(plan.edits, plan.transposes));
        let (start, rest) = plan.term.split_at(plan.prefix_bytes);
        let prefix = encode_term(&plan.field.path, start.as_bytes());
        Self { automaton: builder.build_dfa(rest), path_bytes: prefix.len() - start.len(), prefix }
    }

    pub fn is_match(&self, term: &[u8]) -> bool {
        let rest = term.strip_prefix(&self.prefix[self.path_bytes..]);
        rest.is_some_and(|rest| matches!(self.automaton.eval(rest), Distance::Exact(_)))
    }

    /// Calls `visit` with each matching term, its number of edits and its document frequency.
    pub fn for_each(
        &self,
        inverted: &InvertedIndex,
        mut visit: impl FnMut(&[u8], u8, u32) -> Result<()>,
    ) -> Result<()> {
        let mut cursor = inverted.dictionary.seek(&self.prefix)?;
        let mut states = Vec::new();
        let mut target = self.prefix.clone();
        while let Some((entry, info)) = cursor.current()
            && let Some(rest) = entry.strip_prefix(&self.prefix[..])
        {
            // `states[n]` is the state after `n` bytes.
            let mut state = self.automaton.initial_state();
            states.clear();
            let is_viable = rest.iter().all(|byte| {
                states.push(state);
                state = self.automaton.transition(state, *byte);
                state != SINK_STATE
            });
            if is_viable {
                if let Distance::Exact(edits) = self.automaton.distance(state) {
                    visit(&entry[self.path_bytes..], edits, info.doc_freq)?;
                }
                cursor.advance()?;
                continue;
            }

            // Keep as much of the term as possible, and raise the next byte.
            let raise = |(at, state): (usize, &u32)| {
                Some((at, self.next_byte(*state, rest[at].checked_add(1)?)?))
            };
            let Some((at, byte)) = states.iter().enumerate().rev().find_map(raise) else { break };
            target.truncate(self.prefix.len());
            target.extend(rest[..at].iter().chain([&byte]));
            cursor.skip_to(&target)?;
        }
        Ok(())
    }

    /// The lowest byte from `first` on that the automaton does not reject in `state`.
    fn next_byte(&self, state: u32, first: u8) -> Option<u8> {
        (first..=u8::MAX).find(|byte| self.automaton.transition(state, *byte) != SINK_STATE)
    }
}
