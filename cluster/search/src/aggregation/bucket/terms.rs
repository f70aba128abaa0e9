//! `terms`: a bucket for each of the most frequent values of a field.
//!
//! Each partition returns its top `shard_size` buckets. A bucket that one partition drops may still
//! reach the response through another, with a count that is too low. `doc_count_error_upper_bound`
//! reports how large that error can be.

use std::rc::Rc;
use std::sync::Arc;

use pawl_proto::{PartialAggregation, Scalar};

use super::buckets::{Buckets, Entry};
use super::merge::MergedBucket;
use super::order::{BucketOrder, OrderBy, Ranked};
use super::term_filter::TermFilter;
use super::term_keys::TermKeys;
use crate::aggregation::aggregator::{
    Aggregator, NO_BUCKET, Parents, SegmentView, Shard, collect_in_batches,
};
use crate::aggregation::column::ValueReader;
use crate::aggregation::definition::{Definition, ParseContext, Partials, Siblings};
use crate::aggregation::doc_set::{Batch, DocSet};
use crate::aggregation::field::{Expected, Field};
use crate::aggregation::limits::MAX_COLLECTED_BUCKETS;
use crate::aggregation::render::Renderer;
use crate::index::DenseOrdinals;
use crate::json::JsonOptions;
use crate::mapping::NumericKind;
use crate::{Error, Result, scalar};

/// The lowest default `shard_size` of an aggregation with a single parent bucket. Its counts are
/// therefore exact for a field with up to this many distinct values.
const MIN_DEFAULT_SHARD_SIZE: usize = 1000;
/// The same, if a partition has to fetch documents for each bucket that it returns.
const MIN_SHARD_SIZE_WITH_HITS: usize = 100;

pub(in crate::aggregation) struct Terms {
    field: Field,
    filter: TermFilter,
    order: BucketOrder,
    size: usize,
    shard_size: Option<usize>,
    min_doc_count: u64,
    shard_min_doc_count: u64,
    shows_errors: bool,
}

struct TermsAggregator {
    terms: Rc<Terms>,
    shard_size: usize,
    reader: ValueReader,
    dense_ordinals: Option<Arc<DenseOrdinals>>,
    keys: TermKeys,
    key_numbers: Vec<u32>,
    buckets: Buckets,
}

impl Terms {
    pub fn parse(
        options: &mut JsonOptions<'_>,
        subs: &Siblings,
        context: &ParseContext<'_>,
    ) -> Result<Self> {
        let size: usize = options.parsed("size")?.unwrap_or(10);
        if size == 0 {
            return Err(Error::illegal("[size] must be greater than 0 in [terms]"));
        }
        // These choose among algorithms that give the same buckets.
        options.ignore(&["execution_hint", "collect_mode"]);
        let field = Field::parse(options, Expected::Keys, context)?;
        let min_doc_count = options.parsed("min_doc_count")?.unwrap_or(1);
        Ok(Self {
            filter: TermFilter::parse(options, &field)?,
            field,
            order: BucketOrder::parse(options, (OrderBy::Count, true), subs)?,
            size: size.min(MAX_COLLECTED_BUCKETS + 1),
            // Java's builder sends -1 for the default.
            shard_size: options.parsed::<i64>("shard_size")?.and_then(|it| it.try_into().ok()),
            min_doc_count,
            shard_min_doc_count: min_doc_count
                .min(options.parsed("shard_min_doc_count")?.unwrap_or(0)),
            shows_errors: options.parsed("show_term_doc_count_error")?.unwrap_or(false),
        })
    }

    fn render_key(&self, key: &Scalar, out: &mut Renderer) {
        match (scalar::as_integer(key), scalar::as_real(key)) {
            (Some(integer), _) if !self.field.is_real() => {
                out.key("key").value(integer);
                out.optional("key_as_string", self.field.print_integer(integer));
            }
            (_, Some(real)) => {
                out.key("key").real(real);
                out.optional("key_as_string", self.field.print(real));
            }
            _ => out.key("key").value(self.field.kind.render(key)),
        }
    }
}

/// Adds bounds on the error of a count. If any is unknown (-1), so is the sum.
fn sum_errors(mut errors: impl Iterator<Item = i64>) -> i64 {
    errors.try_fold(0, |sum, error| (error >= 0).then(|| error.saturating_add(sum))).unwrap_or(-1)
}

