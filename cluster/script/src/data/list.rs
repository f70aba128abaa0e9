//! Lists, arrays, sets, and the views that write through to a map or to another list.

use std::ops::Range;

use super::{Heap, KeyOrder, MapEntry, MapId, Object, Type, Value};
use crate::error::{CONCURRENT_MODIFICATION, Fault, InterpResult, UNSUPPORTED_OPERATION};

/// A list or a set in the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListId(usize);

/// The part of each map entry that a view exposes.
#[derive(Clone, Copy, Debug)]
pub enum ViewKind {
    Keys,
    Values,
    Entries,
}

/// The representation of a list or a set. Only `Plain` and `Array` use `List::items`.
#[derive(Clone, Copy)]
enum ListRepr<'a> {
    /// JSON text that is parsed on first access, and the key order for any maps inside it.
    Unparsed(&'a str, KeyOrder),
    Plain,
    /// An array. Stored items are converted to this element type.
    Array(Type),
    /// A set, stored as the keys of a private map.
    Set(MapId),
    /// The result of `keySet`, `values` or `entrySet`.
    View(MapId, ViewKind),
    /// The result of `subList`. `parent` is never a sublist itself.
    SubList {
        parent: ListId,
        start: usize,
        len: usize,
    },
}

pub(super) struct List<'a> {
    repr: ListRepr<'a>,
    items: Vec<Value<'a>>,
}

impl<'a> Heap<'a> {
    pub fn new_list(&mut self, items: Vec<Value<'a>>) -> InterpResult<ListId> {
        self.add_list(ListRepr::Plain, items)
    }

    pub fn new_array(&mut self, element: Type, items: Vec<Value<'a>>) -> InterpResult<Value<'a>> {
        let items = self.assign_all(element, items)?;
        self.add_list(ListRepr::Array(element), items).map(Value::List)
    }

    pub fn new_set(&mut self, items: Vec<Value<'a>>, order: KeyOrder) -> InterpResult<Value<'a>> {
        self.new_map(order).and_then(|map| self.new_set_in(map, items))
    }

    /// Creates a set that stores its items in `map`, which must be newly created.
    pub fn new_set_in(&mut self, map: MapId, items: Vec<Value<'a>>) -> InterpResult<Value<'a>> {
        items.iter().try_for_each(|item| self.put(map, item, Value::Null).map(drop))?;
        self.add_list(ListRepr::Set(map), Vec::new()).map(Value::Set)
    }

    pub fn new_view(&mut self, map: MapId, view_kind: ViewKind) -> InterpResult<Value<'a>> {
        let view = self.add_list(ListRepr::View(map, view_kind), Vec::new())?;
        Ok(if matches!(view_kind, ViewKind::Values) { Value::List(view) } else { Value::Set(view) })
    }

    /// Creates a view of `range`, which must be within the bounds of the list.
    pub fn new_sublist(&mut self, list: ListId, range: Range<usize>) -> InterpResult<ListId> {
        let (parent, offset) = match self.repr(list)? {
            ListRepr::SubList { parent, start, .. } => (parent, start),
            // Copy a map view first. A live sublist of it could become a key of the same map, and
            // hashing that key would recurse forever.
            ListRepr::View(..) => {
                (self.copy_items(list).and_then(|items| self.new_list(items))?, 0)
            }
            _ => (list, 0),
        };
        self.add_list(
            ListRepr::SubList { parent, start: offset + range.start, len: range.len() },
            Vec::new(),
        )
    }

    pub(super) fn new_unparsed_list(
        &mut self,
        json: &'a str,
        order: KeyOrder,
    ) -> InterpResult<ListId> {
        self.add_list(ListRepr::Unparsed(json, order), Vec::new())
    }

    pub(super) fn unparsed_list(&self, list: ListId) -> Option<&'a str> {
        if let ListRepr::Unparsed(json, _) = self.lists[list.0].repr { Some(json) } else { None }
    }

    pub fn is_view(&self, list: ListId) -> bool {
        matches!(self.lists[list.0].repr, ListRepr::View(..))
    }

    /// The type of the items, if the list is an array.
    pub fn element_type(&self, list: ListId) -> Option<Type> {
        if let ListRepr::Array(element) = self.lists[list.0].repr { Some(element) } else { None }
    }

    /// Returns the order of a set. Any other collection has insertion order.
    pub fn set_key_order(&self, list: ListId) -> KeyOrder {
        match self.lists[list.0].repr {
            ListRepr::Set(map) => self.map_order(map),
            _ => KeyOrder::Insertion,
        }
    }

    pub fn len(&mut self, list: ListId) -> InterpResult<usize> {
        Ok(match self.repr(list)? {
            ListRepr::Set(map) | ListRepr::View(map, _) => self.map_len(map)?,
            ListRepr::SubList { len, .. } => len,
            _ => self.lists[list.0].items.len(),
        })
    }

    pub fn item(&mut self, list: ListId, index: usize) -> InterpResult<Option<Value<'a>>> {
        match self.repr(list)? {
            ListRepr::Set(map) => Ok(self.field(map, index)?.map(|(key, _)| key)),
            ListRepr::View(map, view_kind) => {
                let Some((key, value)) = self.field(map, index)? else { return Ok(None) };
                Ok(Some(match view_kind {
                    ViewKind::Keys => key,
                    ViewKind::Values => value,
                    ViewKind::Entries => {
                        self.new_object(Object::Entry(MapEntry { map, key, value }))?
                    }
                }))
            }
            ListRepr::SubList { parent, start, len } if index < len => {
                self.item(parent, start + index)
            }
            _ => Ok(self.lists[list.0].items.get(index).cloned()),
        }
    }

