//! Java's regular expressions, with all work charged to the script's budget.
//!
//! Java's engine backtracks, so a short pattern can take exponential time. This module uses the
//! finite automata of `regex-automata` instead, and so does not support backreferences, lookaround
//! or possessive quantifiers. `java.rs` translates the syntax.
//!
//! A search has two stages:
//!
//! 1. A lazy DFA finds the bounds of the match. It never backtracks, and it reports how many bytes
//!    it has read and how much memory its states use, so the search can be charged for the actual
//!    work.
//! 2. If the script asks for capture groups, the slower Pike VM runs on just the matched range.
//!
//! A [`Pattern`] is immutable, and can be cached with its script. A [`Searcher`] adds the mutable
//! caches for one run.

mod java;

use std::ops::Range;
use std::sync::Arc;

use regex_automata::nfa::thompson::pikevm::{self, PikeVM};
use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_automata::{Anchored, Input, MatchKind, PatternID, hybrid};
use regex_syntax::ast::{self, Ast, ClassSetItem};
use regex_syntax::hir::{self, Hir, Look};

use crate::data::Budget;
use crate::error::{Fault, InterpResult, LIMIT_REACHED};
use crate::limits::MAX_PATTERN_BYTES;

/// The forward automaton contains the pattern twice: unchanged, and anchored to the end of the
/// text.
const ANYWHERE: PatternID = PatternID::ZERO;
const FULL_MATCH: PatternID = PatternID::new_unchecked(1);

// The cost of each kind of work, in steps.
const COMPILE_STEPS: usize = 1000;
const STEPS_PER_SOURCE_BYTE: usize = 16;
const STEPS_PER_UNICODE_CLASS: usize = 2000;
const FOLDED_CHARACTERS_PER_STEP: usize = 4;
const SEARCH_STEPS: usize = 4;
const SEARCHED_BYTES_PER_STEP: usize = 8;

/// A compiled pattern, which threads may share.
#[derive(Debug)]
pub struct Pattern {
    /// The source, including any inline flags. This identifies the pattern within a run.
    source: Box<str>,
    /// The source as the script wrote it, without the flags of a regex literal.
    display_text: Box<str>,
    dfa_regex: hybrid::regex::Regex,
    pike_vm: PikeVM,
    /// Whether the pattern has a `$`, which in Java also matches before a final line break.
    has_dollar: bool,
    /// Whether the pattern starts with a multi-line `^`, which in Java does not match at the end of
    /// the text.
    starts_line: bool,
    /// Whether the pattern has a multi-line `^` or `$`.
    has_line_anchor: bool,
}

impl Pattern {
    pub fn compile(source: &str, budget: &mut Budget) -> InterpResult<Pattern> {
        budget.charge_steps(COMPILE_STEPS + source.len() * STEPS_PER_SOURCE_BYTE)?;
        let java::Translated { source: translated, has_dollar } = java::translate(source)?;
        let hir = parse(&translated, budget)?;

        // The forward automaton finds the end of a match, and the backward one then finds its
        // start.
        let full_match = Hir::concat(vec![hir.clone(), Hir::look(Look::End)]);
        let config = thompson::Config::new().nfa_size_limit(Some(MAX_PATTERN_BYTES / 2));
        let forward = build_nfa(&[&hir, &full_match], config.clone(), budget)?;
        let backward =
            build_nfa(&[&hir], config.reverse(true).which_captures(WhichCaptures::None), budget)?;

        // Make a DFA fail when its cache is full. Clearing the cache and continuing would hide the
        // work from the budget, which is charged by the growth of the cache.
        let config = hybrid::dfa::Config::new().minimum_cache_clear_count(Some(0));
        let dfa = |config, nfa| {
            hybrid::dfa::Builder::new().configure(config).build_from_nfa(nfa).map_err(too_large)
        };
        let dfa_regex = hybrid::regex::Builder::new().build_from_dfas(
            dfa(config.clone().starts_for_each_pattern(true), forward.clone())?,
            dfa(config.match_kind(MatchKind::All), backward)?,
        );

        Ok(Pattern {
            source: source.into(),
            display_text: source.into(),
            has_dollar: has_dollar && hir.properties().look_set().contains(Look::End),
            starts_line: hir.properties().look_set_prefix().contains(Look::StartCRLF),
            has_line_anchor: hir.properties().look_set().contains_anchor_crlf(),
            dfa_regex,
            pike_vm: PikeVM::new_from_nfa(forward).map_err(too_large)?,
        })
    }

