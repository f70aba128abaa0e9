//! Verifies the table's files in the background, so that damage is found while other copies are
//! still healthy.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use pawl_proto::{BlockLocation, ValueBlock};

use super::block::FileIndex;
use super::builder::{metadata_offsets, values_offset};
use super::file::{ReadSource, RowRef, TableFile, ValueReader};
use super::run::SortedRun;
use super::{RowValue, Table, keys};

/// How much is read from the device at a time. One read for each block would take thousands of the
/// device's operations a second.
const RELOAD_BYTES: u64 = 256 << 10;

/// One pass over the table. It checks the files in the order of their numbers, and leaves files
/// that are written after its start to the next pass.
#[derive(Debug)]
pub struct TableScrub {
    /// The number of the current file. A merge may have removed that file since the last step.
    file: u64,
    /// The next section to check in that file.
    section: usize,
    /// The first file number that this pass does not cover.
    end: u64,
    reloaded: ReloadedRanges,
}

/// The latest range of each part of the current file that has been read from the device. Checking
/// any other range would check only the operating system's cache.
#[derive(Debug, Default)]
struct ReloadedRanges {
    metadata: [Range<u64>; 2],
    values: Range<u64>,
}

impl ReloadedRanges {
    fn cover_metadata(&mut self, file: &TableFile, block: &BlockLocation) -> io::Result<()> {
        for (reloaded, start) in self.metadata.iter_mut().zip(metadata_offsets(&file.info)) {
            let part = start..start + file.info.metadata_bytes;
            cover(file, reloaded, part, block.offset, block.length)?;
        }
        Ok(())
    }

    fn cover_values(&mut self, file: &TableFile, block: &ValueBlock) -> io::Result<()> {
        let start = values_offset(&file.info);
        let part = start..start + file.info.value_bytes;
        cover(file, &mut self.values, part, block.offset, block.length)
    }
}

/// Reloads the block at `offset` in `part`, and what follows it, unless `reloaded` includes it.
fn cover(
    file: &TableFile,
    reloaded: &mut Range<u64>,
    part: Range<u64>,
    offset: u64,
    length: u32,
) -> io::Result<()> {
    let start = part.start + offset;
    let end = start + u64::from(length);
    if start < reloaded.start || reloaded.end < end {
        let range = start..end.max(part.end.min(start + RELOAD_BYTES));
        file.reload(&range)?;
        *reloaded = range;
    }
    Ok(())
}

impl TableScrub {
    /// Starts a pass, and checks the manifest.
    pub async fn start(table: &Table) -> io::Result<Self> {
        table.files.scrub_manifest().await?;

        // The damage list is only in memory, so report the ranges that the manifest records.
        for unreadable in table.files.runs().iter().flat_map(|run| &run.unreadable_ranges) {
            table.record_unreadable(unreadable.clone(), &unreadable.start);
        }
        let end = table.files.new_number();
        Ok(Self { file: 0, section: 0, end, reloaded: ReloadedRanges::default() })
    }

    /// Checks one section, or a file's index. Returns the number of bytes read, or `None` at the
    /// end of the pass.
    pub async fn step(&mut self, table: &Table) -> io::Result<Option<u64>> {
        let runs = table.files.runs();
        let files = runs.iter().flat_map(|run| &run.slices).map(|slice| &slice.file);
        let unchecked = files.filter(|file| (self.file..self.end).contains(&file.info.number));
        let Some(file) = unchecked.min_by_key(|file| file.info.number) else { return Ok(None) };
        if file.info.number != self.file {
            (self.file, self.section) = (file.info.number, 0);
        }

        // Reopen each file, since an open handle would still read a file that has been removed.
        if self.section == 0 {
            file.close();
            self.reloaded = ReloadedRanges::default();
        }
        let index = file.index(ReadSource::File)?;
        if let Some(index) = index.filter(|index| self.section < index.sections().len()) {
            self.section += 1;
            let position = self.section - 1;
            let checked = check_section(table, &runs, file, &index, position, &mut self.reloaded);
            return checked.await.map(Some);
        }

        // All sections are done, or the index is unreadable. Finish the file by checking the index.
        self.reloaded.cover_metadata(file, &file.info.index)?;
        if !file.scrub_metadata(&file.info.index).await? {
            report_unreadable(table, &runs, file, &keys::ALL);
        }
        (self.file, self.section) = (self.file + 1, 0);
        Ok(Some(2 * u64::from(file.info.index.length)))
    }
}

async fn check_section(
    table: &Table,
    runs: &[SortedRun],
    file: &Arc<TableFile>,
    index: &FileIndex,
    position: usize,
    reloaded: &mut ReloadedRanges,
) -> io::Result<u64> {
    let section = &index.sections()[position];
    reloaded.cover_metadata(file, &section.block)?;
    file.scrub_metadata(&section.block).await?;
    let key_bytes = 2 * u64::from(section.block.length);
    let Some(block) = file.key_block(section, ReadSource::File)? else {
        report_unreadable(table, runs, file, &index.keys(position));
        return Ok(key_bytes);
    };

    block.value_blocks().iter().try_for_each(|values| reloaded.cover_values(file, values))?;
    let mut reader = ValueReader::new(ReadSource::File);
    for position in 0..block.row_count() {
        let row = RowRef { file: file.clone(), block: block.clone(), position };
        if let RowValue::Damaged { .. } = reader.read(&row)? {
            // The lookup records the damage, unless a newer row has replaced this one.
            table.lookup(row.key(), ReadSource::Cache)?.ok();
        }
    }
    Ok(key_bytes + block.value_blocks().iter().map(|block| u64::from(block.length)).sum::<u64>())
}

/// Records an unreadable range of `file`, limited to the slices that are still in use.
fn report_unreadable(
    table: &Table,
    runs: &[SortedRun],
    file: &Arc<TableFile>,
    unreadable: &Range<Bytes>,
) {
    let slices = runs.iter().flat_map(|run| run.slices_in(unreadable));
    for slice in slices.filter(|slice| Arc::ptr_eq(&slice.file, file)) {
        table.record_unreadable(slice.keys.clone(), &slice.keys.start);
    }
}
