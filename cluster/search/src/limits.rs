//! The limits on mappings, searches and segments.

// An index can override these three defaults with the setting that is named.

/// The default `max_result_window`, which limits `from + size` and the page size of a scroll.
pub const DEFAULT_RESULT_WINDOW: usize = 10_000;
/// The default `max_terms_count`, which limits the values of one `terms` query.
pub const DEFAULT_TERMS_COUNT: usize = 65_536;
/// The default `mapping.total_fields.limit`, which counts fields, multi-fields and objects.
pub const DEFAULT_TOTAL_FIELDS: usize = 1000;

/// The highest `max_result_window` that takes effect.
pub const MAX_RESULT_WINDOW: usize = 1_000_000;
/// The highest `max_terms_count` that takes effect.
pub const MAX_TERMS_COUNT: usize = 1_000_000;
/// The highest `mapping.total_fields.limit` that takes effect.
pub const MAX_TOTAL_FIELDS: usize = 10_000;

/// The number of names in a field's dotted path.
pub const MAX_FIELD_DEPTH: usize = 20;
/// The length of a field's dotted path.
pub const MAX_PATH_BYTES: usize = 512;
/// The length of one value of a keyword field.
pub const MAX_KEYWORD_BYTES: usize = 32_766;
/// The length of a token, in UTF-16 code units. A longer token is split.
pub const MAX_TOKEN_CHARS: usize = 255;
/// The number of fields listed in one document's `_ignored`.
pub const MAX_IGNORED_FIELDS: usize = 100;
/// The length of a date format, or of a date together with its date math.
pub const MAX_DATE_BYTES: usize = 512;

/// The number of leaf clauses in a query, after its text is analyzed and its fields are expanded.
pub const MAX_CLAUSES: usize = 1024;
/// The nesting depth of parentheses in a query string.
pub const MAX_QUERY_DEPTH: usize = 20;
/// The number of switches between `+` and `|` in a `simple_query_string`. Each switch nests the
/// preceding clauses one level deeper.
pub const MAX_OPERATOR_CHANGES: usize = 100;
/// The length of a wildcard pattern or a prefix.
pub const MAX_PATTERN_CHARS: usize = 1000;
/// The number of keys in a sort.
pub const MAX_SORT_KEYS: usize = 16;
/// The number of aggregations in a request, including sub-aggregations.
pub const MAX_AGGREGATIONS: usize = 100;
/// The number of buckets in a response.
pub const MAX_BUCKETS: usize = 65_535;
/// The number of buckets that one partition may collect before it selects the top ones.
pub const MAX_COLLECTED_BUCKETS: usize = 500_000;

/// The total size of the sort values of one partition's hits. Also the total size of the bucket
/// keys of one aggregation in one segment.
pub const MAX_VALUE_BYTES: usize = 64 << 20;

/// Segments are not merged beyond this size, since a merge holds its result in memory.
pub const MAX_MERGED_SEGMENT_BYTES: usize = 32 << 20;
