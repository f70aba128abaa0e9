//! Templates, cluster settings, rollover, blocks, hidden indices and `_cat`.
