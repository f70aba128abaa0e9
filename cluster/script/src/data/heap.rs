//! The arena that holds the lists, maps and objects of one run.
//!
//! Values refer to these by index. Two values can therefore alias one list, cycles need no garbage
//! collector, and dropping the arena never recurses. Nothing is freed before the run ends, and
//! every allocation is charged to the budget.

use std::collections::BTreeMap;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::list::List;
use super::map::Map;
use super::value::DIGIT_COST_BYTES;
use super::{Budget, Decimal, Object, Text, Value};
use crate::error::InterpResult;

pub(super) const ITEM_BYTES: usize = size_of::<Value>();
/// The size of a map entry: its key and value, and the hash and index that the map stores for it.
pub(super) const FIELD_BYTES: usize = size_of::<(Text, Value, u64, usize)>();
/// The two reference counts in front of a shared string.
const TEXT_HEADER_BYTES: usize = size_of::<[usize; 2]>();

/// The initial capacity for maps: `ctx`, `params`, the document and a few nested objects.
const TYPICAL_MAPS: usize = 6;

/// The arena of one run, with its budget and its other mutable state.
pub struct Heap<'a> {
    pub budget: Budget,
    /// Whether values convert, compare and print as in Groovy rather than as in Painless.
    pub groovy: bool,
    pub rng: Xoshiro256PlusPlus,
    /// The regular expressions in use, keyed by source, so that a loop compiles each only once.
    pub patterns: BTreeMap<Box<str>, Value<'a>>,
    pub(super) lists: Vec<List<'a>>,
    pub(super) maps: Vec<Map<'a>>,
    pub(super) objects: Vec<Object<'a>>,
}

impl<'a> Heap<'a> {
    pub fn new(budget: Budget, seed: [u8; 32], groovy: bool) -> Self {
        Heap {
            budget,
            groovy,
            rng: SeedableRng::from_seed(seed),
            patterns: BTreeMap::new(),
            lists: Vec::new(),
            maps: Vec::with_capacity(TYPICAL_MAPS),
            objects: Vec::new(),
        }
    }

    pub fn new_text(&mut self, text: &str) -> InterpResult<Text<'a>> {
        self.budget.charge_memory(TEXT_HEADER_BYTES + text.len())?;
        Ok(Text::Shared(text.into()))
    }

    pub fn new_decimal(&mut self, decimal: Decimal) -> InterpResult<Value<'a>> {
        self.charge_decimal(&decimal)?;
        self.budget
            .charge_memory(TEXT_HEADER_BYTES + size_of::<Decimal>() + decimal.approx_digits())?;
        Ok(Value::Decimal(decimal.into()))
    }

    /// Charges for one operation on a `BigDecimal`.
    pub fn charge_decimal(&mut self, decimal: &Decimal) -> InterpResult<()> {
        self.budget.charge_scan(decimal.approx_digits() * DIGIT_COST_BYTES)
    }

    /// Charges for copying or moving `count` items.
    pub fn charge_item_scan(&mut self, count: usize) -> InterpResult<()> {
        self.budget.charge_scan(count.saturating_mul(ITEM_BYTES))
    }

    /// Charges for allocating `count` items.
    pub fn charge_item_memory(&mut self, count: usize) -> InterpResult<()> {
        self.budget.charge_memory(count.saturating_mul(ITEM_BYTES))
    }
}
