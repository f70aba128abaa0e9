//! Renders the `aggregations` object of a response.

use pawl_proto::{Bucket, PartialAggregation};
use serde_json::{Map, Value};

use super::merge::{EMPTY_PARTIAL, merge};
use super::{Aggregation, AggregationType, Aggregations, TermsAggregation};
use crate::limits::MAX_BUCKETS;
use crate::mapping::{FieldKind, NumericKind};
use crate::{Error, Mapping, Result, scalar};

type JsonObject = Map<String, Value>;

struct Renderer<'a> {
    mappings: &'a [&'a Mapping],
    /// The `typed_keys` parameter, which prefixes each name with its type, as in `sterms#name`.
    has_typed_keys: bool,
    bucket_count: usize,
}

impl Aggregations {
    /// Merges the results of all partitions, and renders them. `mappings` are the mappings of the
    /// searched indices.
    pub fn render(
        &self,
        partition_results: Vec<Vec<PartialAggregation>>,
        mappings: &[&Mapping],
        has_typed_keys: bool,
    ) -> Result<JsonObject> {
        let mut merged = Vec::new();
        partition_results.into_iter().for_each(|partials| merge(&mut merged, partials));
        Renderer { mappings, has_typed_keys, bucket_count: 0 }.render_all(self, merged)
    }
}

pub(super) fn too_many_buckets(limit: usize) -> Error {
    let reason =
        format!("Trying to create too many buckets. Must be less than or equal to: [{limit}].");
    Error::invalid("too_many_buckets_exception", reason)
}

impl Renderer<'_> {
    fn render_all(
        &mut self,
        aggregations: &Aggregations,
        partials: Vec<PartialAggregation>,
    ) -> Result<JsonObject> {
        let partials = partials.into_iter().chain(std::iter::repeat(EMPTY_PARTIAL));
        aggregations
            .0
            .iter()
            .zip(partials)
            .map(|(it, partial)| self.render_one(it, partial))
            .collect()
    }

    fn render_one(
        &mut self,
        aggregation: &Aggregation,
        partial: PartialAggregation,
    ) -> Result<(String, Value)> {
        let kind = aggregation.kind(self.mappings)?;
        let mut rendered = JsonObject::new();
        rendered.extend(aggregation.meta.clone().map(|meta| ("meta".into(), meta)));
        let type_name = match &aggregation.agg_type {
            AggregationType::Metric(metric) => {
                let value = metric.value(&partial);
                let as_string =
                    value.and_then(|value| format_as_string(aggregation, &kind, value as i64));
                rendered.insert("value".into(), value.into());
                rendered.extend(as_string.map(|as_string| ("value_as_string".into(), as_string)));
                format!("{metric:?}").to_lowercase()
            }
            AggregationType::Terms(terms) => {
                self.render_terms(aggregation, terms, &kind, partial, &mut rendered)?;
                match *kind {
                    FieldKind::Number(NumericKind::Float { .. } | NumericKind::Scaled { .. }) => {
                        "dterms".into()
                    }
                    FieldKind::Number(_) => "lterms".into(),
                    _ => "sterms".into(),
                }
            }
        };
        let name = &aggregation.name;
        Ok((
            if self.has_typed_keys { format!("{type_name}#{name}") } else { name.clone() },
            rendered.into(),
        ))
    }

    fn render_terms(
        &mut self,
        aggregation: &Aggregation,
        terms: &TermsAggregation,
        kind: &FieldKind,
        mut partial: PartialAggregation,
        rendered: &mut JsonObject,
    ) -> Result<()> {
        partial.buckets.retain(|bucket| bucket.count >= terms.min_doc_count);
        terms.keep_top(&mut partial, terms.size);
        self.bucket_count += partial.buckets.len();
        if self.bucket_count > MAX_BUCKETS {
            return Err(too_many_buckets(MAX_BUCKETS));
        }
        let buckets = partial.buckets.into_iter().map(|Bucket { key, count, sub_aggregations }| {
            let as_string = scalar::as_integer(&key)
                .and_then(|integer| format_as_string(aggregation, kind, integer as i64));
            let mut bucket = JsonObject::from_iter([("key".into(), kind.render(&key))]);
            bucket.extend(as_string.map(|as_string| ("key_as_string".into(), as_string)));
            bucket.insert("doc_count".into(), count.into());
            bucket.extend(self.render_all(&terms.sub_aggregations, sub_aggregations)?);
            Ok(Value::from(bucket))
        });
        rendered.insert("doc_count_error_upper_bound".into(), partial.error.into());
        rendered.insert("sum_other_doc_count".into(), partial.other_doc_count.into());
        rendered.insert("buckets".into(), buckets.collect::<Result<_>>()?);
        Ok(())
    }
}

/// Formats a date or a boolean for `key_as_string` or `value_as_string`.
fn format_as_string(aggregation: &Aggregation, kind: &FieldKind, integer: i64) -> Option<Value> {
    match kind {
        FieldKind::Number(NumericKind::Date(field_format)) => {
            Some(aggregation.format.as_ref().unwrap_or(field_format).print(integer).into())
        }
        FieldKind::Number(NumericKind::Boolean) => Some((integer != 0).to_string().into()),
        _ => None,
    }
}
