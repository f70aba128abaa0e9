//! Lists, sets, and the views that write through to a map or to another list.

use std::collections::BTreeSet;
use std::ops::Range;

use super::heap::FIELD_BYTES;
use super::{Entry, Heap, MapId, Object, Value};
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
    /// JSON text, until the script first looks inside.
    Unread(&'a str),
    Plain,
    /// A set in the order of insertion.
    Hashed,
    /// A set in natural order.
    Sorted,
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
    /// The hashes and positions of the first items of a hashed set. A search adds the rest.
    hashes: BTreeSet<(i32, usize)>,
}

impl<'a> Heap<'a> {
    pub fn new_list(&mut self, items: Vec<Value<'a>>) -> Outcome<ListId> {
        self.add_list(Shape::Plain, items)
    }

    pub fn new_set(&mut self, items: Vec<Value<'a>>, sorted: bool) -> Outcome<Value<'a>> {
        let set = self.add_list(if sorted { Shape::Sorted } else { Shape::Hashed }, Vec::new())?;
        items.into_iter().try_for_each(|item| self.add(set, item).map(drop))?;
        Ok(Value::Set(set))
    }

    pub fn new_view(&mut self, map: MapId, side: Side) -> Outcome<Value<'a>> {
        let view = self.add_list(Shape::View(map, side), Vec::new())?;
        Ok(if matches!(side, Side::Values) { Value::List(view) } else { Value::Set(view) })
    }

    /// `range` lies within the list.
    pub fn new_part(&mut self, list: ListId, range: Range<usize>) -> Outcome<ListId> {
        let (of, offset) = match self.shape(list)? {
            Shape::Part { of, start, .. } => (of, start),
            _ => (list, 0),
        };
        self.add_list(Shape::Part { of, start: offset + range.start, len: range.len() }, Vec::new())
    }

    pub(super) fn new_unread_list(&mut self, json: &'a str) -> Outcome<ListId> {
        self.add_list(Shape::Unread(json), Vec::new())
    }

