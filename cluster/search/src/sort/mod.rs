//! The `sort` of a search: parsing it, comparing hits, and rendering their sort values.
//!
//! A sort takes three forms:
//!
//! 1. [`Sort`] is the request's list of keys. It compares hits from any partition by their
//!    [`Scalar`] values, so the coordinating node merges results with it.
//! 2. [`BoundSort`] adds the type that one index's mapping gives each key.
//! 3. A [`Ranker`], in `rank.rs`, maps one key's values in one segment to integers, which are much
//!    cheaper to compare.
//!
//! `key.rs` parses one key, `computed.rs` derives the values that no column has, and `top_hits.rs`
//! collects the best hits.
//!
//! Hits with equal keys are ordered by *position*: the partition's ordinal, then the document's
//! number within the snapshot. So the order is total, and paging through a fixed snapshot neither
//! skips nor repeats a hit.

mod computed;
mod key;
mod rank;
mod top_hits;

use std::borrow::Cow;
use std::cmp::Ordering;

use pawl_proto::{Hit, Scalar};
use serde_json::Value;

pub(crate) use rank::{Rank, Ranker};
pub(crate) use top_hits::TopHits;
pub use top_hits::collapse;

use self::computed::{ComputedValues, NestedLevel};
use self::key::{SortBy, SortKey};
use crate::index::{Column, LeafSegment, is_within};
use crate::json;
use crate::limits::MAX_SORT_KEYS;
use crate::mapping::{FieldKind, INDEX, NumericKind};
use crate::matcher::Searcher;
use crate::query::QueryPlan;
use crate::{Error, IndexSnapshot, Mapping, Result, Segment, scalar};

/// The `sort` of a request.
#[derive(Clone, Debug)]
pub struct Sort {
    keys: Vec<SortKey>,
}

/// A sort, with the type of each key in one index.
pub(crate) struct BoundSort<'a> {
    pub sort: &'a Sort,
    searcher: &'a Searcher<'a>,
    kinds: Vec<Cow<'a, FieldKind>>,
    /// For each key, the filter of each of its nested levels.
    filters: Vec<Vec<Option<QueryPlan>>>,
}

impl Sort {
    /// Parses a `sort`. The default is by descending score.
    pub(crate) fn parse(input: Option<&Value>) -> Result<Self> {
        let by_score = [Value::from("_score")];
        let entries = input.map(json::as_list).filter(|keys| !keys.is_empty()).unwrap_or(&by_score);
        // One object may hold several keys.
        let split_keys = |key: &Value| match key {
            Value::Object(keys) if keys.len() > 1 => {
                keys.iter().map(|(name, it)| serde_json::json!({ name: it })).collect()
            }
            key => vec![key.clone()],
        };
        let entries: Vec<Value> = entries.iter().flat_map(split_keys).collect();
        if entries.len() > MAX_SORT_KEYS {
            return Err(Error::illegal(format!("a sort may have at most {MAX_SORT_KEYS} keys")));
        }
        Ok(Self { keys: entries.iter().map(SortKey::parse).collect::<Result<_>>()? })
    }

    /// Whether descending score is the only key.
    pub fn is_by_relevance(&self) -> bool {
        matches!(self.keys[..], [SortKey { by: SortBy::Score, is_descending: true, .. }])
    }

    /// Whether descending score is the first key.
    pub fn starts_with_relevance(&self) -> bool {
        matches!(self.keys[..], [SortKey { by: SortBy::Score, is_descending: true, .. }, ..])
    }

    /// Whether the last key is the position, so that no two hits have the same sort values.
    pub fn ends_with_position(&self) -> bool {
        self.keys.last().is_some_and(|key| key.by == SortBy::Position)
    }

    /// Whether a key is `_shard_doc`, which identifies a hit only within a point in time.
    pub fn needs_point_in_time(&self) -> bool {
        self.keys.iter().any(|key| key.needs_point_in_time)
    }

    /// Whether the field at `path` is the only key.
    pub(crate) fn is_by_field(&self, path: &str) -> bool {
        matches!(&self.keys[..], [SortKey { by: SortBy::Field(only), .. }] if only == path)
    }

