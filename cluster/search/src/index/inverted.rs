//! The inverted index of one field, and the merge of inverted indexes from several segments.

use std::io;
use std::sync::Arc;

use tantivy::postings::{BlockSegmentPostings, FieldSerializer, Postings, TermInfo};
use tantivy::schema::IndexRecordOption;
use tantivy::{DocId, DocSet, InvertedIndexReader, TERMINATED};

use super::dictionary::{Dictionary, TermCursor};
use crate::Result;

pub(crate) struct InvertedIndex {
    pub dictionary: Dictionary,
    /// Reads postings only. tantivy's dictionary inside it is empty.
    pub postings: Arc<InvertedIndexReader>,
}

/// Merges the inputs term by term. Each input comes with a map from its document ids to the new
/// ones, with `None` for a deleted document.
pub(super) fn merge(
    inputs: &[(&InvertedIndex, &[Option<DocId>])],
    with_positions: bool,
    out: &mut FieldSerializer<'_>,
) -> Result<()> {
    let cursors = inputs.iter().map(|(input, _)| input.dictionary.seek(&[]));
    let mut cursors = cursors.collect::<io::Result<Vec<TermCursor<'_>>>>()?;
    let mut reader = PostingsReader::default();
    let mut term = Vec::new();
    while let Some(min_term) = cursors.iter().filter_map(|it| Some(it.current()?.0)).min() {
        min_term.clone_into(&mut term);
        let mut is_term_open = false;

        // New ids increase from one input to the next, so concatenated postings stay sorted.
        for (cursor, (input, doc_map)) in cursors.iter_mut().zip(inputs) {
            let Some((_, info)) = cursor.current().filter(|(it, _)| *it == term) else { continue };
            reader.for_each(&input.postings, info, with_positions, |doc, deltas| {
                // A term that occurs only in deleted documents is dropped.
                let Some(doc) = doc_map[doc as usize] else { return Ok(()) };
                if !std::mem::replace(&mut is_term_open, true) {
                    // tantivy counts the documents itself. It needs their number here only for
                    // norms.
                    out.new_term(&term, 0, with_positions)?;
                }
                out.write_doc(doc, deltas.len() as u32, deltas);
                Ok(())
            })?;
            cursor.advance()?;
        }
        if is_term_open {
            out.close_term()?;
        }
    }
    Ok(())
}

/// Reads the postings of one term after another. Most terms are in one document, so setting up a
/// decoder for each would cost more than decoding.
#[derive(Default)]
struct PostingsReader {
    blocks: Option<BlockSegmentPostings>,
    deltas: Vec<u32>,
}

impl PostingsReader {
    /// Calls `visit` with each document, and the differences between its positions.
    fn for_each(
        &mut self,
        input: &InvertedIndexReader,
        info: &TermInfo,
        with_positions: bool,
        mut visit: impl FnMut(DocId, &[u32]) -> io::Result<()>,
    ) -> io::Result<()> {
        if with_positions {
            let option = IndexRecordOption::WithFreqsAndPositions;
            let mut postings = input.read_postings_from_terminfo(info, option)?;
            while postings.doc() != TERMINATED {
                postings.positions(&mut self.deltas);
                (1..self.deltas.len()).rev().for_each(|at| self.deltas[at] -= self.deltas[at - 1]);
                visit(postings.doc(), &self.deltas)?;
                postings.advance();
            }
            return Ok(());
        }

        let blocks = match &mut self.blocks {
            Some(blocks) => {
                input.reset_block_postings_from_terminfo(info, blocks).map(|()| blocks)?
            }
            unset => unset
                .insert(input.read_block_postings_from_terminfo(info, IndexRecordOption::Basic)?),
        };
        while !blocks.docs().is_empty() {
            blocks.docs().iter().try_for_each(|doc| visit(*doc, &[]))?;
            blocks.advance();
        }
        Ok(())
    }
}
