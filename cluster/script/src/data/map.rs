//! Maps, in insertion, hash or sorted order. As in Java, a set is stored as the keys of a map.
//!
//! A map has two orders. A *position* counts in storage order, in which the map is written as JSON.
//! An *index* counts in iteration order, which is what a script sees. They differ only for a
//! `HashMap`.

use std::cmp::Ordering;

use indexmap::IndexMap;

use super::hash_order::HashOrder;
use super::heap::FIELD_BYTES;
use super::key::{FieldName, Key};
use super::{Heap, Value};
use crate::error::InterpResult;

/// A map's entries, in storage order.
pub(super) type Fields<'a> = IndexMap<Key<'a>, Value<'a>>;

/// A map in the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MapId(usize);

/// The order in which a script sees the keys of a map or the items of a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyOrder {
    /// `LinkedHashMap`.
    Insertion,
    /// `HashMap`. Its fields are still stored in insertion order.
    Hash,
    /// `TreeMap`.
    Sorted,
}

pub(super) struct Map<'a> {
    /// The map's JSON text, which is parsed on first access.
    unparsed: Option<&'a str>,
    fields: Fields<'a>,
    order: KeyOrder,
    hash_order: HashOrder,
}

impl<'a> Heap<'a> {
    pub fn new_map(&mut self, order: KeyOrder) -> InterpResult<MapId> {
        self.add_map(None, order)
    }

    /// A map whose hash table starts with at least this many buckets.
    pub fn new_sized_map(&mut self, order: KeyOrder, buckets: usize) -> InterpResult<MapId> {
        let map = self.new_map(order)?;
        self.maps[map.0].hash_order = HashOrder::with_buckets(buckets);
        Ok(map)
    }

    /// Creates a `HashMap` from fields whose names are distinct.
    pub fn new_record(
        &mut self,
        fields: impl Iterator<Item = (&'a str, Value<'a>)>,
    ) -> InterpResult<MapId> {
        let fields: Fields = fields.map(|(name, value)| (Key::Text(name.into()), value)).collect();
        self.budget.charge_memory(fields.len() * FIELD_BYTES)?;
        let map = self.new_map(KeyOrder::Hash)?;
        self.fill(map, fields);
        Ok(map)
    }

    pub(super) fn add_map(
        &mut self,
        unparsed: Option<&'a str>,
        order: KeyOrder,
    ) -> InterpResult<MapId> {
        self.budget.charge_memory(size_of::<Map>())?;
        let (fields, hash_order) = Default::default();
        self.maps.push(Map { unparsed, fields, order, hash_order });
        Ok(MapId(self.maps.len() - 1))
    }

    fn fill(&mut self, map: MapId, fields: Fields<'a>) {
        let map = &mut self.maps[map.0];
        if !fields.is_empty() {
            map.hash_order.grow_for(fields.len());
        }
        map.unparsed = None;
        map.fields = fields;
    }