    pub fn copy_items(&mut self, list: ListId) -> InterpResult<Vec<Value<'a>>> {
        let len = self.len(list)?;
        self.charge_item_scan(len)?;
        (0..len).map(|index| Ok(self.item(list, index)?.unwrap_or_default())).collect()
    }

    /// Like `copy_items`, but in no particular order. This never computes the hash order, so it is
    /// safe to call while hashing.
    pub(super) fn copy_unordered(&mut self, set: ListId) -> InterpResult<Vec<Value<'a>>> {
        let (map, view_kind) = match self.repr(set)? {
            ListRepr::Set(map) => (map, ViewKind::Keys),
            ListRepr::View(map, view_kind) => (map, view_kind),
            _ => return self.copy_items(set),
        };
        let fields = self.copy_stored_fields(map)?.into_iter();
        let item = |(key, value)| match view_kind {
            ViewKind::Keys => Ok(key),
            ViewKind::Values => Ok(value),
            ViewKind::Entries => self.new_object(Object::Entry(MapEntry { map, key, value })),
        };
        fields.map(item).collect()
    }

    /// Appends an item to a list, or adds it to a set. Returns false if the set already contained
    /// it.
    pub fn add(&mut self, list: ListId, item: Value<'a>) -> InterpResult<bool> {
        if let ListRepr::Set(map) = self.repr(list)? {
            return Ok(self.put(map, &item, Value::Null)?.is_none());
        }
        let len = self.len(list)?;
        self.splice(list, len..len, vec![item]).map(|()| true)
    }

    /// Replaces the items in `range`, which must be within the bounds of the list.
    pub fn splice(
        &mut self,
        list: ListId,
        range: Range<usize>,
        mut new: Vec<Value<'a>>,
    ) -> InterpResult<()> {
        let len = self.len(list)?;
        match self.repr(list)? {
            ListRepr::Set(_) | ListRepr::View(..) if !new.is_empty() => {
                let message = "keySet, values and entrySet support only the removal of items";
                Err(Fault::new(UNSUPPORTED_OPERATION, message))
            }
            ListRepr::Set(map) | ListRepr::View(map, _) if range.len() == 1 => {
                self.remove_field(map, range.start)
            }
            ListRepr::Set(map) | ListRepr::View(map, _) => {
                let keep: Vec<bool> = (0..len).map(|index| !range.contains(&index)).collect();
                self.retain_fields(map, &keep)
            }
            ListRepr::SubList { parent, start, .. } => {
                let len = len - range.len() + new.len();
                self.splice(parent, start + range.start..start + range.end, new)?;
                self.lists[list.0].repr = ListRepr::SubList { parent, start, len };
                Ok(())
            }
            repr => {
                if let ListRepr::Array(element) = repr {
                    new = self.assign_all(element, new)?;
                }
                let moved = if new.len() == range.len() { new.len() } else { len - range.start };
                self.charge_item_scan(moved)?;
                self.charge_item_memory(new.len().saturating_sub(range.len()))?;
                self.lists[list.0].items.splice(range, new);
                Ok(())
            }
        }
    }

    /// Keeps the items whose flag in `keep` is true. Returns whether any item was removed.
    pub fn retain(&mut self, list: ListId, keep: &[bool]) -> InterpResult<bool> {
        self.check_len(list, keep.len())?;
        if let ListRepr::Set(map) | ListRepr::View(map, _) = self.repr(list)? {
            self.retain_fields(map, keep)?;
        } else {
            let items = self.copy_items(list)?.into_iter().zip(keep);
            let kept = items.filter_map(|(item, keep)| keep.then_some(item)).collect();
            self.splice(list, 0..keep.len(), kept)?;
        }
        Ok(keep.contains(&false))
    }

    /// Fails if the list's length is no longer `len`. Otherwise, an iteration over a list that
    /// changed size would silently skip or repeat items.
    pub fn check_len(&mut self, list: ListId, len: usize) -> InterpResult<()> {
        if self.len(list)? == len { Ok(()) } else { Err(concurrent_modification()) }
    }

    /// The position of the first item that equals `target`.
    pub fn position(&mut self, list: ListId, target: &Value<'a>) -> InterpResult<Option<usize>> {
        self.position_at_depth(list, target, 0)
    }

    fn position_at_depth(
        &mut self,
        list: ListId,
        target: &Value<'a>,
        depth: usize,
    ) -> InterpResult<Option<usize>> {
        for index in 0..self.len(list)? {
            let item = self.item(list, index)?.unwrap_or_default();
            if self.equals_at_depth(&item, target, depth)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    pub fn contains(&mut self, list: ListId, target: &Value<'a>) -> InterpResult<bool> {
        self.contains_at_depth(list, target, 0)
    }

    pub(super) fn contains_at_depth(
        &mut self,
        list: ListId,
        target: &Value<'a>,
        depth: usize,
    ) -> InterpResult<bool> {
        Ok(match self.repr(list)? {
            ListRepr::Set(map) | ListRepr::View(map, ViewKind::Keys) => {
                self.lookup(map, target)?.is_some()
            }
            _ => self.position_at_depth(list, target, depth)?.is_some(),
        })
    }

    /// Removes the first item that equals `target`, and returns whether there was one.
    pub fn remove_item(&mut self, list: ListId, target: &Value<'a>) -> InterpResult<bool> {
        if let ListRepr::Set(map) | ListRepr::View(map, ViewKind::Keys) = self.repr(list)? {
            return Ok(self.remove(map, target)?.is_some());
        }
        let Some(index) = self.position(list, target)? else { return Ok(false) };
        self.splice(list, index..index + 1, Vec::new()).map(|()| true)
    }

    fn assign_all(&mut self, ty: Type, items: Vec<Value<'a>>) -> InterpResult<Vec<Value<'a>>> {
        items.into_iter().map(|item| self.assign(ty, item)).collect()
    }

    fn add_list(&mut self, repr: ListRepr<'a>, mut items: Vec<Value<'a>>) -> InterpResult<ListId> {
        self.budget.charge_memory(size_of::<List>())?;
        self.charge_item_memory(items.len())?;
        items.shrink_to_fit();
        self.lists.push(List { repr, items });
        Ok(ListId(self.lists.len() - 1))
    }

    /// Prepares a list for access and returns its representation. Parses the list if it is still
    /// JSON text, and checks that a sublist is still within the bounds of its parent.
    fn repr(&mut self, list: ListId) -> InterpResult<ListRepr<'a>> {
        let repr = self.lists[list.0].repr;
        match repr {
            ListRepr::Unparsed(json, order) => {
                self.lists[list.0].items = self.read_items(json, order)?;
                self.lists[list.0].repr = ListRepr::Plain;
            }
            ListRepr::SubList { parent, start, len } if start + len > self.len(parent)? => {
                return Err(concurrent_modification());
            }
            _ => {}
        }
        Ok(self.lists[list.0].repr)
    }
}

fn concurrent_modification() -> Fault {
    Fault::new(CONCURRENT_MODIFICATION, "the collection changed size while it was in use")
}
