//! Reads the table's files in the background, so that damage is found while other copies are sound.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use pawl_proto::TableSection;

use super::file::{ReadSource, RowRef, TableFile, ValueReader};
use super::run::SortedRun;
use super::{RowValue, Table, keys};

/// One pass over the table. It takes the files in the order of their numbers, and leaves those that
/// are written after its start to the next pass.
#[derive(Debug)]
pub struct TableScrub {
    /// The file to go on with, if it still exists.
    file: u64,
    /// The next section in it.
    section: usize,
    end: u64,
}

impl TableScrub {
    /// Starts a pass, and checks the manifest.
    pub async fn start(table: &Table) -> io::Result<Self> {
        table.files.scrub_manifest().await?;
        for unreadable in table.files.runs().iter().flat_map(|run| &run.unreadable_ranges) {
            table.record_unreadable(unreadable.clone(), &unreadable.start);
        }
        Ok(Self { file: 0, section: 0, end: table.files.new_number() })
    }

    /// Checks one section, and returns how many bytes that took, or `None` at the end of the pass.
    pub async fn step(&mut self, table: &Table) -> io::Result<Option<u64>> {
        let runs = table.files.runs();
        let files = runs.iter().flat_map(|run| &run.slices).map(|slice| &slice.file);
        let unchecked = files.filter(|file| (self.file..self.end).contains(&file.info.number));
        let Some(file) = unchecked.min_by_key(|file| file.info.number) else { return Ok(None) };
        if file.info.number != self.file {
            (self.file, self.section) = (file.info.number, 0);
        }
        if self.section == 0 {
            file.close();
        }
        let sections = file.sections()?;
        if let Some(section) = sections.unwrap_or_default().get(self.section) {
            self.section += 1;
            return check_section(table, &runs, file, section).await.map(Some);
        }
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
    section: &TableSection,
) -> io::Result<u64> {
    file.scrub_metadata(&section.block).await?;
    let key_bytes = 2 * u64::from(section.block.length);
    let Some(block) = file.key_block(section, ReadSource::File)? else {
        report_unreadable(table, runs, file, &keys::decode(&section.keys));
        return Ok(key_bytes);
    };
    let mut reader = ValueReader::new(ReadSource::Device);
    for position in 0..block.rows.len() {
        let row = RowRef { file: file.clone(), block: block.clone(), position };
        if let RowValue::Damaged { .. } = reader.read(&row)? {
            // The lookup reports the damage, unless a newer row has made this one garbage.
            table.lookup(row.key())?.ok();
        }
    }
    Ok(key_bytes + block.value_blocks.iter().map(|block| u64::from(block.length)).sum::<u64>())
}

/// Reports the parts of an unreadable range that are still in use.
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
