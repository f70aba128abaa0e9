//! A node's search files, which are never synced.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use pawl_cluster::host::Shelf;
use pawl_cluster::search::{OwnedBytes, Pieces};
use rand::{RngExt, SeedableRng};

use crate::Rng;

#[derive(Debug)]
struct State {
    files: BTreeMap<String, Vec<u8>>,
    rng: Rng,
}

/// It outlives the node's crashes.
#[derive(Clone, Debug)]
pub(super) struct SimShelf(Arc<Mutex<State>>);

impl SimShelf {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(State { files: BTreeMap::new(), rng: Rng::seed_from_u64(seed) }.into()))
    }

    /// Truncates some files.
    pub fn lose_power(&self) {
        let State { files, rng } = &mut *self.state();
        for file in files.values_mut() {
            if rng.random_ratio(1, 3) {
                file.truncate(rng.random_range(0..=file.len()));
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics on the disk")
    }
}

impl Shelf for SimShelf {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.state().files.keys().cloned().collect())
    }

    fn read(&self, name: &str) -> io::Result<OwnedBytes> {
        let bytes = self.state().files.get(name).cloned();
        bytes.map(OwnedBytes::new).ok_or(io::ErrorKind::NotFound.into())
    }

    fn write(&self, name: &str, bytes: &Pieces) -> io::Result<()> {
        let is_new = self.state().files.insert(name.into(), bytes.joined().to_vec()).is_none();
        assert!(is_new, "a search file is never written over");
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.state().files.remove(name).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }
}
