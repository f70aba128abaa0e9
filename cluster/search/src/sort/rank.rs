//! Maps the values of one sort key within one segment to integers.

use std::ops::{Range, RangeInclusive};

use pawl_proto::Scalar;
use tantivy::DocId;
use tantivy::columnar::{self, BytesColumn, Cardinality, TermOrdHit};

use super::computed::ComputedValues;
use super::key::{Missing, SortKey, SortMode};
use crate::index::{Column, for_each_term};
use crate::mapping::{FieldKind, NumericKind, real_code};
use crate::{Result, scalar};

/// An integer that orders documents by one sort key. Lower ranks sort first, and a descending key
/// negates its ranks.
///
/// A value from another segment or from `search_after` needs a rank too, even if it falls between
/// two values of this segment. So ranks are spaced out. For a code or term ordinal `n`:
///
/// | rank | value |
/// | --- | --- |
/// | `4n + 3` | exactly `n` |
/// | `4n` to `4n + 2` | between `n - 1` and `n` |
///
/// The gap has three ranks because a key's `missing` term may fall into it as well. That term gets
/// `4n + 1`, and other terms get the rank on either side of it.
pub(crate) type Rank = i128;

pub(super) const INFINITE_RANK: Rank = 1 << 100;
const SCORE: NumericKind = NumericKind::Float { bits: 64 };
const POSITION: NumericKind = NumericKind::Integer { bits: 64 };

enum RankSource<'a> {
    Scores,
    /// Holds the position of the segment's first document.
    Positions(u64),
    Numeric(Option<columnar::Column<i64>>, &'a NumericKind),
    /// Holds the value to substitute for a missing one.
    Terms(Option<BytesColumn>, Scalar),
}

/// Converts between the values and the ranks of one sort key in one segment.
pub(crate) struct Ranker<'a> {
    key: &'a SortKey,
    source: RankSource<'a>,
    /// The rank of a document without a value, before the direction is applied.
    missing: Rank,
    /// Replaces reading the column of `source`.
    computed: Option<ComputedValues<'a>>,
}

fn exact_rank(code: impl Into<i128>) -> Rank {
    4 * code.into() + 3
}

impl<'a> Ranker<'a> {
    pub(super) fn for_scores(key: &'a SortKey) -> Self {
        Self { key, source: RankSource::Scores, missing: INFINITE_RANK, computed: None }
    }

    pub(super) fn for_positions(key: &'a SortKey, first: u64) -> Self {
        Self { key, source: RankSource::Positions(first), missing: INFINITE_RANK, computed: None }
    }

    /// Ranks every document as having `value`, by treating it as the substitute for a missing
    /// field.
    pub(super) fn for_constant(key: &'a SortKey, value: &str) -> Result<Self> {
        Self::for_terms(key, None, scalar::bytes(value.as_bytes()))
    }

    pub(super) fn for_column(
        key: &'a SortKey,
        kind: &'a FieldKind,
        column: Column,
    ) -> Result<Self> {
        let FieldKind::Number(numeric) = kind else {
            let column = if let Column::Terms(column) = column { Some(column) } else { None };
            let missing = if let Missing::As(text) = &key.missing {
                kind.parse_scalar(text)?
            } else {
                scalar::MISSING
            };
            return Self::for_terms(key, column, missing);
        };
        let missing = match &key.missing {
            Missing::As(text) => numeric.encode(text, true)?,
            _ if key.is_missing_lowest() => numeric.extremes().0,
            _ => numeric.extremes().1,
        };
        let column = if let Column::Numeric(column) = column { Some(column) } else { None };
        Ok(Self {
            key,
            source: RankSource::Numeric(column, numeric),
            missing: exact_rank(missing),
            computed: None,
        })
    }

    fn for_terms(key: &'a SortKey, column: Option<BytesColumn>, value: Scalar) -> Result<Self> {
        let missing = if key.is_missing_lowest() { -INFINITE_RANK } else { INFINITE_RANK };
        let mut ranker =
            Self { key, source: RankSource::Terms(column, value.clone()), missing, computed: None };
        ranker.missing = ranker.directed(ranker.rank_of(&value)?);
        Ok(ranker)
    }

    pub(super) fn with_values(self, values: ComputedValues<'a>) -> Self {
        Self { computed: Some(values), ..self }
    }

    /// Applies the sort direction. Applying it again undoes it.
    fn directed(&self, rank: Rank) -> Rank {
        if self.key.is_descending { -rank } else { rank }
    }

