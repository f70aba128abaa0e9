//! Lists, arrays, sets, and the views that write through to a map or to another list.

use std::ops::Range;

use super::{Entry, Heap, MapId, Object, Order, Type, Value};
use crate::error::{CONCURRENT_MODIFICATION, Fault, Outcome, UNSUPPORTED_OPERATION};

/// A list or a set in the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListId(usize);

/// What a view shows of each field of a map.
#[derive(Clone, Copy, Debug)]
pub enum Side {
    Keys,
    Values,
    Entries,
}

#[derive(Clone, Copy)]
enum Shape<'a> {
    /// JSON text, until the script first looks inside, and the order of the maps in it.
    Unread(&'a str, Order),
    Plain,
    /// An array, which converts what is put in it to this type.
    Array(Type),
    /// The keys of a map that nothing else refers to.
    Set(MapId),
    View(MapId, Side),
    /// `of` is never a part itself.
    Part {
        of: ListId,
        start: usize,
        len: usize,
    },
}

pub(super) struct List<'a> {
    shape: Shape<'a>,
    items: Vec<Value<'a>>,
}

impl<'a> Heap<'a> {
    pub fn new_list(&mut self, items: Vec<Value<'a>>) -> Outcome<ListId> {
        self.add_list(Shape::Plain, items)
    }

    pub fn new_array(&mut self, element: Type, items: Vec<Value<'a>>) -> Outcome<Value<'a>> {
        let items = self.assign_all(element, items)?;
        self.add_list(Shape::Array(element), items).map(Value::List)
    }

    pub fn new_set(&mut self, items: Vec<Value<'a>>, order: Order) -> Outcome<Value<'a>> {
        self.new_map(order).and_then(|map| self.new_set_in(map, items))
    }

    /// A set that keeps its items in `map`, which is new.
    pub fn new_set_in(&mut self, map: MapId, items: Vec<Value<'a>>) -> Outcome<Value<'a>> {
        items.iter().try_for_each(|item| self.put(map, item, Value::Null).map(drop))?;
        self.add_list(Shape::Set(map), Vec::new()).map(Value::Set)
    }

    pub fn new_view(&mut self, map: MapId, side: Side) -> Outcome<Value<'a>> {
        let view = self.add_list(Shape::View(map, side), Vec::new())?;
        Ok(if matches!(side, Side::Values) { Value::List(view) } else { Value::Set(view) })
    }

    /// `range` lies within the list.
    pub fn new_part(&mut self, list: ListId, range: Range<usize>) -> Outcome<ListId> {
        let (of, offset) = match self.shape(list)? {
            Shape::Part { of, start, .. } => (of, start),
            // A part of a view could be a key of its own map, and hashing it would never end.
            Shape::View(..) => (self.copy_items(list).and_then(|items| self.new_list(items))?, 0),
            _ => (list, 0),
        };
        self.add_list(Shape::Part { of, start: offset + range.start, len: range.len() }, Vec::new())
    }

    pub(super) fn new_unread_list(&mut self, json: &'a str, order: Order) -> Outcome<ListId> {
        self.add_list(Shape::Unread(json, order), Vec::new())
    }

    pub(super) fn unread_list(&self, list: ListId) -> Option<&'a str> {
        if let Shape::Unread(json, _) = self.lists[list.0].shape { Some(json) } else { None }
    }

    pub fn is_view(&self, list: ListId) -> bool {
        matches!(self.lists[list.0].shape, Shape::View(..))
    }

    /// The type of the items, if the list is an array.
    pub fn element_type(&self, list: ListId) -> Option<Type> {
        if let Shape::Array(element) = self.lists[list.0].shape { Some(element) } else { None }
    }

    /// The order of a set, or of a new set that is to be like this collection.
    pub fn set_order(&self, list: ListId) -> Order {
        match self.lists[list.0].shape {
            Shape::Set(map) => self.map_order(map),
            _ => Order::Insertion,
        }
    }

    pub fn len(&mut self, list: ListId) -> Outcome<usize> {
        Ok(match self.shape(list)? {
            Shape::Set(map) | Shape::View(map, _) => self.map_len(map)?,
            Shape::Part { len, .. } => len,
            _ => self.lists[list.0].items.len(),
        })
    }

    pub fn item(&mut self, list: ListId, index: usize) -> Outcome<Option<Value<'a>>> {
        match self.shape(list)? {
            Shape::Set(map) => Ok(self.field(map, index)?.map(|(key, _)| key)),
            Shape::View(map, side) => {
                let Some((key, value)) = self.field(map, index)? else { return Ok(None) };
                Ok(Some(match side {
                    Side::Keys => key,
                    Side::Values => value,
                    Side::Entries => self.new_object(Object::Entry(Entry { map, key, value }))?,
                }))
            }
            Shape::Part { of, start, len } if index < len => self.item(of, start + index),
            _ => Ok(self.lists[list.0].items.get(index).cloned()),
        }
    }

