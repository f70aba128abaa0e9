//! Every limit of search.

// Those that an index may change, by the setting that is named.

/// `from + size`, and the page of a scroll: `max_result_window`.
pub const DEFAULT_RESULT_WINDOW: usize = 10_000;
/// The values of one `terms` query: `max_terms_count`.
pub const DEFAULT_TERMS_COUNT: usize = 65_536;
/// The fields, multi-fields and objects of a mapping: `mapping.total_fields.limit`.
pub const DEFAULT_TOTAL_FIELDS: usize = 1000;

/// The most that `max_result_window` can be.
pub const MAX_RESULT_WINDOW: usize = 1_000_000;
/// The most that `max_terms_count` can be.
pub const MAX_TERMS_COUNT: usize = 1_000_000;
/// The most that `mapping.total_fields.limit` can be.
pub const MAX_TOTAL_FIELDS: usize = 10_000;

/// The names in the path to a field.
pub const MAX_FIELD_DEPTH: usize = 20;
/// The path to a field.
pub const MAX_PATH_BYTES: usize = 512;
/// One value of a keyword field.
pub const MAX_KEYWORD_BYTES: usize = 32_766;
/// A longer word is cut into pieces of this length.
pub const MAX_TOKEN_CHARS: usize = 255;
/// The fields that one document's `_ignored` names.
pub const MAX_IGNORED_FIELDS: usize = 100;
/// A date format, or a date with its math.
pub const MAX_DATE_BYTES: usize = 512;

/// The leaves of a query, once its text is split into words and its fields are expanded.
pub const MAX_CLAUSES: usize = 1024;
/// Parentheses inside one another, in the text of a query.
pub const MAX_QUERY_DEPTH: usize = 20;
/// Changes between `+` and `|` in a `simple_query_string`, each of which nests what is before it.
pub const MAX_OPERATOR_CHANGES: usize = 100;
/// A wildcard pattern, or a prefix.
pub const MAX_PATTERN_CHARS: usize = 1000;
/// The keys of a sort.
pub const MAX_SORT_KEYS: usize = 16;
/// The aggregations of a request, inner ones included.
pub const MAX_AGGREGATIONS: usize = 100;
/// The buckets of an answer.
pub const MAX_BUCKETS: usize = 65_535;
/// The buckets that one lane counts, before it picks the best.
pub const MAX_COLLECTED_BUCKETS: usize = 500_000;

/// The sort values of one lane's hits, and the keys of the buckets of one aggregation in a segment.
pub const MAX_VALUE_BYTES: usize = 64 << 20;

/// Segments are not merged beyond this size, since a merge holds its result in memory.
pub const MAX_MERGED_SEGMENT_BYTES: usize = 32 << 20;
