//! Verifies the table's files in the background, so that damage is found while other copies are
//! still healthy.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::block::FileIndex;
use super::file::{ReadSource, RowRef, TableFile, ValueReader};
use super::run::SortedRun;
use super::{RowValue, Table, keys};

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
}

impl TableScrub {
    /// Starts a pass, and checks the manifest.
    pub async fn start(table: &Table) -> io::Result<Self> {
        table.files.scrub_manifest().await?;

        // The damage list is only in memory, so report the ranges that the manifest records.
        for unreadable in table.files.runs().iter().flat_map(|run| &run.unreadable_ranges) {
            table.record_unreadable(unreadable.clone(), &unreadable.start);
        }
        Ok(Self { file: 0, section: 0, end: table.files.new_number() })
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

        // Reopen each file, since an open handle would still read a file that has been removed. The
        // sections are then read in order, so the operating system reads ahead in large requests.
        if self.section == 0 {
            file.close();
            file.evict()?;
        }
        let index = file.index(ReadSource::File)?;
        if let Some(index) = index.filter(|index| self.section < index.sections().len()) {
            self.section += 1;
            return check_section(table, &runs, file, &index, self.section - 1).await.map(Some);
        }

        // All sections are done, or the index is unreadable. Finish the file by checking the index.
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
) -> io::Result<u64> {
    let section = &index.sections()[position];
    file.scrub_metadata(&section.block).await?;
    let key_bytes = 2 * u64::from(section.block.length);
    let Some(block) = file.key_block(section, ReadSource::File)? else {
        report_unreadable(table, runs, file, &index.keys(position));
        return Ok(key_bytes);
    };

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
