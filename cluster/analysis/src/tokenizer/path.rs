//! `path_hierarchy`, which emits a path with each of its ancestors.

use std::ops::Range;

use crate::definition::Definition;
use crate::error::Result;

pub(crate) struct PathHierarchy {
    delimiter: char,
    replacement: String,
    /// The number of components to leave out at the root.
    skip: usize,
    /// Whether the root is at the end, as in a domain name.
    is_reversed: bool,
}

impl PathHierarchy {
    pub(super) fn parse(definition: &Definition) -> Result<Self> {
        let delimiter = definition.char("delimiter", '/')?;
        Ok(Self {
            delimiter,
            replacement: definition.char("replacement", delimiter)?.into(),
            skip: definition.number("skip", 0, 0..=i32::MAX as usize)?,
            is_reversed: definition.flag("reverse", false)?,
        })
    }

    pub(super) fn tokenize(
        &self,
        text: &str,
        mut emit: impl FnMut(&str, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let mut token = |range: Range<usize>| {
            emit(&text[range.clone()].replace(self.delimiter, &self.replacement), range)
        };
        // A delimiter belongs to the component that is further from the root.
        let shift = if self.is_reversed { self.delimiter.len_utf8() } else { 0 };
        let cuts = text.match_indices(self.delimiter).map(|(at, _)| at + shift);
        let cuts = cuts.filter(|at| (1..text.len()).contains(at));
        let mut cuts = [0].into_iter().chain(cuts).chain(Some(text.len()).filter(|it| *it > 0));
        if self.is_reversed {
            let Some(end) = cuts.nth_back(self.skip) else { return Ok(()) };
            cuts.try_for_each(|start| token(start..end))
        } else {
            let Some(start) = cuts.nth(self.skip) else { return Ok(()) };
            cuts.try_for_each(|end| token(start..end))
        }
    }
}