    /// The filters of nested keys.
    pub(crate) fn queries(&self) -> impl Iterator<Item = &Value> {
        self.keys.iter().flat_map(|key| &key.nested).filter_map(|(_, filter)| filter.as_ref())
    }

    pub(crate) fn needs_scores(&self) -> bool {
        self.keys.iter().any(|key| key.by == SortBy::Score)
    }

    /// Rejects a sort field whose types in these mappings cannot be compared with each other.
    pub fn check_comparable(&self, mappings: &[&Mapping]) -> Result<()> {
        self.keys.iter().try_for_each(|key| match &key.by {
            SortBy::Field(path) => Mapping::check_comparable(mappings, path),
            SortBy::Score | SortBy::Position => Ok(()),
        })
    }

    /// Compares two hits, which may be from different partitions.
    pub fn compare(&self, one: &Hit, other: &Hit) -> Ordering {
        let values = self.keys.iter().zip(one.sort.iter().zip(&other.sort));
        let mut orders = values.map(|(key, (one, other))| key.compare(one, other));
        orders.find(|order| order.is_ne()).unwrap_or(one.position.cmp(&other.position))
    }

    /// Renders the `sort` values of a hit for a response. `mapping` is the mapping of its index.
    pub fn render(&self, hit: &Hit, mapping: &Mapping) -> Vec<Value> {
        let render = |(key, value): (&SortKey, &Scalar)| {
            let kind = key.kind(mapping).unwrap_or(Cow::Owned(FieldKind::KEYWORD));
            match (&*kind, &key.format, scalar::as_integer(value), scalar::as_real(value)) {
                (FieldKind::Number(numeric), Some(format), Some(code), _)
                    if let Some(date) = numeric.print_date(code as i64, Some(format)) =>
                {
                    date.into()
                }
                (FieldKind::Number(NumericKind::Float { bits: ..=32 }), .., Some(real))
                    if real.is_finite() =>
                {
                    scalar::widen_float(real as f32).into()
                }
                _ => kind.render(value),
            }
        };
        self.keys.iter().zip(&hit.sort).map(render).collect()
    }

    /// `scope` is the nested path of the documents that are sorted, which is empty for root documents.
    pub(crate) fn bind<'a>(
        &'a self,
        searcher: &'a Searcher<'a>,
        scope: &str,
    ) -> Result<BoundSort<'a>> {
        let mapping = searcher.mapping;
        let kinds = self.keys.iter().map(|key| key.kind(mapping)).collect::<Result<_>>()?;
        let compile = |key: &SortKey| {
            check_nested_paths(key, scope, mapping)?;
            key.nested
                .iter()
                .map(|(_, filter)| filter.as_ref().map(|it| searcher.compile(it)).transpose())
                .collect()
        };
        let filters = self.keys.iter().map(compile).collect::<Result<_>>()?;
        Ok(BoundSort { sort: self, searcher, kinds, filters })
    }
}

/// Rejects a key whose `nested` options do not lead from `scope` to the documents of its field.
fn check_nested_paths(key: &SortKey, scope: &str, mapping: &Mapping) -> Result<()> {
    let SortBy::Field(name) = &key.by else { return Ok(()) };
    let path = mapping.resolve(name);
    if mapping.field(path).is_none() {
        return Ok(());
    }
    if let Some((path, _)) =
        key.nested.iter().find(|(path, _)| mapping.nested_options(path).is_none())
    {
        return Err(Error::incompatible(format!(
            "[nested] failed to find nested object under path [{path}]"
        )));
    }
    let reached = key.nested.last().map_or(scope, |(path, _)| path);
    let own = mapping.nested_scope(path);
    if !is_within(reached, own)
        && mapping.nested_options(own).is_some_and(|it| !it.in_parent && !it.in_root)
    {
        return Err(Error::incompatible(format!(
            "it is mandatory to set the [nested] option on the nested sort field: [{name}]."
        )));
    }
    Ok(())
}

