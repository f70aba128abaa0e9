//! The documents of nested objects, and their relation to the documents that contain them.
//!
//! Lucene interleaves nested documents with their parents. Here each nested path has a *child
//! segment* of its own, packed inside the parent's file, with its own document ids, terms and
//! columns. So a search that does not name the path pays nothing for it, and every matcher and
//! aggregator works on a child segment unchanged.
//!
//! Children are in the order of their parents. The parent has a column with its number of children,
//! named after the nested path, and the running sum of that column joins the two. A child is live
//! if its root document is.

use std::ops::Range;
use std::sync::Arc;

use tantivy::DocId;

use super::{Column, Segment};
use crate::{Error, Result};

/// For each parent document, the id of its first child. A last entry has the number of children.
#[derive(Clone, Debug)]
pub(crate) struct NestedJoin(Arc<[DocId]>);

/// The documents of one nested path, as seen from a segment that contains them.
#[derive(Clone, Debug)]
pub(crate) struct NestedDocuments<'a> {
    pub segment: &'a Segment,
    pub join: NestedJoin,
}

impl NestedJoin {
    /// Sums up the column of child counts.
    pub(super) fn new(counts: &Column, parents: u32, children: u32) -> Result<Self> {
        let mismatch =
            || Error::unreadable("a segment's nested documents do not match their parents");
        let Column::Numeric(counts) = counts else { return Err(mismatch()) };
        let mut total = 0_u32;
        let ends = (0..parents).map(|doc| {
            total = total.saturating_add(counts.first(doc).unwrap_or(0) as u32);
            total
        });
        let starts = std::iter::once(0).chain(ends).collect();
        if total == children { Ok(Self(starts)) } else { Err(mismatch()) }
    }

    /// Joins the parents to their grandchildren, given the join from children to grandchildren.
    pub(super) fn then(&self, inner: &Self) -> Self {
        Self(self.0.iter().map(|child| inner.0[*child as usize]).collect())
    }

    pub(super) fn size_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    pub fn children(&self, parent: DocId) -> Range<DocId> {
        self.0[parent as usize]..self.0[parent as usize + 1]
    }

    pub fn parent(&self, child: DocId) -> DocId {
        self.0.partition_point(|start| *start <= child) as DocId - 1
    }

    /// The first child of each of `parents`, and the end of the last one's children. The range is
    /// cut off at the last parent.
    pub fn starts(&self, parents: Range<DocId>) -> &[DocId] {
        &self.0[parents.start as usize..self.0.len().min(parents.end as usize + 1)]
    }
}

impl NestedDocuments<'_> {
    pub fn children(&self, parent: DocId) -> Range<DocId> {
        self.join.children(parent)
    }

    pub fn parent(&self, child: DocId) -> DocId {
        self.join.parent(child)
    }
}

/// Whether `path` is `ancestor` or lies inside it.
pub(crate) fn is_within(path: &str, ancestor: &str) -> bool {
    ancestor.is_empty()
        || path.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