    pub fn with_display_text(self, text: &str) -> Pattern {
        Pattern { display_text: text.into(), ..self }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn display_text(&self) -> &str {
        &self.display_text
    }

    /// Fails if the pattern has line anchors, and `text` has a line terminator that Java recognises
    /// but the automata do not.
    pub fn check_line_ends(&self, text: &str, budget: &mut Budget) -> InterpResult<()> {
        if !self.has_line_anchor {
            return Ok(());
        }
        budget.charge_scan(text.len())?;
        match text.contains(java::UNICODE_LINE_ENDS) {
            true => Err(Fault::unsupported(
                "a multi-line [^] or [$] is not supported on a text with U+0085, U+2028 or U+2029",
            )),
            false => Ok(()),
        }
    }
}

/// A pattern, with the caches that its searches use during one run.
pub struct Searcher {
    pattern: Arc<Pattern>,
    dfa_cache: hybrid::regex::Cache,
    pike_vm_cache: Option<pikevm::Cache>,
    charged_memory_bytes: usize,
    charged_search_bytes: usize,
}

impl Searcher {
    pub fn new(pattern: Arc<Pattern>, budget: &mut Budget) -> InterpResult<Box<Self>> {
        let dfa_cache = pattern.dfa_regex.create_cache();
        let mut searcher = Self {
            pattern,
            dfa_cache,
            pike_vm_cache: None,
            charged_memory_bytes: 0,
            charged_search_bytes: 0,
        };
        budget.charge_memory(size_of::<Self>())?;
        searcher.charge(budget).map(|()| Box::new(searcher))
    }

    pub fn pattern(&self) -> &Arc<Pattern> {
        &self.pattern
    }

    /// Finds the first match at or after `from`. If `full_match` is set, the match must cover all
    /// the remaining text.
    pub fn find(
        &mut self,
        text: &str,
        from: usize,
        full_match: bool,
        budget: &mut Budget,
    ) -> InterpResult<Option<Range<usize>>> {
        let found = self.search(text, from, full_match, budget)?;
        let Some(line) = self.before_last_break(text).filter(|_| !full_match) else {
            return Ok(found);
        };

        // Java's `$` also matches before a final line break, so search again without that line
        // break, and take the earlier match.
        let both = found.into_iter().chain(self.search(line, from, false, budget)?);
        Ok(both.min_by_key(|found| found.start))
    }

    /// Returns `text` without its final line break, if it has one and the pattern has a `$`.
    fn before_last_break<'t>(&self, text: &'t str) -> Option<&'t str> {
        let line = text
            .strip_suffix("\r\n")
            .or_else(|| text.strip_suffix(['\n', '\r']))
            .or_else(|| text.strip_suffix(java::UNICODE_LINE_ENDS));
        line.filter(|_| self.pattern.has_dollar)
    }

    fn search(
        &mut self,
        text: &str,
        from: usize,
        full_match: bool,
        budget: &mut Budget,
    ) -> InterpResult<Option<Range<usize>>> {
        if from > text.len() {
            return Ok(None);
        }
        let anchored = if full_match { Anchored::Pattern(FULL_MATCH) } else { Anchored::No };
        let input = Input::new(text).range(from..).anchored(anchored);
        let found = self.pattern.dfa_regex.try_search(&mut self.dfa_cache, &input);
        self.charge(budget)?;
        let too_complex = |_| Fault::new(LIMIT_REACHED, "the regular expression is too complex");
        let found = found.map_err(too_complex)?.map(|found| found.range());
        Ok(found.filter(|found| !self.pattern.starts_line || found.start < text.len()))
    }

    /// Returns the byte range of each capture group in the match `found`. Group 0 is the match
    /// itself.
    pub fn groups(
        &mut self,
        text: &str,
        found: Range<usize>,
        full_match: bool,
        budget: &mut Budget,
    ) -> InterpResult<Vec<Option<Range<usize>>>> {
        let line = self.before_last_break(text).filter(|line| found.end <= line.len());
        let engine = &self.pattern.pike_vm;

        // The Pike VM does not report its work, so charge for the worst case in advance.
        let states = engine.get_nfa().states().len();
        let slots = engine.get_nfa().group_info().slot_len();
        let table_bytes = states * slots * size_of::<usize>();
        budget.charge_scan((found.len() + 1).saturating_mul(table_bytes.max(states * 32)))?;
        if self.pike_vm_cache.is_none() {
            budget.charge_memory(2 * table_bytes)?;
        }

        let cache = self.pike_vm_cache.get_or_insert_with(|| engine.create_cache());
        let anchored = Anchored::Pattern(if full_match { FULL_MATCH } else { ANYWHERE });
        let mut captures = engine.create_captures();
        // The match may have come from the text without its final line break. See `find`.
        for text in [text].into_iter().chain(line) {
            let input = Input::new(text).range(found.clone()).anchored(anchored);
            engine.search(cache, &input, &mut captures);
            if captures.get_match().is_some_and(|it| it.range() == found) {
                break;
            }
        }
        Ok(captures.iter().map(|span| span.map(|span| span.range())).collect())
    }

    /// Returns the number of capture groups, excluding group 0.
    pub fn group_count(&self) -> usize {
        self.pattern.pike_vm.get_nfa().group_info().group_len(ANYWHERE) - 1
    }

    pub fn group_named(&self, name: &str) -> Option<usize> {
        self.pattern.pike_vm.get_nfa().group_info().to_index(ANYWHERE, name)
    }

    /// Charges for the bytes that the DFAs have read and the states that they have built since the
    /// last charge.
    fn charge(&mut self, budget: &mut Budget) -> InterpResult<()> {
        let (forward, backward) = self.dfa_cache.as_parts();
        let searched = forward.search_total_len() + backward.search_total_len();
        let searched =
            searched.saturating_sub(std::mem::replace(&mut self.charged_search_bytes, searched));
        let built = self.dfa_cache.memory_usage();
        let built = built.saturating_sub(std::mem::replace(&mut self.charged_memory_bytes, built));
        budget.charge_memory(built)?;
        budget.charge_steps(SEARCH_STEPS + (searched + 2 * built) / SEARCHED_BYTES_PER_STEP)
    }
}

