//! Attributes the table's space to ranges of keys.

use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::file::{ReadSource, RowRef};
use super::run::FileSlice;
use super::{Table, keys};

impl Table {
    /// The space that the rows in `keys` take, including old versions that no merge has dropped
    /// yet. Rows that are not flushed count with their uncompressed size.
    pub(crate) fn range_bytes(&self, keys: &Range<Bytes>) -> io::Result<u64> {
        let mut bytes = self.memtables.range_bytes(keys);
        for slice in self.files.runs().iter().flat_map(|run| run.slices_in(keys)) {
            bytes += slice_bytes(&slice)?;
        }
        Ok(bytes)
    }
}

/// A file's blocks mix neighbouring ranges, so its size is divided in proportion to the
/// uncompressed size of their rows. Rows with unreadable keys count for nothing.
fn slice_bytes(FileSlice { file, keys }: &FileSlice) -> io::Result<u64> {
    let mut file_row_bytes = 0;
    let mut slice_row_bytes = 0;
    let Some(index) = file.index(ReadSource::Cache)? else { return Ok(0) };
    for (position, section) in index.sections().iter().enumerate() {
        file_row_bytes += section.row_bytes;
        let section_keys = index.keys(position);
        let Some(shared) = keys::intersection(&section_keys, keys) else { continue };
        if shared == section_keys {
            slice_row_bytes += section.row_bytes;
        } else if let Some(block) = file.key_block(section, ReadSource::Cache)? {
            let row = |position| RowRef { file: file.clone(), block: block.clone(), position };
            let rows = (0..block.row_count()).map(row).filter(|it| keys::contains(keys, it.key()));
            slice_row_bytes += rows.map(|row| row.size_bytes() as u64).sum::<u64>();
        }
    }
    Ok((file.size_bytes() * slice_row_bytes).checked_div(file_row_bytes).unwrap_or(0))
}
