//! Maps. Their keys are strings, as in JSON, so 7 and '7' are one key.

use indexmap::IndexMap;

use super::heap::FIELD_BYTES;
use super::{Heap, Text, Value};
use crate::error::Outcome;

/// A map's contents, in order.
pub type Fields<'a> = IndexMap<Text<'a>, Value<'a>>;

/// A map in the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MapId(usize);

#[derive(Default)]
pub(super) struct Map<'a> {
    /// The JSON text, until the script first looks inside.
    unread: Option<&'a str>,
    fields: Fields<'a>,
    /// Whether it is in the order of its keys, rather than of insertion.
    sorted: bool,
}

impl<'a> Heap<'a> {
    pub fn new_map(&mut self, fields: Fields<'a>) -> Outcome<MapId> {
        self.budget.allocate(fields.len() * FIELD_BYTES)?;
        self.add_map(Map { fields, ..Map::default() })
    }

    pub fn new_sorted_map(&mut self) -> Outcome<MapId> {
        self.add_map(Map { sorted: true, ..Map::default() })
    }

    pub(super) fn new_unread_map(&mut self, json: &'a str) -> Outcome<MapId> {
        self.add_map(Map { unread: Some(json), ..Map::default() })
    }

    fn add_map(&mut self, map: Map<'a>) -> Outcome<MapId> {
        self.budget.allocate(size_of::<Map>())?;
        self.maps.push(map);
        Ok(MapId(self.maps.len() - 1))
    }

    pub(super) fn unread_map(&self, map: MapId) -> Option<&'a str> {
        self.maps[map.0].unread
    }

    pub fn fields(&mut self, map: MapId) -> Outcome<&Fields<'a>> {
        Ok(self.fields_mut(map)?)
    }

    pub(super) fn fields_mut(&mut self, map: MapId) -> Outcome<&mut Fields<'a>> {
        if let Some(json) = self.unread_map(map) {
            self.maps[map.0] = Map { fields: self.read_fields(json)?, ..Map::default() };
        }
        Ok(&mut self.maps[map.0].fields)
    }

    /// The field in position `index`, for walks that need the heap between one field and the next.
    pub fn field(&mut self, map: MapId, index: usize) -> Outcome<Option<(Text<'a>, Value<'a>)>> {
        Ok(self.fields(map)?.get_index(index).map(|(key, value)| (key.clone(), value.clone())))
    }

    pub fn copy_fields(&mut self, map: MapId) -> Outcome<Vec<(Text<'a>, Value<'a>)>> {
        let len = self.fields(map)?.len();
        self.budget.scan(len * FIELD_BYTES)?;
        Ok(self.fields(map)?.iter().map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    /// The key that `value` stands for.
    pub fn key(&mut self, value: &Value<'a>) -> Outcome<Text<'a>> {
        match value {
            Value::Null | Value::List(_) | Value::Set(_) | Value::Map(_) => {
                Err(value.mismatch("String"))
            }
            _ => self.display(value),
        }
    }

    pub fn get(&mut self, map: MapId, key: &str) -> Outcome<Option<Value<'a>>> {
        self.budget.scan(key.len())?;
        Ok(self.fields(map)?.get(key).cloned())
    }

    /// As `get`, for any value. Null can be looked for, although it cannot be a key.
    pub fn lookup(&mut self, map: MapId, key: &Value<'a>) -> Outcome<Option<Value<'a>>> {
        let Some(index) = self.position_of_key(map, key)? else { return Ok(None) };
        Ok(Some(self.fields(map)?[index].clone()))
    }

    pub(super) fn position_of_key(
        &mut self,
        map: MapId,
        key: &Value<'a>,
    ) -> Outcome<Option<usize>> {
        if key.is_null() {
            return Ok(None);
        }
        let key = self.key(key)?;
        self.budget.scan(key.len())?;
        Ok(self.fields(map)?.get_index_of(&*key))
    }

    /// Returns the value that was replaced. A field that exists keeps its position.
    pub fn put(
        &mut self,
        map: MapId,
        key: Text<'a>,
        value: Value<'a>,
    ) -> Outcome<Option<Value<'a>>> {
        self.budget.scan(key.len())?;
        let previous = if self.maps[map.0].sorted {
            let len = self.fields(map)?.len();
            self.budget.scan(key.len() * (len + 1).ilog2() as usize)?;
            let order = |a: &Text<'a>, _: &_, b: &Text<'a>, _: &_| str::cmp(a, b);
            let (index, previous) = self.fields_mut(map)?.insert_sorted_by(key, value, order);
            self.budget.scan(if previous.is_none() { (len - index) * FIELD_BYTES } else { 0 })?;
            previous
        } else {
            self.fields_mut(map)?.insert(key, value)
        };
        if previous.is_none() {
            self.budget.allocate(FIELD_BYTES)?;
        }
        Ok(previous)
    }

    pub fn put_all(&mut self, into: MapId, from: MapId) -> Outcome<()> {
        let fields = self.copy_fields(from)?;
        fields.into_iter().try_for_each(|(key, value)| self.put(into, key, value).map(drop))
    }

    pub fn remove(&mut self, map: MapId, key: &Value<'a>) -> Outcome<Option<Value<'a>>> {
        let Some(index) = self.position_of_key(map, key)? else { return Ok(None) };
        let moved = self.fields(map)?.len() - index;
        self.budget.scan(moved * FIELD_BYTES)?;
        Ok(self.fields_mut(map)?.shift_remove_index(index).map(|(_, value)| value))
    }

    pub fn clear(&mut self, map: MapId) {
        self.maps[map.0] = Map { sorted: self.maps[map.0].sorted, ..Map::default() };
    }
}