    pub fn rank(&self, doc: DocId, score: impl Fn(DocId) -> f32) -> Rank {
        fn pick<T: Ord>(values: impl Iterator<Item = T>, uses_max: bool) -> Option<T> {
            if uses_max { values.max() } else { values.min() }
        }
        let uses_max = self.key.mode == SortMode::Max;
        let rank = match &self.source {
            _ if let Some(computed) = &self.computed => computed.value(doc).map(exact_rank),
            RankSource::Scores => Some(exact_rank(real_code(score(doc).into()))),
            RankSource::Positions(first) => Some(exact_rank(first + u64::from(doc))),
            RankSource::Numeric(Some(column), _) => {
                pick(column.values_for_doc(doc), uses_max).map(exact_rank)
            }
            RankSource::Terms(Some(column), _) => {
                pick(column.term_ords(doc), uses_max).map(exact_rank)
            }
            RankSource::Numeric(None, _) | RankSource::Terms(None, _) => None,
        };
        self.directed(rank.unwrap_or(self.missing))
    }

    /// Replaces the contents of `ranks` with the ranks of `docs`. A column with exactly one value
    /// per document is read in bulk.
    pub fn ranks(&self, docs: &[DocId], score: impl Fn(DocId) -> f32, ranks: &mut Vec<Rank>) {
        fn single_values<
            T: PartialOrd + Copy + Default + std::fmt::Debug + Send + Sync + 'static,
        >(
            column: &columnar::Column<T>,
            docs: &[DocId],
        ) -> Vec<T> {
            let mut values = vec![T::default(); docs.len()];
            column.values.get_vals(docs, &mut values);
            values
        }
        ranks.clear();
        match &self.source {
            _ if self.computed.is_some() => {
                ranks.extend(docs.iter().map(|doc| self.rank(*doc, &score)))
            }
            RankSource::Numeric(Some(column), _)
                if column.get_cardinality() == Cardinality::Full =>
            {
                ranks.extend(
                    single_values(column, docs)
                        .into_iter()
                        .map(|code| self.directed(exact_rank(code))),
                );
            }
            RankSource::Terms(Some(column), _)
                if column.ords().get_cardinality() == Cardinality::Full =>
            {
                ranks.extend(
                    single_values(column.ords(), docs)
                        .into_iter()
                        .map(|ord| self.directed(exact_rank(ord))),
                );
            }
            _ => ranks.extend(docs.iter().map(|doc| self.rank(*doc, &score))),
        }
    }

    /// Returns inclusive lower and upper bounds on the ranks of `docs`.
    pub fn rank_bounds(&self, docs: Range<DocId>) -> (Rank, Rank) {
        let (min, max) = match &self.source {
            _ if self.computed.is_some() => (-INFINITE_RANK, INFINITE_RANK),
            RankSource::Positions(first) => {
                (exact_rank(first + u64::from(docs.start)), exact_rank(first + u64::from(docs.end)))
            }
            RankSource::Numeric(Some(column), _)
                if column.get_cardinality() == Cardinality::Full =>
            {
                (exact_rank(column.min_value()), exact_rank(column.max_value()))
            }
            RankSource::Numeric(Some(column), _) => (
                exact_rank(column.min_value()).min(self.missing),
                exact_rank(column.max_value()).max(self.missing),
            ),
            RankSource::Numeric(None, _) | RankSource::Terms(None, _) => {
                (self.missing, self.missing)
            }
            RankSource::Scores | RankSource::Terms(..) => (-INFINITE_RANK, INFINITE_RANK),
        };
        if self.key.is_descending { (-max, -min) } else { (min, max) }
    }

    /// Replaces the contents of `found` with those of `docs` whose ranks are within `ranks`, by a
    /// scan of the column that is much faster than ranking each document. Returns false, and does
    /// nothing, unless the column has exactly one value per document.
    pub fn find_in_range(
        &self,
        docs: Range<DocId>,
        ranks: RangeInclusive<Rank>,
        found: &mut Vec<DocId>,
    ) -> bool {
        fn scan<T>(
            column: &columnar::Column<T>,
            docs: Range<DocId>,
            (first, last): (Rank, Rank),
            found: &mut Vec<DocId>,
        ) -> bool
        where
            T: PartialOrd
                + Copy
                + std::fmt::Debug
                + Send
                + Sync
                + Into<Rank>
                + TryFrom<Rank>
                + 'static,
        {
            if column.get_cardinality() != Cardinality::Full {
                return false;
            }
            found.clear();
            let first = T::try_from(first.max(column.min_value().into()));
            let last = T::try_from(last.min(column.max_value().into()));
            if let (Ok(first), Ok(last)) = (first, last)
                && first <= last
            {
                let docs = docs.start..docs.end.min(column.num_docs());
                column.get_docids_for_value_range(first..=last, docs, found);
            }
            true
        }

        let (min, max) = ranks.into_inner();
        let (min, max) = if self.key.is_descending { (-max, -min) } else { (min, max) };
        let codes = (min.div_euclid(4), (max - 3).div_euclid(4));
        match &self.source {
            _ if self.computed.is_some() => false,
            RankSource::Numeric(Some(column), _) => scan(column, docs, codes, found),
            RankSource::Terms(Some(column), _) => scan(column.ords(), docs, codes, found),
            _ => false,
        }
    }

