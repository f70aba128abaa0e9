//! The arena for one run's lists and maps.
//!
//! Values name them by index. Two values can therefore alias one list, a cycle needs no collector,
//! and dropping the arena never recurses. Everything that grows it is charged to the budget.

use indexmap::IndexMap;

use super::{Budget, Text, Value};
use crate::error::{Fault, Outcome, UNSUPPORTED_OPERATION};

pub(super) const ITEM_BYTES: usize = size_of::<Value>();
/// A key and a value, with the hash and the index that the map keeps for them.
pub(super) const FIELD_BYTES: usize = size_of::<(Text, Value, u64, usize)>();
/// The two reference counts in front of a shared string.
const TEXT_HEADER_BYTES: usize = size_of::<[usize; 2]>();

/// A map's contents, in the order of insertion.
pub type Fields<'a> = IndexMap<Text<'a>, Value<'a>>;

/// A list in the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListId(usize);

/// A map in the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MapId(usize);

/// An element of an `entrySet()`, in the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryId(usize);

/// A field as it was when `entrySet()` listed it.
#[derive(Clone)]
pub struct Entry<'a> {
    pub map: MapId,
    pub key: Text<'a>,
    pub value: Value<'a>,
}

#[derive(Default)]
struct List<'a> {
    /// The JSON text, until the script first looks inside.
    unread: Option<&'a str>,
    items: Vec<Value<'a>>,
    is_view: bool,
}

#[derive(Default)]
struct Map<'a> {
    /// The JSON text, until the script first looks inside.
    unread: Option<&'a str>,
    fields: Fields<'a>,
}

/// The arena, and the budget that pays for it.
pub struct Heap<'a> {
    pub budget: Budget,
    lists: Vec<List<'a>>,
    maps: Vec<Map<'a>>,
    entries: Vec<Entry<'a>>,
}

impl<'a> Heap<'a> {
    pub fn new(budget: Budget) -> Self {
        Heap { budget, lists: Vec::new(), maps: Vec::new(), entries: Vec::new() }
    }

