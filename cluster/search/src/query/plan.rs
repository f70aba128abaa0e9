//! The compiled form of a query, with its text analyzed and its values encoded as in the index.

use std::ops::{Bound, RangeInclusive};

use super::{FunctionScorePlan, NestedPlan, TermPattern};
use crate::geo::GeoArea;

/// Which documents match, and how they score. A leaf has the constant score 1 unless noted
/// otherwise.
#[derive(Clone, Debug)]
pub(crate) enum QueryPlan {
    MatchAll,
    MatchNone,
    /// Matches any of these terms. The term of a number is its encoded code.
    Terms {
        field: TermField,
        terms: Vec<Vec<u8>>,
    },
    /// Matches any term within the bounds that also matches `pattern`, if there is one.
    TermRange {
        field: TermField,
        lower: Bound<Vec<u8>>,
        upper: Bound<Vec<u8>>,
        pattern: Option<TermPattern>,
    },
    Ids(Vec<String>),
    /// Matches a numeric field that has a code in the range.
    NumericRange {
        path: String,
        codes: RangeInclusive<i64>,
    },
    /// Matches one value of a boolean field. It scores by its IDF, as a term of a text field does.
    BoolTerm {
        path: String,
        value: bool,
    },
    Exists {
        path: String,
    },
    /// Matches a `geo_point` field that has a point in the area.
    Geo {
        path: String,
        area: GeoArea,
    },
    /// Matches one of `max` disjoint shares of the documents, by the hash of their ids.
    Slice {
        id: u32,
        max: u32,
    },
    Term(TermPlan),
    Phrase(PhrasePlan),
    /// Rewritten to the nearest terms of the partition before it runs.
    Fuzzy(FuzzyPlan),
    /// One term in several fields, each with a boost. It is rewritten to a dis-max query in which
    /// the term is about equally frequent in all of them, so that a field does not win merely because
    /// the term is rare there.
    Blended {
        terms: Vec<(TermPlan, f32)>,
        tie_breaker: f32,
    },
    Nested(Box<NestedPlan>),
    FunctionScore(Box<FunctionScorePlan>),
    /// A query with a `_name`, which a hit lists if it matches.
    Named(String, Box<QueryPlan>),
    Bool(BoolPlan),
    /// Matches any of `plans`. The score is the best of theirs, plus `tie_breaker` times the
    /// others.
    DisMax {
        plans: Vec<QueryPlan>,
        tie_breaker: f32,
    },
    Boosted(Box<QueryPlan>, f32),
    /// Matches as the inner plan does, with the score 1.
    ConstantScore(Box<QueryPlan>),
}

/// The field whose terms a leaf searches.
#[derive(Clone, Debug)]
pub(crate) struct TermField {
    pub path: String,
    pub is_text: bool,
    /// Whether the length of the field affects scores.
    pub has_norms: bool,
}

/// Matches any of several terms, and scores by BM25 as if they were one.
#[derive(Clone, Debug)]
pub(crate) struct TermPlan {
    pub field: TermField,
    pub synonyms: Vec<String>,
    /// Overrides the number of documents that have the term.
    pub doc_freq: Option<u64>,
}

/// Matches a sequence of terms in a text field, and scores by BM25.
#[derive(Clone, Debug)]
pub(crate) struct PhrasePlan {
    pub field: TermField,
    pub slots: Vec<PhraseSlot>,
    pub slop: u32,
    /// If set, the terms of the last slot are prefixes. They are rewritten to at most this many
    /// terms before the plan runs.
    pub max_expansions: Option<usize>,
}

/// One position of a phrase, and the terms that may occur there.
#[derive(Clone, Debug)]
pub(crate) struct PhraseSlot {
    pub offset: u32,
    pub terms: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct FuzzyPlan {
    pub field: TermField,
    pub term: String,
    pub edits: u8,
    /// The length of the start of `term` that must not be edited.
    pub prefix_bytes: usize,
    /// Whether swapping two adjacent characters is one edit, rather than two.
    pub transposes: bool,
    pub max_expansions: usize,
    /// The query for the most similar terms of a partition, once the plan has been rewritten.
    pub expansion: Option<Box<QueryPlan>>,
}

/// The role of a clause in a `bool` query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occur {
    Must,
    Filter,
    Should,
    MustNot,
}

/// A `bool` query. If it has only `MustNot` clauses, every other document matches with the score 0.
#[derive(Clone, Debug, Default)]
pub(crate) struct BoolPlan {
    pub clauses: Vec<(Occur, QueryPlan)>,
    /// How many `Should` clauses must match. At least one must if there is no `Must` or `Filter`.
    pub minimum_should_match: usize,
}

impl BoolPlan {
    pub fn count(&self, occur: Occur) -> usize {
        self.clauses.iter().filter(|(it, _)| *it == occur).count()
    }
}

impl QueryPlan {
    /// Combines plans as clauses with the same role. An empty list matches nothing.
    pub fn join(occur: Occur, plans: impl IntoIterator<Item = Self>) -> Self {
        let mut clauses: Vec<_> = plans.into_iter().map(|plan| (occur, plan)).collect();
        match (clauses.len(), occur) {
            (0, _) => Self::MatchNone,
            (1, Occur::Must | Occur::Should) => clauses.remove(0).1,
            _ => Self::Bool(BoolPlan { clauses, minimum_should_match: 0 }),
        }
    }

    pub fn dis_max(mut plans: Vec<Self>, tie_breaker: f32) -> Self {
        if plans.len() == 1 { plans.remove(0) } else { Self::DisMax { plans, tie_breaker } }
    }

    pub fn boosted(self, boost: f32) -> Self {
        if boost == 1.0 { self } else { Self::Boosted(self.into(), boost) }
    }

    pub fn constant_score(self) -> Self {
        Self::ConstantScore(self.into())
    }

    /// The plans directly inside this one, each with the role that it has here.
    pub fn children(&self) -> Vec<(Occur, &Self)> {
        match self {
            Self::Bool(plan) => plan.clauses.iter().map(|(occur, it)| (*occur, it)).collect(),
            Self::DisMax { plans, .. } => plans.iter().map(|it| (Occur::Should, it)).collect(),
            Self::Boosted(inner, _) | Self::Named(_, inner) => vec![(Occur::Must, inner)],
            Self::ConstantScore(inner) => vec![(Occur::Filter, inner)],
            Self::Nested(plan) => vec![(Occur::Must, &plan.query)],
            Self::FunctionScore(plan) => {
                let filters = plan
                    .functions
                    .iter()
                    .filter_map(|it| Some((Occur::Filter, it.filter.as_ref()?)));
                [(Occur::Must, &plan.query)].into_iter().chain(filters).collect()
            }
            _ => Vec::new(),
        }
    }

    pub fn children_mut(&mut self) -> Vec<&mut Self> {
        match self {
            Self::Bool(plan) => plan.clauses.iter_mut().map(|(_, it)| it).collect(),
            Self::DisMax { plans, .. } => plans.iter_mut().collect(),
            Self::Boosted(inner, _) | Self::Named(_, inner) | Self::ConstantScore(inner) => {
                vec![inner]
            }
            Self::Nested(plan) => vec![&mut plan.query],
            Self::FunctionScore(plan) => {
                let filters = plan.functions.iter_mut().filter_map(|it| it.filter.as_mut());
                filters.chain([&mut plan.query]).collect()
            }
            _ => Vec::new(),
        }
    }

    pub fn match_all_if(condition: bool) -> Self {
        if condition { Self::MatchAll } else { Self::MatchNone }
    }
}