impl<'a> BoundSort<'a> {
    /// Converts `search_after` into the hit that the page starts after. An extra value after the
    /// last key is that hit's position. Without one, every hit with equal values is skipped.
    pub fn parse_search_after(&self, input: &[Value]) -> Result<Hit> {
        let count = self.kinds.len();
        let position = match input.get(count..) {
            Some([]) => Some(u64::MAX),
            Some([position]) => position.as_u64(),
            _ => None,
        };
        let invalid = || {
            Error::illegal(format!(
                "search_after has {} value(s) but sort has {count}.",
                input.len()
            ))
        };
        let keys = self.sort.keys.iter().zip(&self.kinds).zip(input);
        let sort =
            keys.map(|((key, kind), input)| key.parse_after(kind, input)).collect::<Result<_>>()?;
        Ok(Hit { sort, position: position.ok_or_else(invalid)?, ..Hit::default() })
    }

    /// Returns a ranker for each key. `first_position` is the position of the segment's first
    /// document.
    pub fn rankers(&'a self, segment: &Segment, first_position: u64) -> Result<Vec<Ranker<'a>>> {
        (0..self.kinds.len()).map(|at| self.ranker(at, segment, first_position)).collect()
    }

    /// Returns the segments with their doc bases. If the first key is a numeric field, the segments
    /// with the best values come first, so that the others can often be skipped.
    pub fn leaves_in_sort_order<'v>(
        &self,
        snapshot: &'v IndexSnapshot,
    ) -> Result<Vec<(u32, &'v LeafSegment)>> {
        let key = &self.sort.keys[0];
        let kind = &*self.kinds[0];
        let mut leaves = Vec::new();
        for (doc_base, leaf) in snapshot.leaves_with_doc_base() {
            let best = match (&key.by, kind) {
                (SortBy::Field(_), FieldKind::Number(_)) if key.nested.is_empty() => {
                    self.ranker(0, &leaf.segment, 0)?.rank_bounds(0..0).0
                }
                _ => 0,
            };
            leaves.push((best, doc_base, leaf));
        }
        leaves.sort_by_key(|(best, ..)| *best);
        Ok(leaves.into_iter().map(|(_, doc_base, leaf)| (doc_base, leaf)).collect())
    }

    fn ranker(&self, at: usize, segment: &Segment, first_position: u64) -> Result<Ranker<'_>> {
        let (key, kind) = (&self.sort.keys[at], &*self.kinds[at]);
        let mapping = self.searcher.mapping;
        let path = match &key.by {
            SortBy::Score => return Ok(Ranker::for_scores(key)),
            SortBy::Position => return Ok(Ranker::for_positions(key, first_position)),
            SortBy::Field(path) if path == INDEX => {
                return Ranker::for_constant(key, self.searcher.index);
            }
            SortBy::Field(path) => mapping.resolve(path),
        };

        // Descend to the documents that have the field. A sort of inner hits may name their own path.
        let mut documents = segment;
        let mut levels = Vec::new();
        for ((nested_path, _), filter) in
            key.nested.iter().zip(&self.filters[at]).filter(|((it, _), _)| it != segment.scope())
        {
            let Some(nested) = documents.nested(nested_path)? else {
                return Ranker::for_column(key, kind, Column::Empty);
            };
            documents = nested.segment;
            let filter =
                filter.as_ref().map(|it| self.searcher.selector(it, documents)).transpose()?;
            levels.push(NestedLevel { join: nested.join, filter: filter.map(Into::into) });
        }

        let column = documents.column(path)?;
        let field_kind = mapping.field(path).map(|field| field.kind());
        let ranker = Ranker::for_column(key, kind, column.clone())?;
        if levels.is_empty() && !key.is_arithmetic() && field_kind.is_none_or(|it| it == kind) {
            return Ok(ranker);
        }
        let [field_kind, sort_kind] = [field_kind, Some(kind)]
            .map(|it| if let Some(FieldKind::Number(numeric)) = it { Some(numeric) } else { None });
        Ok(ranker.with_values(ComputedValues { key, levels, column, field_kind, sort_kind }))
    }
}
