//! The thread that merges the tree's files, and gives the space of discarded rows back.

use std::collections::BTreeMap;
use std::io;
use std::iter::once;
use std::ops::{Bound, Range};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use lsm_tree::compaction::filter::Context;
use lsm_tree::compaction::{CompactionFilter, Factory, ItemAccessor, Leveled, Verdict};
use lsm_tree::{AbstractTree, AnyTree, Guard, SequenceNumberCounter};

use super::NEWEST;
use crate::limits::{TABLE_FILE_BYTES, TABLE_FRESH_FILES, TABLE_REWRITE_BYTES};
use crate::storage::{Result, StorageError};

pub(super) struct Compactor {
    /// Each flush takes a place, and the thread empties it only when it has no merge left to do.
    /// So a writer cannot run away from it.
    nudges: Option<SyncSender<()>>,
    thread: Mutex<Option<JoinHandle<Result<()>>>>,
    discarded: Discarded,
}

/// The ranges that merges leave out.
#[derive(Clone, Default)]
pub(super) struct Discarded {
    state: Arc<Mutex<State>>,
    is_closing: Arc<AtomicBool>,
}

#[derive(Default)]
struct State {
    /// The thread has yet to look at these.
    new: Vec<Range<Bytes>>,
    /// The end of each range that still has rows, by its start.
    ends: BTreeMap<Bytes, Bytes>,
}

impl Compactor {
    /// The tree counts each change of its files in `changes`.
    pub fn start(
        tree: AnyTree,
        changes: SequenceNumberCounter,
        discarded: Discarded,
    ) -> io::Result<Self> {
        let (nudges, queue) = sync_channel(TABLE_FRESH_FILES.into());
        let work = Work { tree, changes, discarded: discarded.clone() };
        let thread =
            thread::Builder::new().name("compact".into()).spawn(move || work.run(&queue))?;
        Ok(Self { nudges: Some(nudges), thread: Mutex::new(Some(thread)), discarded })
    }

    /// Waits if the merges are far behind, and fails if one has.
    pub fn note_flush(&self) -> Result<()> {
        match self.nudges.as_ref().map(|nudges| nudges.send(())) {
            Some(Ok(())) => Ok(()),
            _ => Err(self.join().unwrap_or(io::Error::other("merges have stopped").into())),
        }
    }

    pub fn discard(&self, keys: Range<Bytes>) {
        let new = &mut self.discarded.state().new;
        new.push(keys);
        if let Some(nudges) = self.nudges.as_ref().filter(|_| new.len() == 1) {
            nudges.try_send(()).ok();
        }
    }

    fn join(&self) -> Option<StorageError> {
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        thread?.join().ok()?.err()
    }
}

impl Drop for Compactor {
    fn drop(&mut self) {
        self.discarded.is_closing.store(true, Ordering::Relaxed);
        self.nudges = None;
        self.join();
    }
}

struct Work {
    tree: AnyTree,
    changes: SequenceNumberCounter,
    discarded: Discarded,
}

impl Work {
    fn run(self, nudges: &Receiver<()>) -> Result<()> {
        let strategy = Leveled::default()
            .with_l0_threshold(TABLE_FRESH_FILES)
            .with_table_target_size(TABLE_FILE_BYTES);
        let strategy = Arc::new(strategy);
        loop {
            let before = self.changes.get();
            self.drop_discarded()?;
            self.tree.compact(strategy.clone(), NEWEST)?;
            if self.changes.get() == before {
                if nudges.recv().is_err() {
                    return Ok(());
                }
                nudges.try_iter().for_each(drop);
            }
        }
    }

    /// Files with nothing else in them go at once. The other rows lie in fresh files or at the ends
    /// of a range, and go with the next merge that meets them. That is now, if little else is left.
    fn drop_discarded(&self) -> Result<()> {
        let mut new = std::mem::take(&mut self.discarded.state().new);
        new.retain(|keys| self.has_rows(keys));
        if new.is_empty() {
            return Ok(());
        }
        // Files are removed with the last list that names them, which must not be under a lock.
        let old_files = self.tree.current_version();
        new.iter().try_for_each(|keys| self.tree.drop_range(keys.clone()))?;
        // The tree forgets its old lists only when it adopts files.
        self.tree.register_tables(&[], None, None, &[], NEWEST)?;
        drop(old_files);
        let mut ends = self.discarded.state().ends.clone();
        ends.extend(new.into_iter().map(|keys| (keys.start, keys.end)));
        ends.retain(|start, end| self.has_rows(&(start.clone()..end.clone())));
        self.discarded.state().ends.clone_from(&ends);
        let bytes = TABLE_REWRITE_BYTES.min(self.tree.disk_space() / 2);
        if !ends.is_empty() && self.is_rest_within(&ends, bytes)? {
            self.tree.major_compact(TABLE_FILE_BYTES, NEWEST)?;
        }
        Ok(())
    }

    fn has_rows(&self, keys: &Range<Bytes>) -> bool {
        self.tree.range(keys.clone(), NEWEST, None).next().is_some()
    }

    /// Whether the rows outside some ranges have no more than `bytes`.
    fn is_rest_within(&self, ends: &BTreeMap<Bytes, Bytes>, mut bytes: u64) -> Result<bool> {
        let starts = once(Bound::Unbounded).chain(ends.values().cloned().map(Bound::Included));
        let gaps = starts.zip(ends.keys().cloned().map(Bound::Excluded).chain([Bound::Unbounded]));
        for row in gaps.flat_map(|gap| self.tree.range::<Bytes, _>(gap, NEWEST, None)) {
            let (key, value) = row.into_inner()?;
            match bytes.checked_sub((key.len() + value.len()) as u64) {
                Some(left) => bytes = left,
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}

impl Discarded {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Factory for Discarded {
    fn name(&self) -> &str {
        "discarded"
    }

    fn make_filter(&self, _: &Context) -> Box<dyn CompactionFilter> {
        Box::new(Sieve { ends: self.state().ends.clone(), is_closing: self.is_closing.clone() })
    }
}

/// Sees each row of one merge.
struct Sieve {
    ends: BTreeMap<Bytes, Bytes>,
    is_closing: Arc<AtomicBool>,
}

impl CompactionFilter for Sieve {
    fn filter_item(&mut self, row: ItemAccessor<'_>, _: &Context) -> lsm_tree::Result<Verdict> {
        if self.is_closing.load(Ordering::Relaxed) {
            return Err(io::Error::other("the table is being closed").into());
        }
        let key = &row.key()[..];
        let last = self.ends.range::<[u8], _>((Bound::Unbounded, Bound::Included(key))).next_back();
        // An older state of the row may come to light, and nobody will look.
        Ok(if last.is_some_and(|(_, end)| key < &end[..]) {
            Verdict::Destroy
        } else {
            Verdict::Keep
        })
    }
}
