//! The compiled form of a query, with its text analyzed and its values encoded as in the index.

use std::ops::{Bound, RangeInclusive};

use regex::bytes::Regex;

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
        pattern: Option<Regex>,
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
    /// Matches one term of a text field, or a sequence of terms, and scores by BM25.
    Phrase {
        path: String,
        terms: Vec<String>,
        slop: u32,
        has_norms: bool,
    },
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

    pub fn match_all_if(condition: bool) -> Self {
        if condition { Self::MatchAll } else { Self::MatchNone }
    }
}
