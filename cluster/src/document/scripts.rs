//! The cache of compiled scripts.

use std::num::NonZeroUsize;

use lru::LruCache;
use pawl_script::{Script, ScriptError};

use crate::limits::CACHED_SCRIPTS;

/// The scripts that were used last, by their source.
pub(crate) struct Scripts(LruCache<String, Script>);

impl Default for Scripts {
    fn default() -> Self {
        Self(LruCache::new(const { NonZeroUsize::new(CACHED_SCRIPTS).unwrap() }))
    }
}

impl Scripts {
    pub(super) fn compile(&mut self, source: &str) -> Result<&Script, ScriptError> {
        self.0.try_get_or_insert_ref(source, || Script::compile(source))
    }
}
