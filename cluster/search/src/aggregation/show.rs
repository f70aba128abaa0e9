//! The `aggregations` of an answer.

use pawl_proto::{Bucket, Partial};
use serde_json::{Map, Value};

use super::merge::{NOTHING, merge};
use super::{Aggregation, Aggregations, Method, Terms};
use crate::limits::BUCKETS;
use crate::mapping::{Kind, Numeric};
use crate::{Error, Mapping, Result, scalar};

type Object = Map<String, Value>;

struct Shower<'a> {
    mappings: &'a [&'a Mapping],
    /// Whether each aggregation's name has its type before it, as typed clients ask.
    has_typed_keys: bool,
    buckets: usize,
}

impl Aggregations {
    /// Merges what the lanes have found. `mappings` are those of their indices.
    pub fn show(
        &self,
        lanes: Vec<Vec<Partial>>,
        mappings: &[&Mapping],
        has_typed_keys: bool,
    ) -> Result<Object> {
        let mut sums = Vec::new();
        lanes.into_iter().for_each(|partials| merge(&mut sums, partials));
        Shower { mappings, has_typed_keys, buckets: 0 }.all(self, sums)
    }
}

pub(super) fn too_many_buckets(limit: usize) -> Error {
    let reason =
        format!("Trying to create too many buckets. Must be less than or equal to: [{limit}].");
    Error::invalid("too_many_buckets_exception", reason)
}

impl Shower<'_> {
    fn all(&mut self, aggregations: &Aggregations, partials: Vec<Partial>) -> Result<Object> {
        let partials = partials.into_iter().chain(std::iter::repeat(NOTHING));
        aggregations.0.iter().zip(partials).map(|(it, partial)| self.one(it, partial)).collect()
    }

    fn one(&mut self, aggregation: &Aggregation, partial: Partial) -> Result<(String, Value)> {
        let (kind, mut shown) = (aggregation.kind(self.mappings)?, Object::new());
        shown.extend(aggregation.meta.clone().map(|meta| ("meta".into(), meta)));
        let type_name = match &aggregation.method {
            Method::Metric(metric) => {
                let value = metric.value(&partial);
                let label = value.and_then(|value| label(aggregation, &kind, value as i64));
                shown.insert("value".into(), value.into());
                shown.extend(label.map(|label| ("value_as_string".into(), label)));
                format!("{metric:?}").to_lowercase()
            }
            Method::Terms(terms) => {
                self.terms(aggregation, terms, &kind, partial, &mut shown)?;
                match *kind {
                    Kind::Number(Numeric::Float { .. } | Numeric::Scaled { .. }) => "dterms".into(),
                    Kind::Number(_) => "lterms".into(),
                    _ => "sterms".into(),
                }
            }
        };
        let name = &aggregation.name;
        Ok((
            if self.has_typed_keys { format!("{type_name}#{name}") } else { name.clone() },
            shown.into(),
        ))
    }

    fn terms(
        &mut self,
        aggregation: &Aggregation,
        terms: &Terms,
        kind: &Kind,
        mut partial: Partial,
        shown: &mut Object,
    ) -> Result<()> {
        partial.buckets.retain(|bucket| bucket.count >= terms.min_count);
        terms.keep_best(&mut partial, terms.size);
        self.buckets += partial.buckets.len();
        if self.buckets > BUCKETS {
            return Err(too_many_buckets(BUCKETS));
        }
        let buckets = partial.buckets.into_iter().map(|Bucket { key, count, inner }| {
            let label =
                scalar::as_whole(&key).and_then(|whole| label(aggregation, kind, whole as i64));
            let mut bucket = Object::from_iter([("key".into(), kind.show(&key))]);
            bucket.extend(label.map(|label| ("key_as_string".into(), label)));
            bucket.insert("doc_count".into(), count.into());
            bucket.extend(self.all(&terms.inner, inner)?);
            Ok(Value::from(bucket))
        });
        shown.insert("doc_count_error_upper_bound".into(), partial.error.into());
        shown.insert("sum_other_doc_count".into(), partial.other.into());
        shown.insert("buckets".into(), buckets.collect::<Result<_>>()?);
        Ok(())
    }
}

/// A date or a boolean as text.
fn label(aggregation: &Aggregation, kind: &Kind, whole: i64) -> Option<Value> {
    match kind {
        Kind::Number(Numeric::Date(own)) => {
            Some(aggregation.format.as_ref().unwrap_or(own).write(whole).into())
        }
        Kind::Number(Numeric::Boolean) => Some((whole != 0).to_string().into()),
        _ => None,
    }
}
