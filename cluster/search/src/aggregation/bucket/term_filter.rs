//! The `include` and `exclude` options of `terms`.

use pawl_proto::Scalar;
use serde_json::Value;

use crate::aggregation::field::Field;
use crate::json::{self, JsonOptions};
use crate::mapping::{FieldKind, real_code};
use crate::query::regexp::{self, RegexpSyntax, TermPattern};
use crate::{Error, Result, scalar};

/// The seed with which Elasticsearch hashes a term to choose its partition.
const PARTITION_SEED: u32 = 31;

pub(super) struct TermFilter {
    include: Option<TermSet>,
    exclude: Option<TermSet>,
}

enum TermSet {
    /// Sorted, for binary search.
    Values(Vec<Scalar>),
    Pattern(TermPattern),
    Partition {
        partition: i64,
        count: i64,
    },
}

impl TermFilter {
    pub fn parse(options: &mut JsonOptions<'_>, field: &Field) -> Result<Self> {
        let mut parse = |name| options.take(name).map(|it| TermSet::parse(name, it, field));
        let filter =
            Self { include: parse("include").transpose()?, exclude: parse("exclude").transpose()? };
        match (&filter.include, &filter.exclude) {
            (Some(TermSet::Partition { .. }), Some(_)) | (_, Some(TermSet::Partition { .. })) => {
                Err(Error::illegal(
                    "Cannot specify any excludes when using a partition-based include",
                ))
            }
            _ => Ok(filter),
        }
    }

    pub fn accepts(&self, key: &Scalar) -> bool {
        self.include.as_ref().is_none_or(|set| set.contains(key))
            && !self.exclude.as_ref().is_some_and(|set| set.contains(key))
    }
}

impl TermSet {
    fn parse(name: &str, body: &Value, field: &Field) -> Result<Self> {
        match body {
            Value::Array(items) => {
                let values = items.iter().map(|item| field.parse_value(&json::text(name, item)?));
                let mut values = values.collect::<Result<Vec<_>>>()?;
                values.sort_by(scalar::compare);
                Ok(Self::Values(values))
            }
            Value::Object(_) => {
                let mut options = JsonOptions::new(name, body)?;
                let partition = options.parsed("partition")?;
                let count = options.parsed("num_partitions")?;
                options.finish()?;
                match partition.zip(count) {
                    Some((partition, count)) if (0..count).contains(&partition) => {
                        Ok(Self::Partition { partition, count })
                    }
                    _ => Err(Error::illegal(format!(
                        "[{name}] needs a [partition] that is at least 0, and below [num_partitions]"
                    ))),
                }
            }
            _ if !matches!(field.kind, FieldKind::Keyword { .. }) => Err(Error::illegal(format!(
                "A regular expression in [{name}] can only be applied to a keyword field. Use an \
                 array of values for [{}].",
                field.path
            ))),
            _ => regexp::compile(&json::text(name, body)?, RegexpSyntax::default())
                .map(Self::Pattern),
        }
    }

    fn contains(&self, key: &Scalar) -> bool {
        match self {
            Self::Values(values) => values.binary_search_by(|it| scalar::compare(it, key)).is_ok(),
            Self::Pattern(pattern) => {
                scalar::as_bytes(key).is_some_and(|term| pattern.is_match(term))
            }
            Self::Partition { partition, count } => {
                partition_hash(key).rem_euclid(*count) == *partition
            }
        }
    }
}

/// Elasticsearch's hash, so that each term is in the same partition as it is there.
fn partition_hash(key: &Scalar) -> i64 {
    if let Some(term) = scalar::as_bytes(key) {
        return murmur3::murmur3_32_of_slice(term, PARTITION_SEED).cast_signed().into();
    }
    let mut bits = match scalar::as_integer(key) {
        Some(integer) => integer as u64,
        None => real_code(scalar::as_real(key).unwrap_or(0.0)).cast_unsigned(),
    };
    bits = (bits ^ bits >> 32).wrapping_mul(0x4cd6_944c_5cc2_0b6d);
    bits = (bits ^ bits >> 29).wrapping_mul(0xfc12_c5b1_9d32_59e9);
    (bits ^ bits >> 32).cast_signed()
}
