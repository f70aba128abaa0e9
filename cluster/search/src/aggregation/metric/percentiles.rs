//! `percentiles` and its inverse, `percentile_ranks`.

use std::rc::Rc;

use pawl_proto::PartialAggregation;
use serde_json::Value;

use super::quantiles::Quantiles;
use crate::aggregation::aggregator::{Aggregator, Parents, SegmentView, Shard};
use crate::aggregation::column::ValueReader;
use crate::aggregation::definition::{Definition, ParseContext, Partials, Siblings, check_list};
use crate::aggregation::doc_set::Batch;
use crate::aggregation::field::{Expected, Field};
use crate::aggregation::limits::MAX_COMPRESSION;
use crate::aggregation::render::Renderer;
use crate::json::{self, JsonOptions};
use crate::number_format::java_double;
use crate::{Error, Result};

const DEFAULT_PERCENTS: [f64; 7] = [1.0, 5.0, 25.0, 50.0, 75.0, 95.0, 99.0];
/// Also the lowest `compression` that takes effect, so that the stated error always holds.
const DEFAULT_COMPRESSION: f64 = 100.0;

pub(in crate::aggregation) struct Percentiles {
    field: Field,
    /// Whether `keys` are values to rank, rather than percents.
    is_ranks: bool,
    keys: Vec<f64>,
    is_keyed: bool,
    /// The size of the t-digest.
    k: u16,
}

struct PercentilesAggregator {
    percentiles: Rc<Percentiles>,
    reader: ValueReader,
    /// Indexed by the parent's bucket ordinal.
    distributions: Vec<Quantiles>,
}

impl Percentiles {
    /// `body` is the object that `options` reads.
    pub fn parse(
        is_ranks: bool,
        body: &Value,
        options: &mut JsonOptions<'_>,
        context: &ParseContext<'_>,
    ) -> Result<Self> {
        let mut keys = match is_ranks {
            true => parse_numbers("values", options.required("values")?)?,
            // Unlike other options, this one may not be null.
            false => match options.take("percents").or(body.get("percents")) {
                Some(percents) => parse_numbers("percents", percents)?,
                None => DEFAULT_PERCENTS.into(),
            },
        };
        if let Some(percent) = keys.iter().find(|it| !is_ranks && !(0.0..=100.0).contains(*it)) {
            let percent = java_double(*percent);
            return Err(Error::illegal(format!("percent must be in [0,100], got [{percent}]")));
        }
        keys.sort_by(f64::total_cmp);
        keys.dedup();

        let mut compression = options.parsed("compression")?;
        if let Some(tdigest) = options.take("tdigest") {
            let mut tdigest = JsonOptions::new("tdigest", tdigest)?;
            compression = tdigest.parsed("compression")?;
            tdigest.ignore(&["execution_hint"]);
            tdigest.finish()?;
        }
        let compression = compression.unwrap_or(DEFAULT_COMPRESSION);
        if !(0.0..).contains(&compression) {
            return Err(Error::illegal(format!(
                "[compression] must be greater than or equal to 0. Found [{}]",
                java_double(compression)
            )));
        }
        Ok(Self {
            field: Field::parse(options, Expected::Numbers, context)?,
            is_ranks,
            keys,
            is_keyed: options.parsed("keyed")?.unwrap_or(true),
            // Twice the compression keeps the error in the middle of the distribution below 1%.
            k: (2.0 * compression.clamp(DEFAULT_COMPRESSION, MAX_COMPRESSION)) as u16,
        })
    }

    fn value(&self, quantiles: &mut Quantiles, key: f64) -> Option<f64> {
        match self.is_ranks {
            true => quantiles.rank(key).map(|fraction| 100.0 * fraction),
            false => quantiles.quantile(key / 100.0),
        }
    }
}

fn parse_numbers(name: &str, list: &Value) -> Result<Vec<f64>> {
    let parse = |item| {
        let number = json::text(name, item)?.parse().ok().filter(|it: &f64| it.is_finite());
        number.ok_or_else(|| Error::parsing(format!("[{name}] must be an array of numbers")))
    };
    check_list(name, json::as_list(list).len())?;
    json::as_list(list).iter().map(parse).collect()
}

impl Definition for Percentiles {
    fn type_name(&self) -> &'static str {
        if self.is_ranks { "tdigest_percentile_ranks" } else { "tdigest_percentiles" }
    }

    fn aggregator(self: Rc<Self>, _: &Siblings, _: Parents) -> Box<dyn Aggregator> {
        let reader = ValueReader::default();
        Box::new(PercentilesAggregator { percentiles: self, reader, distributions: Vec::new() })
    }

    fn render(&self, partials: &Partials<'_>, _: &Siblings, out: &mut Renderer) -> Result<()> {
        let mut quantiles = Quantiles::merge(partials, self.k)?;
        let write_all = |out: &mut Renderer| {
            for key in &self.keys {
                let value = self.value(&mut quantiles, *key);
                let write = |name: &str, out: &mut Renderer| {
                    out.key(name).real(value);
                    let text = value.and_then(|value| self.field.print(value));
                    out.optional(&format!("{name}_as_string"), text);
                };
                if self.is_keyed {
                    write(&java_double(*key), out);
                    continue;
                }
                out.object(|out| {
                    out.key("key").real(*key);
                    write("value", out);
                    Ok(())
                })?;
            }
            Ok(())
        };
        out.key("values");
        if self.is_keyed { out.object(write_all) } else { out.array(write_all) }
    }

    fn sort_value(&self, property: Option<&str>, partials: &Partials<'_>) -> Option<f64> {
        let key = property?.parse().ok().filter(|key| self.keys.contains(key))?;
        let quantiles = Quantiles::merge(partials, self.k).ok();
        Some(quantiles.and_then(|mut it| self.value(&mut it, key)).unwrap_or(f64::NAN))
    }
}

impl Aggregator for PercentilesAggregator {
    fn start_segment(&mut self, view: &SegmentView, _: &Shard<'_>) -> Result<()> {
        self.reader = ValueReader::open(&self.percentiles.field, view.segment()?)?;
        Ok(())
    }

    fn collect(&mut self, batch: Batch<'_>, shard: &Shard<'_>) -> Result<()> {
        shard.cover(&mut self.distributions, batch.parents)?;
        let to_real = self.percentiles.field.to_real();
        self.reader.read(batch.docs, |values| {
            values.for_each(|row, code| {
                let quantiles = &mut self.distributions[batch.parents[row] as usize];
                let bytes_before = quantiles.size_bytes();
                quantiles.insert(to_real(code), self.percentiles.k);
                shard.recharge(bytes_before, quantiles.size_bytes())
            })
        })
    }

    fn results(&mut self, parents: &[u32], shard: &Shard<'_>) -> Result<Vec<PartialAggregation>> {
        let result = |parent: &u32| match self.distributions.get_mut(*parent as usize) {
            Some(quantiles) => shard.charge(quantiles.size_bytes()).map(|()| quantiles.serialize()),
            None => Ok(PartialAggregation::default()),
        };
        parents.iter().map(result).collect()
    }
}