    pub fn new_text(&mut self, text: &str) -> Outcome<Text<'a>> {
        self.budget.allocate(TEXT_HEADER_BYTES + text.len())?;
        Ok(Text::Shared(text.into()))
    }

    pub fn new_list(&mut self, items: Vec<Value<'a>>) -> Outcome<ListId> {
        self.add_list(List { items, ..List::default() })
    }

    /// A copy of what Java would show as a live view. It refuses changes, because they would not
    /// reach the original.
    pub fn new_view(&mut self, items: Vec<Value<'a>>) -> Outcome<ListId> {
        self.add_list(List { items, is_view: true, unread: None })
    }

    pub(super) fn new_unread_list(&mut self, json: &'a str) -> Outcome<ListId> {
        self.add_list(List { unread: Some(json), ..List::default() })
    }

    fn add_list(&mut self, list: List<'a>) -> Outcome<ListId> {
        self.budget.allocate(size_of::<List>() + list.items.len() * ITEM_BYTES)?;
        self.lists.push(list);
        Ok(ListId(self.lists.len() - 1))
    }

    pub(super) fn unread_list(&self, list: ListId) -> Option<&'a str> {
        self.lists[list.0].unread
    }

    pub fn items(&mut self, list: ListId) -> Outcome<&[Value<'a>]> {
        if let Some(json) = self.unread_list(list) {
            self.lists[list.0] = List { items: self.read_items(json)?, ..List::default() };
        }
        Ok(&self.lists[list.0].items)
    }

    /// For changes in place. Growth goes through `insert`, which pays for it.
    pub fn items_mut(&mut self, list: ListId) -> Outcome<&mut Vec<Value<'a>>> {
        self.items(list)?;
        let list = &mut self.lists[list.0];
        if list.is_view {
            let message = "the result of keySet, values, entrySet or subList cannot be changed; \
                           copy it with new ArrayList(...)";
            return Err(Fault::new(UNSUPPORTED_OPERATION, message));
        }
        Ok(&mut list.items)
    }

    pub fn len(&mut self, list: ListId) -> Outcome<usize> {
        Ok(self.items(list)?.len())
    }

    pub fn item(&mut self, list: ListId, index: usize) -> Outcome<Option<Value<'a>>> {
        Ok(self.items(list)?.get(index).cloned())
    }

    /// Charges for copying or moving `count` items.
    pub fn scan_items(&mut self, count: usize) -> Outcome<()> {
        self.budget.scan(count.saturating_mul(ITEM_BYTES))
    }

    pub fn copy_items(&mut self, list: ListId) -> Outcome<Vec<Value<'a>>> {
        let len = self.len(list)?;
        self.scan_items(len)?;
        Ok(self.items(list)?.to_vec())
    }

    /// Inserts `items` before `index`, which is at most the list's length.
    pub fn insert(&mut self, list: ListId, index: usize, items: &[Value<'a>]) -> Outcome<()> {
        let moved = self.len(list)? - index;
        self.scan_items(moved)?;
        self.budget.allocate(items.len() * ITEM_BYTES)?;
        self.items_mut(list)?.splice(index..index, items.iter().cloned());
        Ok(())
    }

    pub fn new_map(&mut self, fields: Fields<'a>) -> Outcome<MapId> {
        self.budget.allocate(fields.len() * FIELD_BYTES)?;
        self.add_map(Map { fields, unread: None })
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

    fn fields_mut(&mut self, map: MapId) -> Outcome<&mut Fields<'a>> {
        if let Some(json) = self.unread_map(map) {
            self.maps[map.0] = Map { fields: self.read_fields(json)?, unread: None };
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

    pub fn get(&mut self, map: MapId, key: &str) -> Outcome<Option<Value<'a>>> {
        self.budget.scan(key.len())?;
        Ok(self.fields(map)?.get(key).cloned())
    }

    /// Returns the value that was replaced. A field that exists keeps its position.
    pub fn put(
        &mut self,
        map: MapId,
        key: Text<'a>,
        value: Value<'a>,
    ) -> Outcome<Option<Value<'a>>> {
        self.budget.scan(key.len())?;
        let previous = self.fields_mut(map)?.insert(key, value);
        if previous.is_none() {
            self.budget.allocate(FIELD_BYTES)?;
        }
        Ok(previous)
    }

    pub fn remove(&mut self, map: MapId, key: &str) -> Outcome<Option<Value<'a>>> {
        self.budget.scan(key.len())?;
        let fields = self.fields_mut(map)?;
        let Some((index, _, value)) = fields.shift_remove_full(key) else { return Ok(None) };
        let moved = fields.len() - index;
        self.budget.scan(moved * FIELD_BYTES)?;
        Ok(Some(value))
    }

    pub fn clear(&mut self, map: MapId) {
        self.maps[map.0] = Map::default();
    }

    pub fn entry_set(&mut self, map: MapId) -> Outcome<ListId> {
        let fields = self.copy_fields(map)?;
        self.budget.allocate(fields.len() * size_of::<Entry>())?;
        let first = self.entries.len();
        self.entries.extend(fields.into_iter().map(|(key, value)| Entry { map, key, value }));
        let ids = first..self.entries.len();
        self.new_view(ids.map(|id| Value::Entry(EntryId(id))).collect())
    }

    pub fn entry(&self, entry: EntryId) -> Entry<'a> {
        self.entries[entry.0].clone()
    }

    /// Writes through to the entry's map, unless the field has left it. Returns the old value.
    pub fn set_entry(&mut self, entry: EntryId, value: Value<'a>) -> Outcome<Value<'a>> {
        let Entry { map, key, .. } = self.entry(entry);
        if self.get(map, &key)?.is_some() {
            self.put(map, key, value.clone())?;
        }
        Ok(std::mem::replace(&mut self.entries[entry.0].value, value))
    }
}
