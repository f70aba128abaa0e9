//! An LRU cache of compiled update scripts, bounded by size.

use lru::LruCache;
use pawl_script::{Phase, Script, ScriptError, panic_guard};

/// The cache's own memory overhead for each script.
const SLOT_OVERHEAD_BYTES: usize = 256;

/// The most recently used scripts, keyed by their source.
pub(crate) struct ScriptCache {
    cache: LruCache<String, Script>,
    bytes: usize,
    max_bytes: usize,
}

impl ScriptCache {
    pub fn new(max_bytes: usize) -> Self {
        Self { cache: LruCache::unbounded(), bytes: 0, max_bytes }
    }

    /// Returns the compiled script. On a cache miss, compiles it and adds the cost to `steps`.
    pub(super) fn compile(
        &mut self,
        source: &str,
        steps: &mut u64,
    ) -> Result<&Script, ScriptError> {
        // Evict before the lookup, because the result borrows the cache. The cache can therefore
        // exceed its limit by one script.
        while self.bytes > self.max_bytes
            && let Some((_, oldest)) = self.cache.pop_lru()
        {
            self.bytes -= SLOT_OVERHEAD_BYTES + oldest.size_bytes();
        }
        self.cache.try_get_or_insert_ref(source, || {
            let script = panic_guard::catch_panic(Phase::Compile, || {
                Script::compile_metered(source, steps)
            })?;
            self.bytes += SLOT_OVERHEAD_BYTES + script.size_bytes();
            Ok(script)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_compiled_once_until_larger_ones_evict_it() {
        let mut scripts = ScriptCache::new(1 << 20);
        let mut is_compiled = |source: &str| {
            let mut steps = 0;
            scripts.compile(source, &mut steps).unwrap();
            steps > 0
        };
        assert!(is_compiled("1"));
        assert!(!is_compiled("1"));
        for number in 0..20 {
            assert!(is_compiled(&format!("{number}{}", " ".repeat(60_000))));
        }
        assert!(is_compiled("1"));
    }
}