    pub(super) fn unread_list(&self, list: ListId) -> Option<&'a str> {
        if let Shape::Unread(json) = self.lists[list.0].shape { Some(json) } else { None }
    }

    pub fn is_view(&self, list: ListId) -> bool {
        matches!(self.lists[list.0].shape, Shape::View(..))
    }

    pub fn len(&mut self, list: ListId) -> Outcome<usize> {
        Ok(match self.shape(list)? {
            Shape::View(map, _) => self.fields(map)?.len(),
            Shape::Part { len, .. } => len,
            _ => self.lists[list.0].items.len(),
        })
    }

    pub fn item(&mut self, list: ListId, index: usize) -> Outcome<Option<Value<'a>>> {
        match self.shape(list)? {
            Shape::View(map, side) => {
                let Some((key, value)) = self.field(map, index)? else { return Ok(None) };
                Ok(Some(match side {
                    Side::Keys => key.into(),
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

    /// Adds an item at the end of a list, or to a set that lacks it. Returns whether it did.
    pub fn add(&mut self, list: ListId, item: Value<'a>) -> Outcome<bool> {
        let index = match self.shape(list)? {
            Shape::Hashed if self.position(list, &item)?.is_some() => return Ok(false),
            Shape::Sorted => match self.bisect(list, &item)? {
                Ok(_) => return Ok(false),
                Err(index) => index,
            },
            _ => self.len(list)?,
        };
        self.splice(list, index..index, vec![item]).map(|()| true)
    }

    /// Replaces the items in `range`, which lies within the list.
    pub fn splice(
        &mut self,
        list: ListId,
        range: Range<usize>,
        new: Vec<Value<'a>>,
    ) -> Outcome<()> {
        let len = self.len(list)?;
        match self.shape(list)? {
            Shape::View(map, _) if new.is_empty() => {
                self.budget.scan((len - range.start) * FIELD_BYTES)?;
                self.fields_mut(map)?.drain(range);
            }
            Shape::View(..) => {
                let message = "keySet, values and entrySet can only lose items";
                return Err(Fault::new(UNSUPPORTED_OPERATION, message));
            }
            Shape::Part { of, start, .. } => {
                let len = len - range.len() + new.len();
                self.splice(of, start + range.start..start + range.end, new)?;
                self.lists[list.0].shape = Shape::Part { of, start, len };
            }
            _ => {
                let moved = if new.len() == range.len() { new.len() } else { len - range.start };
                self.scan_items(moved)?;
                self.allocate_items(new.len().saturating_sub(range.len()))?;
                let list = &mut self.lists[list.0];
                if range.start < list.hashes.len() {
                    list.hashes.clear();
                }
                list.items.splice(range, new);
            }
        }
        Ok(())
    }

    /// Keeps the items for which `keep` has true. Returns whether any went.
    pub fn retain(&mut self, list: ListId, keep: &[bool]) -> Outcome<bool> {
        self.expect_len(list, keep.len())?;
        let mut verdicts = keep.iter();
        let mut next = || verdicts.next() == Some(&true);
        if let Shape::View(map, _) = self.shape(list)? {
            self.budget.scan(keep.len() * FIELD_BYTES)?;
            self.fields_mut(map)?.retain(|_, _| next());
        } else {
            let kept = self.copy_items(list)?.into_iter().filter(|_| next()).collect();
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

    pub(super) fn position_within(
        &mut self,
        list: ListId,
        wanted: &Value<'a>,
        depth: usize,
    ) -> Outcome<Option<usize>> {
        match self.shape(list)? {
            Shape::View(map, Side::Keys) => self.position_of_key(map, wanted),
            Shape::Sorted => Ok(self.bisect(list, wanted)?.ok()),
            Shape::Hashed => {
                let candidates = self.same_hash(list, wanted)?;
                self.first_equal(list, candidates, wanted, depth)
            }
            _ => {
                let len = self.len(list)?;
                self.first_equal(list, 0..len, wanted, depth)
            }
        }
    }

    fn first_equal(
        &mut self,
        list: ListId,
        candidates: impl IntoIterator<Item = usize>,
        wanted: &Value<'a>,
        depth: usize,
    ) -> Outcome<Option<usize>> {
        for index in candidates {
            let item = self.item(list, index)?.unwrap_or_default();
            if self.equals_within(&item, wanted, depth)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    fn same_hash(&mut self, set: ListId, wanted: &Value<'a>) -> Outcome<Vec<usize>> {
        for index in self.lists[set.0].hashes.len()..self.lists[set.0].items.len() {
            let hash = self.hash(&self.lists[set.0].items[index].clone())?;
            self.allocate_items(1)?;
            self.lists[set.0].hashes.insert((hash, index));
        }
        let hash = self.hash(wanted)?;
        let found = self.lists[set.0].hashes.range((hash, 0)..=(hash, usize::MAX));
        let found: Vec<usize> = found.map(|(_, index)| *index).collect();
        self.scan_items(found.len()).map(|()| found)
    }

    /// Where `wanted` is in a sorted set, or else where it belongs.
    fn bisect(&mut self, set: ListId, wanted: &Value<'a>) -> Outcome<Result<usize, usize>> {
        let mut range = 0..self.lists[set.0].items.len();
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            match self.order(&self.lists[set.0].items[middle].clone(), wanted)? {
                std::cmp::Ordering::Less => range.start = middle + 1,
                std::cmp::Ordering::Equal => return Ok(Ok(middle)),
                std::cmp::Ordering::Greater => range.end = middle,
            }
        }
        Ok(Err(range.start))
    }

    fn add_list(&mut self, shape: Shape<'a>, mut items: Vec<Value<'a>>) -> Outcome<ListId> {
        self.budget.allocate(size_of::<List>())?;
        self.allocate_items(items.len())?;
        items.shrink_to_fit();
        self.lists.push(List { shape, items, hashes: BTreeSet::new() });
        Ok(ListId(self.lists.len() - 1))
    }

    /// The shape of a list that is ready for use: read, and if it is a part, still within bounds.
    fn shape(&mut self, list: ListId) -> Outcome<Shape<'a>> {
        let shape = self.lists[list.0].shape;
        match shape {
            Shape::Unread(json) => {
                self.lists[list.0].items = self.read_items(json)?;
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
