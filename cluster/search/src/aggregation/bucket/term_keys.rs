//! Gives each distinct value of a `terms` aggregation a key number.

use bytes::Bytes;
use pawl_proto::Scalar;
use pawl_proto::scalar::Value;

use super::buckets::{NO_KEY, Numbered};
use super::term_filter::TermFilter;
use crate::aggregation::aggregator::Shard;
use crate::aggregation::column::{TermLookup, ValueReader};
use crate::aggregation::field::Field;
use crate::index::{Column, dense_ordinal};
use crate::{Result, scalar};

/// If a numeric column spans at most this many codes, their keys are found without hashing.
const MAX_DENSE_CODES: u64 = 1 << 16;
/// The memory of a key, apart from the bytes of its term.
const KEY_BYTES: usize = 64;
/// Marks a value that has not been seen in this segment.
const UNSEEN: u32 = NO_KEY - 1;

/// The keys of one partition. Only one of `terms` and `codes` is used, by the type of the field.
#[derive(Default)]
pub(super) struct TermKeys {
    terms: Numbered<Bytes>,
    codes: Numbered<i64>,
    /// The key number of each [`dense_ordinal`] of the segment. Empty if there would be too many.
    by_dense_ordinal: Vec<u32>,
    min_code: i64,
    lookup: Option<TermLookup>,
}

impl TermKeys {
    pub fn start_segment(&mut self, reader: &ValueReader, shard: &Shard<'_>) -> Result<()> {
        let (min_code, spread) = reader.min_and_spread();
        self.min_code = min_code;
        self.lookup = TermLookup::new(&reader.column);
        self.by_dense_ordinal.clear();
        if spread < MAX_DENSE_CODES || matches!(reader.column, Column::Terms(_)) {
            shard.charge_for_segment(spread as usize * size_of::<u32>())?;
            self.by_dense_ordinal.resize(spread as usize + 2, UNSEEN);
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.terms.len() + self.codes.len()
    }

    /// Returns the key number of a code or term ordinal, or of the missing value.
    #[inline]
    pub fn number(
        &mut self,
        code: Option<i64>,
        field: &Field,
        filter: &TermFilter,
        shard: &Shard<'_>,
    ) -> Result<u32> {
        if self.by_dense_ordinal.is_empty() {
            return self.look_up(code, field, filter, shard);
        }
        let at = dense_ordinal(self.min_code, code);
        if self.by_dense_ordinal[at] == UNSEEN {
            self.by_dense_ordinal[at] = self.look_up(code, field, filter, shard)?;
        }
        Ok(self.by_dense_ordinal[at])
    }

    pub fn value(&self, key: u32, field: &Field) -> Scalar {
        match field.numeric() {
            Some(numeric) => numeric.decode(self.codes[key as usize]),
            None => Scalar { value: Some(Value::Bytes(self.terms[key as usize].clone())) },
        }
    }

    fn look_up(
        &mut self,
        code: Option<i64>,
        field: &Field,
        filter: &TermFilter,
        shard: &Shard<'_>,
    ) -> Result<u32> {
        if let Some(numeric) = field.numeric() {
            let missing = || field.missing.as_ref().map(|it| numeric.bounds_of(it).0 as i64);
            let Some(code) = code.or_else(missing) else { return Ok(NO_KEY) };
            return match self.codes.get_index_of(&code) {
                Some(key) => Ok(key as u32),
                None if !filter.accepts(&numeric.decode(code)) => Ok(NO_KEY),
                None => shard.charge(KEY_BYTES).map(|()| self.codes.insert_full(code).0 as u32),
            };
        }

        let term = match code.zip(self.lookup.as_mut()) {
            Some((ordinal, lookup)) => Some(lookup.term(ordinal as usize, shard)?),
            None => field.missing.as_ref().and_then(scalar::as_bytes),
        };
        let Some(term) = term else { return Ok(NO_KEY) };
        if let Some(key) = self.terms.get_index_of(term) {
            return Ok(key as u32);
        }
        let term = Bytes::copy_from_slice(term);
        if !filter.accepts(&Scalar { value: Some(Value::Bytes(term.clone())) }) {
            return Ok(NO_KEY);
        }
        shard.charge(KEY_BYTES + term.len())?;
        Ok(self.terms.insert_full(term).0 as u32)
    }
}
