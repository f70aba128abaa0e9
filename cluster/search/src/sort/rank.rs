//! One key of a sort within one segment, as whole numbers.

use std::ops::Range;

use pawl_proto::Scalar;
use tantivy::DocId;
use tantivy::columnar::{self, BytesColumn, Cardinality, TermOrdHit};

use super::{Key, Missing};
use crate::index::Column;
use crate::mapping::{Kind, Numeric, real_code};
use crate::{Result, scalar};

/// The lower, the earlier. Before the direction is applied, a code or a term's ordinal `n` has the
/// rank `4n + 3`. The three below it are for values from elsewhere that lie just before it: the
/// value that a missing term counts as, and those on either side of that.
pub(crate) type Rank = i128;

const FAR: Rank = 1 << 100;
const SCORE: Numeric = Numeric::Float { bits: 64 };
const POSITION: Numeric = Numeric::Integer { bits: 64 };

enum Source<'a> {
    Scores,
    /// With that of the first document.
    Positions(u64),
    Codes(Option<columnar::Column<i64>>, &'a Numeric),
    /// With the value that a missing one counts as.
    Terms(Option<BytesColumn>, Scalar),
}

pub(crate) struct Ranker<'a> {
    key: &'a Key,
    source: Source<'a>,
    /// The rank of a document without a value, before the direction is applied.
    missing: Rank,
}

fn exact(code: impl Into<i128>) -> Rank {
    4 * code.into() + 3
}

impl<'a> Ranker<'a> {
    pub(super) fn of_scores(key: &'a Key) -> Self {
        Self { key, source: Source::Scores, missing: FAR }
    }

    pub(super) fn of_positions(key: &'a Key, first: u64) -> Self {
        Self { key, source: Source::Positions(first), missing: FAR }
    }

    /// As if every document lacked the field, and counted as having `value`.
    pub(super) fn of_constant(key: &'a Key, value: &str) -> Result<Self> {
        Self::of_terms(key, None, scalar::bytes(value.as_bytes()))
    }

    pub(super) fn of_column(key: &'a Key, kind: &'a Kind, column: Column) -> Result<Self> {
        let Kind::Number(numeric) = kind else {
            let column = if let Column::Terms(column) = column { Some(column) } else { None };
            let missing = if let Missing::As(text) = &key.missing {
                kind.scalar(text)?
            } else {
                scalar::MISSING
            };
            return Self::of_terms(key, column, missing);
        };
        let missing = match &key.missing {
            Missing::As(text) => numeric.encode(text, true)?,
            _ if key.is_missing_least() => numeric.extremes().0,
            _ => numeric.extremes().1,
        };
        let column = if let Column::Codes(column) = column { Some(column) } else { None };
        Ok(Self { key, source: Source::Codes(column, numeric), missing: exact(missing) })
    }

    fn of_terms(key: &'a Key, column: Option<BytesColumn>, value: Scalar) -> Result<Self> {
        let missing = if key.is_missing_least() { -FAR } else { FAR };
        let mut ranker = Self { key, source: Source::Terms(column, value.clone()), missing };
        ranker.missing = ranker.directed(ranker.rank_of(&value)?);
        Ok(ranker)
    }

    /// Its own inverse.
    fn directed(&self, rank: Rank) -> Rank {
        if self.key.is_descending { -rank } else { rank }
    }

    pub fn rank(&self, doc: DocId, score: impl Fn(DocId) -> f32) -> Rank {
        fn pick<T: Ord>(values: impl Iterator<Item = T>, greatest: bool) -> Option<T> {
            if greatest { values.max() } else { values.min() }
        }
        let greatest = self.key.takes_greatest;
        let rank = match &self.source {
            Source::Scores => Some(exact(real_code(score(doc).into()))),
            Source::Positions(first) => Some(exact(first + u64::from(doc))),
            Source::Codes(Some(column), _) => pick(column.values_for_doc(doc), greatest).map(exact),
            Source::Terms(Some(column), _) => pick(column.term_ords(doc), greatest).map(exact),
            Source::Codes(None, _) | Source::Terms(None, _) => None,
        };
        self.directed(rank.unwrap_or(self.missing))
    }