impl Definition for Terms {
    fn type_name(&self) -> &'static str {
        match self.field.numeric() {
            Some(_) if self.field.is_real() => "dterms",
            Some(NumericKind::Unsigned) => "ulterms",
            Some(_) => "lterms",
            None => "sterms",
        }
    }

    fn aggregator(self: Rc<Self>, subs: &Siblings, parents: Parents) -> Box<dyn Aggregator> {
        let lowest_default = match parents {
            Parents::One if subs.definitions().iter().any(|it| it.fetches_documents()) => {
                MIN_SHARD_SIZE_WITH_HITS
            }
            Parents::One => MIN_DEFAULT_SHARD_SIZE,
            Parents::Many => 0,
        };
        let default = (self.size + self.size / 2 + 10).max(lowest_default);
        Box::new(TermsAggregator {
            shard_size: self.shard_size.unwrap_or(default).max(self.size),
            terms: self,
            reader: ValueReader::default(),
            dense_ordinals: None,
            keys: TermKeys::default(),
            key_numbers: Vec::new(),
            buckets: Buckets::new(subs, parents),
        })
    }

    fn render(&self, partials: &Partials<'_>, subs: &Siblings, out: &mut Renderer) -> Result<()> {
        let merged = MergedBucket::by_key(partials).into_iter();
        let merged = merged.filter(|(_, bucket)| bucket.count() >= self.min_doc_count);
        let mut buckets = merged.map(|(key, bucket)| self.order.rank(key, bucket)).collect();
        let dropped = self.order.keep_top(&mut buckets, self.size);
        let others =
            partials.iter().fold(dropped, |sum, it| sum.saturating_add(it.other_doc_count));

        // The top buckets of a single partition are the true ones.
        let inexact = if partials.len() > 1 { partials } else { &[] };
        out.key("doc_count_error_upper_bound").value(sum_errors(inexact.iter().map(|it| it.error)));
        out.key("sum_other_doc_count").value(others);
        out.buckets(&buckets, false, |Ranked { key, bucket, .. }, out| {
            out.object(|out| {
                self.render_key(key, out);
                if self.shows_errors {
                    let lacking = inexact.iter().filter(|partial| {
                        partial
                            .buckets
                            .binary_search_by(|it| scalar::compare(&it.key, key))
                            .is_err()
                    });
                    let error = sum_errors(lacking.map(|partial| partial.error));
                    out.key("doc_count_error_upper_bound").value(error);
                }
                bucket.render(subs, out)
            })
        })
    }
}

impl Aggregator for TermsAggregator {
    fn start_segment(&mut self, view: &SegmentView, shard: &Shard<'_>) -> Result<()> {
        let Terms { field, filter, min_doc_count, .. } = &*self.terms;
        self.reader = ValueReader::open(field, view.segment()?)?;
        self.keys.start_segment(&self.reader, shard)?;
        self.buckets.start_segment(view, shard)?;
        let counts_directly = self.buckets.only_counts() && !field.is_nanos;
        let segment = view.segment()?;
        let dense_ordinals = || segment.dense_ordinals(&field.path, &self.reader.column);
        self.dense_ordinals = counts_directly.then(dense_ordinals).flatten();

        // Every value in the segment needs a key, even if no match has it.
        if *min_doc_count == 0 {
            DocSet::full(segment.max_doc()).for_each_batch(|batch| {
                self.reader.read(batch.docs, |values| {
                    values
                        .for_each(|_, code| self.keys.number(code, field, filter, shard).map(drop))
                })
            })?;
        }
        self.buckets.reserve_keys(self.keys.len(), shard)
    }

    fn collect(&mut self, batch: Batch<'_>, shard: &Shard<'_>) -> Result<()> {
        let Self { terms, keys, key_numbers, buckets, .. } = self;
        self.reader.read(batch.docs, |values| {
            values
                .map_into(key_numbers, |it| keys.number(it, &terms.field, &terms.filter, shard))?;
            buckets.reserve_keys(keys.len(), shard)?;
            buckets.add_values(batch, values, key_numbers, shard)
        })
    }

    /// Counts the documents of each dense ordinal, and then finds each key once.
    fn collect_set(&mut self, docs: &DocSet, shard: &Shard<'_>) -> Result<()> {
        let Some(dense_ordinals) = &self.dense_ordinals else {
            return collect_in_batches(self, docs, shard);
        };
        let (min_code, spread) = self.reader.min_and_spread();
        let mut counts = vec![0_u32; spread as usize + 2];
        docs.for_each_batch(|batch| {
            batch.docs.iter().for_each(|doc| counts[dense_ordinals.get(*doc)] += 1);
            Ok(())
        })?;
        for (dense_ordinal, count) in counts.into_iter().enumerate().filter(|(_, it)| *it > 0) {
            let code = dense_ordinal.checked_sub(1).map(|offset| min_code + offset as i64);
            let key = self.keys.number(code, &self.terms.field, &self.terms.filter, shard)?;
            self.buckets.reserve_keys(self.keys.len(), shard)?;
            if let Some(total) = self.buckets.count_mut(key) {
                *total += u64::from(count);
            }
        }
        Ok(())
    }

