//! A query as it is run: in terms of the index, with its text analyzed and its values encoded.

use std::ops::{Bound, RangeInclusive};

use regex::bytes::Regex;

/// Which documents match, and how each scores. A leaf scores 1 unless it says otherwise.
#[derive(Clone, Debug)]
pub(crate) enum QueryPlan {
    MatchAll,
    MatchNone,
    /// Any of these terms. For a number, a term is its code.
    Terms {
        field: TermField,
        terms: Vec<Vec<u8>>,
    },
    /// Any term between the bounds, that matches the pattern if there is one.
    TermRange {
        field: TermField,
        lower: Bound<Vec<u8>>,
        upper: Bound<Vec<u8>>,
        pattern: Option<Regex>,
    },
    Ids(Vec<String>),
    /// Any code of a numeric field in a range.
    NumericRange {
        path: String,
        codes: RangeInclusive<i64>,
    },
    /// One value of a boolean field, which scores by its rarity as a word does.
    BoolTerm {
        path: String,
        value: bool,
    },
    Exists {
        path: String,
    },
    /// One word of a text field, or several in a row, scored by BM25.
    Phrase {
        path: String,
        terms: Vec<String>,
        slop: u32,
        has_norms: bool,
    },
    Bool(BoolPlan),
    /// The best score of those that match, and `tie_breaker` times the others.
    DisMax {
        plans: Vec<QueryPlan>,
        tie_breaker: f32,
    },
    Boosted(Box<QueryPlan>, f32),
    /// Scores 1.
    ConstantScore(Box<QueryPlan>),
}

/// Whose terms a leaf looks at.
#[derive(Clone, Debug)]
pub(crate) struct TermField {
    pub path: String,
    pub is_text: bool,
}

/// How a clause counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occur {
    Must,
    Filter,
    Should,
    MustNot,
}

/// With no clause that must match, every document that is not excluded does, at a score of 0.
#[derive(Clone, Debug, Default)]
pub(crate) struct BoolPlan {
    pub clauses: Vec<(Occur, QueryPlan)>,
    /// How many of the optional clauses must match. One must in any case, if they are all there is.
    pub minimum_should_match: usize,
}

impl BoolPlan {
    pub fn count(&self, occur: Occur) -> usize {
        self.clauses.iter().filter(|(it, _)| *it == occur).count()
    }
}

impl QueryPlan {
    /// Clauses that all count alike. No clause matches nothing.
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

    pub fn match_all_if(condition: bool) -> Self {
        if condition { Self::MatchAll } else { Self::MatchNone }
    }
}
