//! Helpers for half-open ranges of keys.

use std::ops::Range;

use bytes::Bytes;
use pawl_proto::KeyRange;

/// Every key that the table accepts.
pub(super) const ALL: Range<Bytes> = Bytes::new()..Bytes::from_static(&[0xFF]);

/// The smallest key that is greater than `key`.
pub(super) fn after(key: &[u8]) -> Bytes {
    [key, &[0]].concat().into()
}

pub(super) fn contains(keys: &Range<Bytes>, key: &[u8]) -> bool {
    &keys.start[..] <= key && key < &keys.end[..]
}

/// The keys that two ranges share, if there are any.
pub(super) fn intersection(one: &Range<Bytes>, other: &Range<Bytes>) -> Option<Range<Bytes>> {
    let start = (&one.start).max(&other.start);
    let end = (&one.end).min(&other.end);
    (start < end).then(|| start.clone()..end.clone())
}

/// The portions of `keys` before and after `removed`: zero, one or two ranges.
pub(super) fn subtract(
    keys: &Range<Bytes>,
    removed: &Range<Bytes>,
) -> impl Iterator<Item = Range<Bytes>> + use<> {
    let before = keys.start.clone()..(&keys.end).min(&removed.start).clone();
    let after = (&keys.start).max(&removed.end).clone()..keys.end.clone();
    [before, after].into_iter().filter(|range| !range.is_empty())
}

pub(super) fn decode(KeyRange { start, end }: &KeyRange) -> Range<Bytes> {
    start.clone()..end.clone()
}

pub(super) fn encode(Range { start, end }: &Range<Bytes>) -> KeyRange {
    KeyRange { start: start.clone(), end: end.clone() }
}