    fn finish_segment(&mut self, shard: &Shard<'_>) -> Result<()> {
        self.buckets.finish_segment(shard)
    }

    fn results(&mut self, parents: &[u32], shard: &Shard<'_>) -> Result<Vec<PartialAggregation>> {
        let mut entries = self.buckets.entries(parents);
        if self.terms.min_doc_count == 0 {
            self.add_empty_buckets(parents, &mut entries, shard)?;
        }
        let mut chosen = Vec::new();
        let mut dropped = Vec::new();
        for mut buckets in self.rank(entries, shard)? {
            let total = buckets.iter().fold(0, |sum, it| it.count.saturating_add(sum));
            buckets.retain(|bucket| bucket.count >= self.terms.shard_min_doc_count);
            let is_truncated = buckets.len() > self.shard_size;
            if is_truncated {
                self.terms.order.keep_top(&mut buckets, self.shard_size);
            }
            // By descending count, no dropped bucket is larger than the last one kept. By key, a
            // dropped bucket cannot be in the response. Other orders give no bound.
            let error = match (self.terms.order.criteria[0], buckets.last()) {
                _ if !is_truncated => 0,
                ((OrderBy::Count, true), Some(last)) => last.count.cast_signed(),
                ((OrderBy::Key, _), _) => 0,
                _ => -1,
            };
            dropped.push((
                buckets.iter().fold(total, |rest, it| rest.saturating_sub(it.count)),
                error,
            ));
            buckets.sort_by(|one, other| scalar::compare(&one.key, &other.key));
            chosen.push(buckets.into_iter().map(|it| (it.key, it.bucket)).collect());
        }
        let mut results = self.buckets.results(chosen, shard)?;
        for (result, dropped) in results.iter_mut().zip(dropped) {
            (result.other_doc_count, result.error) = dropped;
        }
        Ok(results)
    }
}

impl TermsAggregator {
    /// Gives each parent the empty buckets that can be among its top `shard_size`. They differ only
    /// in their keys.
    fn add_empty_buckets(
        &self,
        parents: &[u32],
        entries: &mut [Vec<Entry>],
        shard: &Shard<'_>,
    ) -> Result<()> {
        let mut keys: Vec<(Scalar, u32)> = (0..self.keys.len() as u32)
            .map(|it| (self.keys.value(it, &self.terms.field), it))
            .collect();
        keys.sort_by(|one, other| scalar::compare(&one.0, &other.0));
        if self.terms.order.criteria.contains(&(OrderBy::Key, true)) {
            keys.reverse();
        }
        for (parent, entries) in parents.iter().zip(entries) {
            let all = keys.iter().map(|(_, key)| self.buckets.entry(*parent, *key));
            let empty = all.filter(|entry| entry.count == 0).take(self.shard_size);
            entries.extend(empty.map(|entry| Entry { ord: NO_BUCKET, ..entry }));
            shard.charge(entries.len() * size_of::<Ranked<Entry>>())?;
        }
        Ok(())
    }

    /// Finds the keys of the buckets, and runs the sub-aggregations that the order needs.
    fn rank(
        &mut self,
        entries: Vec<Vec<Entry>>,
        shard: &Shard<'_>,
    ) -> Result<Vec<Vec<Ranked<Entry>>>> {
        let ranked = |entry: Entry| Ranked {
            key: self.keys.value(entry.key, &self.terms.field),
            count: entry.count,
            metrics: Vec::new(),
            bucket: entry,
        };
        let mut by_parent: Vec<Vec<_>> =
            entries.into_iter().map(|it| it.into_iter().map(ranked).collect()).collect();
        for path in &self.terms.order.paths {
            let ords: Vec<u32> = by_parent.iter().flatten().map(|it| it.bucket.ord).collect();
            let partials = self.buckets.subs.0[path.first].results(&ords, shard)?;
            for (bucket, partial) in by_parent.iter_mut().flatten().zip(partials) {
                bucket.metrics.push(path.value(vec![&partial]));
            }
        }
        Ok(by_parent)
    }
}