    /// Converts a rank back to a score, if the key is descending score.
    pub fn descending_score(&self, rank: Rank) -> Option<f32> {
        let is_descending_score =
            matches!(self.source, RankSource::Scores) && self.key.is_descending;
        is_descending_score.then(|| SCORE.to_real((-rank).div_euclid(4) as i64) as f32)
    }

    /// Returns the rank in this segment of a value from any segment or partition.
    pub fn rank_of(&self, value: &Scalar) -> Result<Rank> {
        let rank_among = |numeric: &NumericKind| match numeric.bounds_of(value) {
            _ if value.value.is_none() => self.missing,
            (ceil, floor) if ceil == floor => exact_rank(ceil),
            (ceil, _) => 4 * ceil,
        };
        Ok(self.directed(match (&self.source, scalar::as_bytes(value)) {
            (RankSource::Scores, _) => rank_among(&SCORE),
            (RankSource::Positions(_), _) => rank_among(&POSITION),
            (RankSource::Numeric(_, numeric), _) => {
                // The extremes of a `scaled_float` do not convert back to their codes exactly.
                let (min, max) = numeric.extremes();
                let extreme = [min, max].into_iter().find(|it| numeric.decode(*it) == *value);
                extreme.map_or_else(|| rank_among(numeric), exact_rank)
            }
            (RankSource::Terms(..), None) if value.value.is_none() => self.missing,
            (RankSource::Terms(..), None) => 1 - INFINITE_RANK,
            (RankSource::Terms(column, missing), Some(term)) => {
                let hit = column.as_ref().map(|column| column.dictionary().term_ord_or_next(term));
                let count = column.as_ref().map_or(0, BytesColumn::num_terms) as u64;
                match hit.transpose()?.unwrap_or(TermOrdHit::Next(0)) {
                    TermOrdHit::Exact(ord) => exact_rank(ord),
                    TermOrdHit::Next(ord) => {
                        4 * Rank::from(ord.min(count)) + 1 + scalar::compare(value, missing) as Rank
                    }
                }
            }
        }))
    }

    /// Calls `visit` with the index and the [value](Self::value_of) of each of `ranks`, in any
    /// order. Terms are read in one pass, because each lookup would decode a block of them.
    pub fn for_each_value(
        &self,
        ranks: impl Iterator<Item = Rank>,
        mut visit: impl FnMut(usize, Scalar) -> Result<()>,
    ) -> Result<()> {
        let mut ordinals = Vec::new();
        for (at, rank) in ranks.enumerate() {
            match (&self.source, self.directed(rank)) {
                (RankSource::Terms(Some(_), _), rank) if rank != self.missing => {
                    ordinals.push((rank.div_euclid(4) as usize, at));
                }
                _ => visit(at, self.value_of(rank)?)?,
            }
        }
        let RankSource::Terms(Some(column), _) = &self.source else { return Ok(()) };
        ordinals.sort_unstable();
        let mut indices = ordinals.iter().map(|(_, at)| *at);
        for_each_term(column, ordinals.iter().map(|(ordinal, _)| *ordinal), |term| {
            visit(indices.next().expect("each ordinal has one term"), scalar::bytes(term))
        })
    }

    /// Converts the rank of one of this segment's documents back to its value.
    pub fn value_of(&self, rank: Rank) -> Result<Scalar> {
        let rank = self.directed(rank);
        let code = rank.div_euclid(4);
        Ok(match &self.source {
            RankSource::Scores => SCORE.decode(code as i64),
            RankSource::Positions(_) => scalar::integer(code),
            RankSource::Numeric(_, numeric) => numeric.decode(code as i64),
            RankSource::Terms(Some(column), _) if rank != self.missing => {
                let mut term = Vec::new();
                column.ord_to_bytes(code as u64, &mut term)?;
                scalar::bytes(&term)
            }
            RankSource::Terms(_, missing) => missing.clone(),
        })
    }
}