    pub(super) fn unparsed_map(&self, map: MapId) -> Option<&'a str> {
        self.maps[map.0].unparsed
    }

    pub fn map_order(&self, map: MapId) -> KeyOrder {
        self.maps[map.0].order
    }

    /// Returns the map, after parsing it if it is still JSON text.
    fn parsed_map(&mut self, map: MapId) -> InterpResult<&mut Map<'a>> {
        if let Some(json) = self.unparsed_map(map) {
            let fields = self.read_fields(json, self.map_order(map))?;
            self.fill(map, fields);
        }
        Ok(&mut self.maps[map.0])
    }

    pub fn map_len(&mut self, map: MapId) -> InterpResult<usize> {
        Ok(self.parsed_map(map)?.fields.len())
    }

    /// Returns the field at `position` in storage order.
    pub fn stored_field(
        &mut self,
        map: MapId,
        position: usize,
    ) -> InterpResult<Option<(Value<'a>, Value<'a>)>> {
        let field = self.parsed_map(map)?.fields.get_index(position);
        Ok(field.map(|(key, value)| (key.value(), value.clone())))
    }

    /// Returns the field at `index` in iteration order.
    pub fn field(
        &mut self,
        map: MapId,
        index: usize,
    ) -> InterpResult<Option<(Value<'a>, Value<'a>)>> {
        let position = self.position_at(map, index)?;
        self.stored_field(map, position)
    }

    /// Converts an index in iteration order to a position in storage order.
    fn position_at(&mut self, map: MapId, index: usize) -> InterpResult<usize> {
        let len = self.map_len(map)?;
        if self.map_order(map) != KeyOrder::Hash || len < 2 || index >= len {
            return Ok(index);
        }
        if self.maps[map.0].hash_order.position(index).is_none() {
            let keys: Vec<_> = self.maps[map.0].fields.keys().map(Key::value).collect();
            let hashes = keys.iter().map(|key| self.hash(key)).collect::<InterpResult<Vec<_>>>()?;
            self.maps[map.0].hash_order.compute_order(&hashes);
        }
        Ok(self.maps[map.0].hash_order.position(index).unwrap_or(index))
    }

    /// Copies the fields in iteration order.
    pub fn copy_fields(&mut self, map: MapId) -> InterpResult<Vec<(Value<'a>, Value<'a>)>> {
        let len = self.map_len(map)?;
        self.budget.charge_scan(len * FIELD_BYTES)?;
        (0..len).filter_map(|index| self.field(map, index).transpose()).collect()
    }

    /// Copies the fields in storage order. Use this where the order does not affect the result,
    /// because it avoids computing the hash order.
    pub fn copy_stored_fields(&mut self, map: MapId) -> InterpResult<Vec<(Value<'a>, Value<'a>)>> {
        let len = self.map_len(map)?;
        self.budget.charge_scan(len * FIELD_BYTES)?;
        (0..len).filter_map(|index| self.stored_field(map, index).transpose()).collect()
    }

    pub fn get(&mut self, map: MapId, key: &str) -> InterpResult<Option<Value<'a>>> {
        self.budget.charge_scan(key.len())?;
        Ok(self.parsed_map(map)?.fields.get(&FieldName(key)).cloned())
    }

    /// Like `get`, but accepts a key of any type.
    pub fn lookup(&mut self, map: MapId, key: &Value<'a>) -> InterpResult<Option<Value<'a>>> {
        Ok(self.find(map, key)?.map(|position| self.maps[map.0].fields[position].clone()))
    }

    fn find(&mut self, map: MapId, key: &Value<'a>) -> InterpResult<Option<usize>> {
        if self.map_order(map) == KeyOrder::Sorted {
            return Ok(self.binary_search(map, key)?.ok());
        }
        let key = self.key(key)?;
        Ok(self.parsed_map(map)?.fields.get_index_of(&key))
    }

    /// Searches a sorted map. Returns `Ok` with the position of `target`, or `Err` with the
    /// position at which to insert it.
    fn binary_search(
        &mut self,
        map: MapId,
        target: &Value<'a>,
    ) -> InterpResult<Result<usize, usize>> {
        let mut range = 0..self.map_len(map)?;
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            let (key, _) = self.stored_field(map, middle)?.unwrap_or_default();
            match self.compare(&key, target)? {
                Ordering::Less => range.start = middle + 1,
                Ordering::Equal => return Ok(Ok(middle)),
                Ordering::Greater => range.end = middle,
            }
        }
        Ok(Err(range.start))
    }

    /// Sets a field, and returns its previous value. An existing field keeps its position.
    pub fn put(
        &mut self,
        map: MapId,
        key: &Value<'a>,
        value: Value<'a>,
    ) -> InterpResult<Option<Value<'a>>> {
        self.insert(map, key, value, HashOrder::append)
    }

    /// Like `put`, but for `compute`, `merge` and similar methods, which order a `HashMap`
    /// differently.
    pub fn put_computed(
        &mut self,
        map: MapId,
        key: &Value<'a>,
        value: Value<'a>,
    ) -> InterpResult<()> {
        self.insert(map, key, value, HashOrder::prepend).map(drop)
    }

    /// Grows a hash table as Java does at the start of `compute`, `merge` and similar methods.
    pub fn prepare_to_compute(&mut self, map: MapId) -> InterpResult<()> {
        self.parsed_map(map).map(|map| map.hash_order.grow_for(map.fields.len()))
    }

    fn insert(
        &mut self,
        map: MapId,
        key: &Value<'a>,
        value: Value<'a>,
        record_insertion: fn(&mut HashOrder, usize),
    ) -> InterpResult<Option<Value<'a>>> {
        let len = self.map_len(map)?;
        let order = self.map_order(map);
        let stored_key = self.key(key)?;
        let bytes = FIELD_BYTES + stored_key.extra_bytes();
        let sorted_position =
            if order == KeyOrder::Sorted { Some(self.binary_search(map, key)?) } else { None };

        let Map { fields, hash_order, .. } = &mut self.maps[map.0];
        let previous = match sorted_position {
            None => fields.insert(stored_key, value),
            Some(Ok(position)) => Some(std::mem::replace(&mut fields[position], value)),
            Some(Err(position)) => {
                self.budget.charge_scan((len - position) * FIELD_BYTES)?;
                fields.insert_before(position, stored_key, value).1
            }
        };

        if previous.is_none() {
            if order == KeyOrder::Hash {
                record_insertion(hash_order, len + 1);
            }
            self.budget.charge_memory(bytes)?;
        }
        Ok(previous)
    }

    pub fn put_all(&mut self, into: MapId, from: MapId) -> InterpResult<()> {
        let fields = self.copy_fields(from)?;
        self.parsed_map(into)?.hash_order.reserve(fields.len());
        fields.into_iter().try_for_each(|(key, value)| self.put(into, &key, value).map(drop))
    }

    pub fn remove(&mut self, map: MapId, key: &Value<'a>) -> InterpResult<Option<Value<'a>>> {
        self.find(map, key)?.map_or(Ok(None), |position| self.remove_position(map, position))
    }

    /// Removes the field at `index` in iteration order.
    pub(super) fn remove_field(&mut self, map: MapId, index: usize) -> InterpResult<()> {
        let position = self.position_at(map, index)?;
        self.remove_position(map, position).map(drop)
    }

    fn remove_position(&mut self, map: MapId, position: usize) -> InterpResult<Option<Value<'a>>> {
        let Map { fields, hash_order, .. } = &mut self.maps[map.0];
        let moved = fields.len() - position;
        self.budget
            .charge_scan(moved * FIELD_BYTES + hash_order.cached_len() * size_of::<usize>())?;
        hash_order.remove(position);
        Ok(fields.shift_remove_index(position).map(|(_, value)| value))
    }

    /// Keeps the fields whose flag in `keep` is true. The flags are in iteration order.
    pub(super) fn retain_fields(&mut self, map: MapId, keep: &[bool]) -> InterpResult<()> {
        self.budget.charge_scan(keep.len() * FIELD_BYTES)?;
        let mut by_position = vec![false; keep.len()];
        for index in (0..keep.len()).filter(|index| keep[*index]) {
            by_position[self.position_at(map, index)?] = true;
        }
        let Map { fields, hash_order, .. } = self.parsed_map(map)?;
        let mut keep_flags = by_position.iter();
        fields.retain(|_, _| keep_flags.next() == Some(&true));
        hash_order.retain(&by_position);
        Ok(())
    }

    pub fn clear(&mut self, map: MapId) -> InterpResult<()> {
        let map = self.parsed_map(map)?;
        map.fields = Fields::new();
        map.hash_order.retain(&[]);
        Ok(())
    }
}
