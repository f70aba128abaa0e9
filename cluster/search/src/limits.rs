//! The limits on mappings, searches and segments.

/// A limit that an index setting can change.
#[derive(Clone, Copy, Debug)]
pub struct AdjustableLimit {
    /// The limit of an index that does not have the setting.
    pub default: usize,
    /// The highest value that takes effect.
    pub max: usize,
}

const fn adjustable(default: usize, max: usize) -> AdjustableLimit {
    AdjustableLimit { default, max }
}

/// `max_result_window`, which limits `from + size` and the page size of a scroll.
pub const RESULT_WINDOW: AdjustableLimit = adjustable(10_000, MAX_RESULT_WINDOW);
/// The highest `max_result_window` that takes effect.
pub const MAX_RESULT_WINDOW: usize = 1_000_000;
/// `max_inner_result_window`, which limits `from + size` in `inner_hits` and `top_hits`.
pub const INNER_RESULT_WINDOW: AdjustableLimit = adjustable(100, 10_000);
/// `max_slices_per_scroll`.
pub const SLICES: AdjustableLimit = adjustable(1024, 65_536);
/// `max_terms_count`, which limits the values of one `terms` query.
pub const TERMS_COUNT: AdjustableLimit = adjustable(65_536, 1_000_000);
/// `max_docvalue_fields_search`.
pub const DOCVALUE_FIELDS: AdjustableLimit = adjustable(100, 10_000);
/// `max_regex_length`, in characters.
pub const REGEX_LENGTH: AdjustableLimit = adjustable(1000, 10_000);
/// `highlight.max_analyzed_offset`, which limits the length of a text that is highlighted.
pub const HIGHLIGHTED_CHARS: AdjustableLimit = adjustable(1_000_000, 10_000_000);
/// `mapping.total_fields.limit`, which counts fields, multi-fields and objects.
pub const TOTAL_FIELDS: AdjustableLimit = adjustable(1000, 10_000);
/// `mapping.depth.limit`.
pub const MAPPING_DEPTH: AdjustableLimit = adjustable(MAX_FIELD_DEPTH, MAX_FIELD_DEPTH);
/// `mapping.nested_fields.limit`, which counts the nested objects of a mapping.
pub const NESTED_FIELDS: AdjustableLimit = adjustable(50, 1000);
/// `mapping.nested_objects.limit`, which counts the nested objects of one document.
pub const NESTED_OBJECTS: AdjustableLimit = adjustable(10_000, 100_000);

/// The number of names in a field's dotted path.
pub const MAX_FIELD_DEPTH: usize = 20;
/// The length of a field's dotted path.
pub const MAX_PATH_BYTES: usize = 512;
/// The length of one value of a keyword field.
pub const MAX_KEYWORD_BYTES: usize = 32_766;
/// The length of one value of a `wildcard` field.
pub const MAX_WILDCARD_BYTES: usize = 65_535;
/// The number of fields that one field is copied to.
pub const MAX_COPY_TARGETS: usize = 16;
/// The number of dynamic templates in a mapping.
pub const MAX_DYNAMIC_TEMPLATES: usize = 256;
/// The number of fields listed in one document's `_ignored`.
pub const MAX_IGNORED_FIELDS: usize = 100;
/// The length of a date format, or of a date together with its date math.
pub const MAX_DATE_BYTES: usize = 512;

/// The number of leaf clauses in a query, after its text is analyzed and its fields are expanded.
pub const MAX_CLAUSES: usize = 1024;
/// The number of leaf clauses in all the queries of a search, such as the filters of aggregations.
pub const MAX_TOTAL_CLAUSES: usize = 16 * MAX_CLAUSES;
/// The nesting depth of parentheses in a query string.
pub const MAX_QUERY_DEPTH: usize = 20;
/// The number of switches between `+` and `|` in a `simple_query_string`. Each switch nests the
/// preceding clauses one level deeper.
pub const MAX_OPERATOR_CHANGES: usize = 100;
/// The length of a wildcard pattern or a prefix.
pub const MAX_PATTERN_CHARS: usize = 1000;
/// The memory of one compiled regular expression.
pub const MAX_REGEX_BYTES: usize = 1 << 20;
/// The length of a term that is matched with fuzziness.
pub const MAX_FUZZY_CHARS: usize = 256;
/// The number of terms that the fuzzy terms and phrase prefixes of a query expand to on one shard.
pub const MAX_EXPANDED_TERMS: usize = 16_384;
/// The nesting depth of queries.
pub const MAX_QUERY_NESTING: usize = 64;
/// The number of distinct regular expressions in a query.
pub const MAX_REGEXPS: usize = 32;
/// The number of `inner_hits` in a search.
pub const MAX_INNER_HITS: usize = 16;
/// The number of names and patterns in `fields`, or in the `fields` of `highlight`.
pub const MAX_FETCHED_PATTERNS: usize = 1024;
/// The length of a number format.
pub const MAX_NUMBER_FORMAT_BYTES: usize = 256;
/// The size of the highlights, fields and inner hits of one hit.
pub const MAX_HIT_DETAIL_BYTES: usize = 16 << 20;
/// The total length of the patterns of a `_source` filter or a `filter_path`.
pub const MAX_FILTER_PATTERN_BYTES: usize = 8 << 10;
/// The number of keys in a sort.
pub const MAX_SORT_KEYS: usize = 16;
/// The number of aggregations in a request, including sub-aggregations.
pub const MAX_AGGREGATIONS: usize = 100;
/// The number of buckets in a response.
pub const MAX_BUCKETS: usize = 65_535;
/// The number of buckets that one partition may collect before it selects the top ones.
pub const MAX_COLLECTED_BUCKETS: usize = 500_000;

/// The total size of the sort values of one partition's hits.
pub const MAX_VALUE_BYTES: usize = 64 << 20;