    /// The same for many documents. It replaces what `ranks` holds.
    pub fn ranks(&self, docs: &[DocId], score: impl Fn(DocId) -> f32, ranks: &mut Vec<Rank>) {
        fn single<T: PartialOrd + Copy + Default + std::fmt::Debug + Send + Sync + 'static>(
            column: &columnar::Column<T>,
            docs: &[DocId],
        ) -> Vec<T> {
            let mut values = vec![T::default(); docs.len()];
            column.values.get_vals(docs, &mut values);
            values
        }
        ranks.clear();
        match &self.source {
            Source::Codes(Some(column), _) if column.get_cardinality() == Cardinality::Full => {
                ranks.extend(
                    single(column, docs).into_iter().map(|code| self.directed(exact(code))),
                );
            }
            Source::Terms(Some(column), _)
                if column.ords().get_cardinality() == Cardinality::Full =>
            {
                ranks.extend(
                    single(column.ords(), docs).into_iter().map(|ord| self.directed(exact(ord))),
                );
            }
            _ => ranks.extend(docs.iter().map(|doc| self.rank(*doc, &score))),
        }
    }

    /// No rank of these documents is below the one, or above the other.
    pub fn extent(&self, docs: Range<DocId>) -> (Rank, Rank) {
        let (least, most) = match &self.source {
            Source::Positions(first) => {
                (exact(first + u64::from(docs.start)), exact(first + u64::from(docs.end)))
            }
            Source::Codes(Some(column), _) if column.get_cardinality() == Cardinality::Full => {
                (exact(column.min_value()), exact(column.max_value()))
            }
            Source::Codes(Some(column), _) => (
                exact(column.min_value()).min(self.missing),
                exact(column.max_value()).max(self.missing),
            ),
            Source::Codes(None, _) | Source::Terms(None, _) => (self.missing, self.missing),
            Source::Scores | Source::Terms(..) => (-FAR, FAR),
        };
        if self.key.is_descending { (-most, -least) } else { (least, most) }
    }

    /// The score that a rank stands for, if the key is the score with the best first.
    pub fn falling_score(&self, rank: Rank) -> Option<f32> {
        let is_falling_score = matches!(self.source, Source::Scores) && self.key.is_descending;
        is_falling_score.then(|| SCORE.to_real((-rank).div_euclid(4) as i64) as f32)
    }

    /// Where a value from any segment or lane lies among this one's.
    pub fn rank_of(&self, value: &Scalar) -> Result<Rank> {
        let among = |numeric: &Numeric| match numeric.span_of(value) {
            _ if value.value.is_none() => self.missing,
            (above, below) if above == below => exact(above),
            (above, _) => 4 * above,
        };
        Ok(self.directed(match (&self.source, scalar::as_bytes(value)) {
            (Source::Scores, _) => among(&SCORE),
            (Source::Positions(_), _) => among(&POSITION),
            (Source::Codes(_, numeric), _) => {
                // The value of a scaled extreme does not convert back to its code exactly.
                let (least, most) = numeric.extremes();
                let extreme = [least, most].into_iter().find(|it| numeric.decode(*it) == *value);
                extreme.map_or_else(|| among(numeric), exact)
            }
            (Source::Terms(..), None) if value.value.is_none() => self.missing,
            (Source::Terms(..), None) => 1 - FAR,
            (Source::Terms(column, missing), Some(term)) => {
                let hit = column.as_ref().map(|column| column.dictionary().term_ord_or_next(term));
                let count = column.as_ref().map_or(0, BytesColumn::num_terms) as u64;
                match hit.transpose()?.unwrap_or(TermOrdHit::Next(0)) {
                    TermOrdHit::Exact(ord) => exact(ord),
                    TermOrdHit::Next(ord) => {
                        4 * Rank::from(ord.min(count)) + 1 + scalar::compare(value, missing) as Rank
                    }
                }
            }
        }))
    }

    /// The value of a document's rank.
    pub fn value_of(&self, rank: Rank) -> Result<Scalar> {
        let rank = self.directed(rank);
        let code = rank.div_euclid(4);
        Ok(match &self.source {
            Source::Scores => SCORE.decode(code as i64),
            Source::Positions(_) => scalar::whole(code),
            Source::Codes(_, numeric) => numeric.decode(code as i64),
            Source::Terms(Some(column), _) if rank != self.missing => {
                let mut term = Vec::new();
                column.ord_to_bytes(code as u64, &mut term)?;
                scalar::bytes(&term)
            }
            Source::Terms(_, missing) => missing.clone(),
        })
    }
}
