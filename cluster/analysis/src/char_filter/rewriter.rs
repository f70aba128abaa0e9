//! Builds the output of a character filter, and maps its offsets back to the input.

use std::ops::Range;

use crate::error::Result;
use crate::stream::Size;
use crate::unicode::boundaries;

/// Pairs of an output offset and its input offset. Between pairs, both advance together.
#[derive(Default)]
pub(crate) struct OffsetMap(Vec<(usize, usize)>);

impl OffsetMap {
    pub fn to_input(&self, offset: usize) -> usize {
        match self.0[..self.0.partition_point(|(output, _)| *output <= offset)].last() {
            Some((output, input)) => input + (offset - output),
            None => offset,
        }
    }

    pub fn size_bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }

    fn link(&mut self, output: usize, input: usize) {
        self.0.pop_if(|(last, _)| *last == output);
        let (last_output, last_input) = self.0.last().copied().unwrap_or_default();
        if last_input + (output - last_output) != input {
            self.0.push((output, input));
        }
    }
}

pub(super) struct Rewriter<'a> {
    input: &'a str,
    /// The number of input bytes that have been copied or replaced.
    consumed: usize,
    output: String,
    offsets: OffsetMap,
    /// The memory that the offsets of earlier filters take.
    held_bytes: usize,
}

impl<'a> Rewriter<'a> {
    pub fn new(input: &'a str, held_bytes: usize) -> Self {
        let offsets = OffsetMap::default();
        Self { input, consumed: 0, output: String::new(), offsets, held_bytes }
    }

    /// Replaces a range that follows all earlier ones. As in Lucene, the characters of the
    /// replacement map to those of the range in order, and any further ones to its last.
    pub fn replace(&mut self, range: Range<usize>, replacement: &str) -> Result<()> {
        self.output += &self.input[self.consumed..range.start];
        let last = self.input.floor_char_boundary(range.end.saturating_sub(1));
        let mut sources = boundaries(&self.input[range.clone()]).map(|at| range.start + at);
        for char in replacement.chars() {
            self.offsets.link(self.output.len(), sources.next().unwrap_or(last).min(last));
            self.output.push(char);
            self.check_size()?;
        }
        self.offsets.link(self.output.len(), range.end);
        self.consumed = range.end;
        self.check_size()
    }

    fn check_size(&self) -> Result<()> {
        let bytes = self.held_bytes + self.output.len() + self.offsets.size_bytes();
        Size { tokens: 0, bytes }.check()
    }

    pub fn finish(mut self) -> (String, OffsetMap) {
        self.output += &self.input[self.consumed..];
        (self.output, self.offsets)
    }
}
