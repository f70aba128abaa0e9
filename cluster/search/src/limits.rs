//! Every limit of search.

// Those that an index may change, by the setting that is named.

/// `from + size`, and the page of a scroll: `max_result_window`.
pub const RESULT_WINDOW: usize = 10_000;
/// The values of one `terms` query: `max_terms_count`.
pub const TERMS: usize = 65_536;
/// The fields, multi-fields and objects of a mapping: `mapping.total_fields.limit`.
pub const FIELDS: usize = 1000;

/// The most that `max_result_window` can be.
pub const RESULT_WINDOW_MAX: usize = 1_000_000;
/// The most that `max_terms_count` can be.
pub const TERMS_MAX: usize = 1_000_000;
/// The most that `mapping.total_fields.limit` can be.
pub const FIELDS_MAX: usize = 10_000;

/// The names in the path to a field.
pub const FIELD_DEPTH: usize = 20;
/// The path to a field.
pub const PATH_BYTES: usize = 512;
/// One value of a keyword field.
pub const KEYWORD_BYTES: usize = 32_766;
/// A longer word is cut into pieces of this length.
pub const WORD_CHARS: usize = 255;
/// The fields that one document's `_ignored` names.
pub const IGNORED_FIELDS: usize = 100;
/// A date format, or a date with its math.
pub const DATE_BYTES: usize = 512;

/// The leaves of a query, once its text is split into words and its fields are expanded.
pub const CLAUSES: usize = 1024;
/// Parentheses inside one another, in the text of a query.
pub const QUERY_DEPTH: usize = 20;
/// Changes between `+` and `|` in a `simple_query_string`, each of which nests what is before it.
pub const OPERATOR_CHANGES: usize = 100;
/// A wildcard pattern, or a prefix.
pub const PATTERN_BYTES: usize = 1000;
/// The keys of a sort.
pub const SORT_KEYS: usize = 16;
/// The aggregations of a request, inner ones included.
pub const AGGREGATIONS: usize = 100;
/// The buckets of an answer.
pub const BUCKETS: usize = 65_535;
/// The buckets that one lane counts, before it picks the best.
pub const COUNTED_BUCKETS: usize = 500_000;

/// The sort values of one lane's hits, and the keys of the buckets of one aggregation in a segment.
pub const VALUE_BYTES: usize = 64 << 20;

/// Segments are not merged beyond this size, since a merge holds its result in memory.
pub const SEGMENT_BYTES: usize = 32 << 20;
