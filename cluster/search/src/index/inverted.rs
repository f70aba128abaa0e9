//! The inverted index of one field, and the merge of inverted indexes from several segments.

use std::sync::Arc;

use tantivy::postings::{FieldSerializer, Postings};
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
    let option = match with_positions {
        true => IndexRecordOption::WithFreqsAndPositions,
        false => IndexRecordOption::Basic,
    };
    let cursors = inputs.iter().map(|(input, _)| input.dictionary.seek(&[]));
    let mut cursors = cursors.collect::<std::io::Result<Vec<TermCursor<'_>>>>()?;
    let mut term = Vec::new();
    // The current term's documents, each with the range of `deltas` that holds its positions.
    let mut documents = Vec::new();
    let mut deltas = Vec::new();
    let mut positions = Vec::new();
    while let Some(min_term) = cursors.iter().filter_map(|it| Some(it.current()?.0)).min() {
        min_term.clone_into(&mut term);
        documents.clear();
        deltas.clear();

        // New ids increase from one input to the next, so concatenated postings stay sorted.
        for (cursor, (input, doc_map)) in cursors.iter_mut().zip(inputs) {
            let Some((_, info)) = cursor.current().filter(|(it, _)| *it == term) else { continue };
            let mut postings = input.postings.read_postings_from_terminfo(info, option)?;
            while postings.doc() != TERMINATED {
                if let Some(doc) = doc_map[postings.doc() as usize] {
                    let start = deltas.len();
                    if with_positions {
                        postings.positions(&mut positions);
                        let mut last = 0;
                        let delta = |it: &u32| it - std::mem::replace(&mut last, *it);
                        deltas.extend(positions.iter().map(delta));
                    }
                    documents.push((doc, start..deltas.len()));
                }
                postings.advance();
            }
            cursor.advance()?;
        }

        // A term that occurs only in deleted documents is dropped.
        if !documents.is_empty() {
            out.new_term(&term, documents.len() as u32, with_positions)?;
            for (doc, range) in &documents {
                out.write_doc(*doc, range.len() as u32, &deltas[range.clone()]);
            }
            out.close_term()?;
        }
    }
    Ok(())
}