    pub fn copy_items(&mut self, list: ListId) -> Outcome<Vec<Value<'a>>> {
        let len = self.len(list)?;
        self.scan_items(len)?;
        (0..len).map(|index| Ok(self.item(list, index)?.unwrap_or_default())).collect()
    }

    /// As `copy_items`, in any order. It never hashes, and so is safe to call while hashing.
    pub(super) fn copy_unordered(&mut self, set: ListId) -> Outcome<Vec<Value<'a>>> {
        let (map, side) = match self.shape(set)? {
            Shape::Set(map) => (map, Side::Keys),
            Shape::View(map, side) => (map, side),
            _ => return self.copy_items(set),
        };
        let fields = self.copy_stored_fields(map)?.into_iter();
        let item = |(key, value)| match side {
            Side::Keys => Ok(key),
            Side::Values => Ok(value),
            Side::Entries => self.new_object(Object::Entry(Entry { map, key, value })),
        };
        fields.map(item).collect()
    }

    /// Adds an item at the end of a list, or to a set that lacks it. Returns whether it did.
    pub fn add(&mut self, list: ListId, item: Value<'a>) -> Outcome<bool> {
        if let Shape::Set(map) = self.shape(list)? {
            return Ok(self.put(map, &item, Value::Null)?.is_none());
        }
        let len = self.len(list)?;
        self.splice(list, len..len, vec![item]).map(|()| true)
    }

    /// Replaces the items in `range`, which lies within the list.
    pub fn splice(
        &mut self,
        list: ListId,
        range: Range<usize>,
        mut new: Vec<Value<'a>>,
    ) -> Outcome<()> {
        let len = self.len(list)?;
        match self.shape(list)? {
            Shape::Set(_) | Shape::View(..) if !new.is_empty() => {
                let message = "keySet, values and entrySet can only lose items";
                Err(Fault::new(UNSUPPORTED_OPERATION, message))
            }
            Shape::Set(map) | Shape::View(map, _) if range.len() == 1 => {
                self.remove_field(map, range.start)
            }
            Shape::Set(map) | Shape::View(map, _) => {
                let keep: Vec<bool> = (0..len).map(|index| !range.contains(&index)).collect();
                self.retain_fields(map, &keep)
            }
            Shape::Part { of, start, .. } => {
                let len = len - range.len() + new.len();
                self.splice(of, start + range.start..start + range.end, new)?;
                self.lists[list.0].shape = Shape::Part { of, start, len };
                Ok(())
            }
            shape => {
                if let Shape::Array(element) = shape {
                    new = self.assign_all(element, new)?;
                }
                let moved = if new.len() == range.len() { new.len() } else { len - range.start };
                self.scan_items(moved)?;
                self.allocate_items(new.len().saturating_sub(range.len()))?;
                self.lists[list.0].items.splice(range, new);
                Ok(())
            }
        }
    }

    /// Keeps the items for which `keep` has true. Returns whether any went.
    pub fn retain(&mut self, list: ListId, keep: &[bool]) -> Outcome<bool> {
        self.expect_len(list, keep.len())?;
        if let Shape::Set(map) | Shape::View(map, _) = self.shape(list)? {
            self.retain_fields(map, keep)?;
        } else {
            let items = self.copy_items(list)?.into_iter().zip(keep);
            let kept = items.filter_map(|(item, keep)| keep.then_some(item)).collect();
            self.splice(list, 0..keep.len(), kept)?;
        }
        Ok(keep.contains(&false))
    }

    /// Fails if a list has changed size under a walk, which would skip or repeat items unnoticed.
    pub fn expect_len(&mut self, list: ListId, len: usize) -> Outcome<()> {
        if self.len(list)? == len { Ok(()) } else { Err(changed_size()) }
    }

    /// The position of the first item that equals `wanted`.
    pub fn position(&mut self, list: ListId, wanted: &Value<'a>) -> Outcome<Option<usize>> {
        self.position_within(list, wanted, 0)
    }

    fn position_within(
        &mut self,
        list: ListId,
        wanted: &Value<'a>,
        depth: usize,
    ) -> Outcome<Option<usize>> {
        for index in 0..self.len(list)? {
            let item = self.item(list, index)?.unwrap_or_default();
            if self.equals_within(&item, wanted, depth)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    pub fn contains(&mut self, list: ListId, wanted: &Value<'a>) -> Outcome<bool> {
        self.contains_within(list, wanted, 0)
    }

    pub(super) fn contains_within(
        &mut self,
        list: ListId,
        wanted: &Value<'a>,
        depth: usize,
    ) -> Outcome<bool> {
        Ok(match self.shape(list)? {
            Shape::Set(map) | Shape::View(map, Side::Keys) => self.lookup(map, wanted)?.is_some(),
            _ => self.position_within(list, wanted, depth)?.is_some(),
        })
    }

    /// Removes the first item that equals `unwanted`, and returns whether there was one.
    pub fn remove_item(&mut self, list: ListId, unwanted: &Value<'a>) -> Outcome<bool> {
        if let Shape::Set(map) | Shape::View(map, Side::Keys) = self.shape(list)? {
            return Ok(self.remove(map, unwanted)?.is_some());
        }
        let Some(index) = self.position(list, unwanted)? else { return Ok(false) };
        self.splice(list, index..index + 1, Vec::new()).map(|()| true)
    }

    fn assign_all(&mut self, ty: Type, items: Vec<Value<'a>>) -> Outcome<Vec<Value<'a>>> {
        items.into_iter().map(|item| self.assign(ty, item)).collect()
    }

    fn add_list(&mut self, shape: Shape<'a>, mut items: Vec<Value<'a>>) -> Outcome<ListId> {
        self.budget.allocate(size_of::<List>())?;
        self.allocate_items(items.len())?;
        items.shrink_to_fit();
        self.lists.push(List { shape, items });
        Ok(ListId(self.lists.len() - 1))
    }

    /// The shape of a list that is ready for use: read, and if it is a part, still within bounds.
    fn shape(&mut self, list: ListId) -> Outcome<Shape<'a>> {
        let shape = self.lists[list.0].shape;
        match shape {
            Shape::Unread(json, order) => {
                self.lists[list.0].items = self.read_items(json, order)?;
                self.lists[list.0].shape = Shape::Plain;
            }
            Shape::Part { of, start, len } if start + len > self.len(of)? => {
                return Err(changed_size());
            }
            _ => {}
        }
        Ok(self.lists[list.0].shape)
    }
}

fn changed_size() -> Fault {
    Fault::new(CONCURRENT_MODIFICATION, "the collection changed size while it was in use")
}