fn build_nfa(hirs: &[&Hir], config: thompson::Config, budget: &mut Budget) -> InterpResult<NFA> {
    let nfa = thompson::Compiler::new().configure(config).build_many_from_hir(hirs);
    // A failed build has done as much work as the size limit allows.
    let bytes = nfa.as_ref().map_or(MAX_PATTERN_BYTES / 2, NFA::memory_usage);
    budget.charge_steps(bytes / 4)?;
    let nfa = nfa.map_err(too_large)?;
    budget.charge_memory(bytes).map(|()| nfa)
}

fn too_large(_: impl std::error::Error) -> Fault {
    Fault::new(LIMIT_REACHED, "the regular expression is too large")
}

fn parse(source: &str, budget: &mut Budget) -> InterpResult<Hir> {
    let ast = java::parse(source)?;
    ast::visit(&ast, ClassCostVisitor { budget, folds_case: false })?;
    // In Java a carriage return ends a line too.
    let hir = hir::translate::TranslatorBuilder::new().crlf(true).build().translate(source, &ast);
    hir.map_err(|error| java::invalid(error.kind()))
}

/// Charges in advance for large character classes. Case-insensitive compilation visits every
/// character in a class.
struct ClassCostVisitor<'b> {
    budget: &'b mut Budget,
    folds_case: bool,
}

impl ClassCostVisitor<'_> {
    fn charge(&mut self, steps: usize, width: usize) -> InterpResult<()> {
        self.budget
            .charge_steps(steps + usize::from(self.folds_case) * width / FOLDED_CHARACTERS_PER_STEP)
    }
}

impl ast::Visitor for ClassCostVisitor<'_> {
    type Output = ();
    type Err = Fault;

    fn finish(self) -> InterpResult<()> {
        Ok(())
    }

    fn visit_pre(&mut self, ast: &Ast) -> InterpResult<()> {
        let flags = match ast {
            Ast::ClassUnicode(_) => {
                return self.charge(STEPS_PER_UNICODE_CLASS, char::MAX as usize);
            }
            Ast::Flags(set) => Some(&set.flags),
            Ast::Group(group) => group.flags(),
            _ => None,
        };
        self.folds_case |=
            flags.is_some_and(|it| it.flag_state(ast::Flag::CaseInsensitive) == Some(true));
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> InterpResult<()> {
        match item {
            ClassSetItem::Unicode(_) => self.charge(STEPS_PER_UNICODE_CLASS, char::MAX as usize),
            ClassSetItem::Range(range) => {
                self.charge(0, range.end.c as usize - range.start.c as usize)
            }
            // A negated class is large, and the enclosing class is case-folded again.
            ClassSetItem::Bracketed(class) if class.negated => self.charge(0, char::MAX as usize),
            ClassSetItem::Ascii(class) if class.negated => self.charge(0, char::MAX as usize),
            _ => Ok(()),
        }
    }
}
