//! What clients check before they start, and index statistics.
