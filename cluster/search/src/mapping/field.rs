//! One field of a mapping: its type, its options, and how it converts a value for the index.

use std::borrow::Cow;
use std::net::IpAddr;

use pawl_proto::Scalar;
use pawl_proto::inferred_field::Type;
use serde_json::Value as Json;

use super::{NumericKind, SearchSettings};
use crate::analyzer::{Analyzer, lowercase};
use crate::date::{self, DateFormat};
use crate::json::JsonOptions;
use crate::limits::MAX_KEYWORD_BYTES;
use crate::{Error, Result, scalar};

/// The positions left empty between the values of a text field, so that no phrase spans two.
const DEFAULT_POSITION_GAP: u32 = 100;
/// A type that accepts any value and rejects every search. An import uses it for a field whose
/// mapping Pawl cannot reproduce.
const UNSEARCHABLE: &str = "unsearchable";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FieldKind {
    Keyword {
        lowercases: bool,
    },
    Text {
        analyzer: Analyzer,
        position_gap: u32,
    },
    Ip,
    Number(NumericKind),
    /// Kept in the source only.
    Opaque,
}

/// Everything that decides how a value is indexed. A segment's digest of the field covers these
/// options, so changing one reindexes the documents that have the field.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct IndexingOptions {
    pub kind: FieldKind,
    pub is_searchable: bool,
    pub null_value: Option<String>,
    pub ignore_above: Option<usize>,
    /// Whether a quoted number, or a fraction in an integer field, is left out of the index.
    omits_coerced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FieldMapping {
    pub type_name: String,
    pub indexing: IndexingOptions,
    pub search_analyzer: Option<Analyzer>,
    /// Whether a match in a short text scores higher than one in a long text.
    pub has_norms: bool,
    /// Whether an incompatible value causes its document to be rejected.
    pub is_enforced: bool,
    /// Whether a write may have a quoted number, or a fraction in an integer field.
    pub(super) coerces: bool,
    /// For a date, the text of its format.
    pub(super) date_format: Cow<'static, str>,
    /// The inferred type, or `None` if the field is declared.
    pub inferred: Option<Type>,
    /// For the type `unsearchable`, the reason with which searches are rejected.
    pub unsearchable_reason: Option<String>,
    /// The node ids of the multi-fields, which index the same values in other ways.
    pub multi_fields: Vec<usize>,
    pub is_multi_field: bool,
    /// Whether the field has the `store` option.
    pub is_stored: bool,
}

/// A value in the form in which it is indexed.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum IndexedValue<'a> {
    Code(i64),
    Term(Cow<'a, [u8]>),
    Text(&'a str),
    /// Treated as a null: there is nothing to index.
    Null,
    /// Longer than `ignore_above`.
    Ignored,
}

impl FieldKind {
    pub const KEYWORD: Self = Self::Keyword { lowercases: false };
    pub const LONG: Self = Self::Number(NumericKind::Integer { bits: 64 });
    pub const DOUBLE: Self = Self::Number(NumericKind::Float { bits: 64 });

    /// Returns the type with this name, with its default options.
    pub fn from_name(name: &str) -> Result<Self> {
        Ok(match name {
            "keyword" => Self::KEYWORD,
            "text" | "string" => {
                Self::Text { analyzer: Analyzer::Standard, position_gap: DEFAULT_POSITION_GAP }
            }
            "ip" => Self::Ip,
            "byte" => Self::Number(NumericKind::Integer { bits: 8 }),
            "short" => Self::Number(NumericKind::Integer { bits: 16 }),
            "integer" => Self::Number(NumericKind::Integer { bits: 32 }),
            "long" => Self::LONG,
            "unsigned_long" => Self::Number(NumericKind::Unsigned),
            "half_float" => Self::Number(NumericKind::Float { bits: 16 }),
            "float" => Self::Number(NumericKind::Float { bits: 32 }),
            "double" => Self::DOUBLE,
            "scaled_float" => Self::Number(NumericKind::Scaled { factor: 1_f64.to_bits() }),
            "boolean" => Self::Number(NumericKind::Boolean),
            "date" => Self::Number(NumericKind::Date(DateFormat::default())),
            "date_nanos" => {
                Self::Number(NumericKind::DateNanos(DateFormat::new(date::DEFAULT_NANOS_FORMAT)?))
            }
            "binary" | UNSEARCHABLE => Self::Opaque,
            _ => return Err(Error::unsupported(format!("the field type [{name}]"))),
        })
    }

    /// Returns the term for a keyword, an IP address, or text that is not analyzed.
    pub fn term<'a>(&self, text: &'a str) -> Result<Cow<'a, [u8]>> {
        Ok(match self {
            Self::Keyword { lowercases: true } => {
                text.chars().map(lowercase).collect::<String>().into_bytes().into()
            }
            Self::Ip => {
                let invalid = |_| Error::illegal(format!("'{text}' is not an IP string literal."));
                ip_term(text.parse().map_err(invalid)?).into()
            }
            _ => text.as_bytes().into(),
        })
    }

    /// Parses a value that a request supplies for a sort or an aggregation. Normalizers do not
    /// apply.
    pub fn parse_scalar(&self, text: &str) -> Result<Scalar> {
        match self {
            Self::Number(numeric) => numeric.encode(text, true).map(|code| numeric.decode(code)),
            Self::Ip => self.term(text).map(|term| scalar::bytes(&term)),
            _ => Ok(scalar::bytes(text.as_bytes())),
        }
    }

    /// Renders a sort value or a bucket key for a response.
    pub fn render(&self, value: &Scalar) -> Json {
        if let Some(bytes) = scalar::as_bytes(value) {
            return match <[u8; 16]>::try_from(bytes) {
                Ok(address) if *self == Self::Ip => {
                    IpAddr::from(address).to_canonical().to_string()
                }
                _ => String::from_utf8_lossy(bytes).into_owned(),
            }
            .into();
        }
        match (scalar::as_integer(value), scalar::as_real(value)) {
            (Some(integer), _) => {
                i64::try_from(integer).map_or((integer as u64).into(), Json::from)
            }
            (_, Some(f64::INFINITY)) => "Infinity".into(),
            (_, Some(f64::NEG_INFINITY)) => "-Infinity".into(),
            (_, real) => real.into(),
        }
    }
}

/// Encodes an address as 16 bytes. An IPv4 address becomes its IPv4-mapped IPv6 address.
pub(crate) fn ip_term(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

impl FieldMapping {
    pub fn new(type_name: &str, kind: FieldKind) -> Self {
        let is_searchable = kind != FieldKind::Opaque;
        Self {
            type_name: type_name.into(),
            indexing: IndexingOptions {
                kind,
                is_searchable,
                null_value: None,
                ignore_above: None,
                omits_coerced: false,
            },
            search_analyzer: None,
            has_norms: true,
            is_enforced: true,
            coerces: true,
            date_format: match type_name {
                "date" => date::DEFAULT_FORMAT,
                "date_nanos" => date::DEFAULT_NANOS_FORMAT,
                _ => "",
            }
            .into(),
            inferred: None,
            unsearchable_reason: (type_name == UNSEARCHABLE)
                .then(|| "its type is [unsearchable]".into()),
            multi_fields: Vec::new(),
            is_multi_field: false,
            is_stored: false,
        }
    }

    pub fn kind(&self) -> &FieldKind {
        &self.indexing.kind
    }

    /// Whether a write with a value that cannot be indexed is always rejected, rather than accepted
    /// with the value ignored.
    pub fn indexes_every_write(&self) -> bool {
        self.is_enforced && self.indexing.ignore_above.is_none()
    }

    /// Applies the index-level defaults of `coerce` and `ignore_malformed`.
    pub(super) fn set_defaults(&mut self, settings: &SearchSettings) {
        if matches!(self.kind(), FieldKind::Number(_) | FieldKind::Ip) {
            self.set_strictness(settings.coerces, settings.ignores_malformed);
        }
    }

    /// Turning `coerce` off rejects later writes, but must not hide values that were accepted
    /// earlier. So it affects indexing only with `ignore_malformed`, where incompatible values are
    /// accepted and left out.
    fn set_strictness(&mut self, coerces: bool, ignores_malformed: bool) {
        self.coerces = coerces;
        self.is_enforced = !ignores_malformed;
        self.indexing.omits_coerced = !coerces && ignores_malformed;
    }

    pub(super) fn set_date_format(&mut self, format: &str) -> Result<()> {
        if let FieldKind::Number(NumericKind::Date(own) | NumericKind::DateNanos(own)) =
            &mut self.indexing.kind
        {
            *own = DateFormat::new(format)?;
        }
        self.date_format = format.to_owned().into();
        Ok(())
    }

    /// The alternatives in the field's date format.
    pub(super) fn date_formats(&self) -> impl Iterator<Item = &str> {
        self.date_format.split("||").map(str::trim).filter(|it| !it.is_empty())
    }

    /// Applies one option of the field's definition. `options` holds only that option.
    pub(super) fn set_option(&mut self, options: &mut JsonOptions<'_>) -> Result<()> {
        let IndexingOptions { kind, null_value, ignore_above, .. } = &mut self.indexing;
        // `meta` is opaque data for the user.
        options.ignore(&["meta"]);
        // These only affect the layout of Lucene's files.
        options.ignore(&["eager_global_ordinals", "term_vector", "precision_step"]);
        options.ignore(&["index_prefixes", "index_phrases"]);
        // These are handled by the parser, which needs to see them together, or by
        // `check_same_results`.
        options.ignore(&["index", "doc_values", "include_in_all", "store", "print_format"]);
        options.allow_only("boost", &["1", "1.0"])?;
        options.allow_only("similarity", &["BM25"])?;

        if !matches!(kind, FieldKind::Text { .. }) {
            *null_value = options.text("null_value")?.map(Cow::into_owned).or(null_value.take());
        }
        match kind {
            FieldKind::Text { analyzer, position_gap } => {
                *analyzer = options.choice("analyzer", Analyzer::NAMES)?.unwrap_or(*analyzer);
                *position_gap = options.parsed("position_increment_gap")?.unwrap_or(*position_gap);
                let search_analyzer = options.choice("search_analyzer", Analyzer::NAMES)?;
                self.search_analyzer = search_analyzer.or(self.search_analyzer);
                self.has_norms &= options.parsed("norms")?.unwrap_or(true);
                options.allow_only("fielddata", &["false"])?;
                options.allow_only("index_options", &["positions", "offsets"])?;
            }
            FieldKind::Keyword { lowercases } => {
                *lowercases |= options.choice("normalizer", &[("lowercase", true)])?.is_some();
                *ignore_above = options.parsed("ignore_above")?.or(*ignore_above);
                options.ignore(&["norms", "index_options"]);
                options.allow_only("split_queries_on_whitespace", &["false"])?;
            }
            FieldKind::Number(NumericKind::Date(_) | NumericKind::DateNanos(_)) => {
                if let Some(format) = options.text("format")? {
                    self.set_date_format(&format)?;
                }
            }
            FieldKind::Number(NumericKind::Scaled { factor }) => {
                match options.parsed::<f64>("scaling_factor")? {
                    Some(value) if value > 0.0 && value.is_finite() => *factor = value.to_bits(),
                    Some(_) => {
                        return Err(Error::illegal("[scaling_factor] must be a positive number"));
                    }
                    None => {}
                }
            }
            FieldKind::Opaque if let Some(reason) = &mut self.unsearchable_reason => {
                *reason = options.text("reason")?.map_or(std::mem::take(reason), Cow::into_owned);
            }
            FieldKind::Number(_) | FieldKind::Ip | FieldKind::Opaque => {}
        }

        if matches!(self.kind(), FieldKind::Number(_) | FieldKind::Ip) {
            let coerces = options.parsed("coerce")?.unwrap_or(self.coerces);
            let ignores_malformed =
                options.parsed("ignore_malformed")?.unwrap_or(!self.is_enforced);
            self.set_strictness(coerces, ignores_malformed);
        }
        options.finish()
    }

    /// Rejects one option if Elasticsearch would give different results with it. Unlike an error
    /// from [`set_option`](Self::set_option), this leaves an existing field searchable.
    pub(super) fn check_same_results(&self, options: &mut JsonOptions<'_>) -> Result<()> {
        let analysis =
            if matches!(self.kind(), FieldKind::Text { .. }) { "analyzed" } else { "not_analyzed" };
        options.allow_only("index", &["true", "false", "no", analysis])?;
        let has_column = !matches!(self.kind(), FieldKind::Text { .. } | FieldKind::Opaque);
        options
            .allow_only("doc_values", if has_column { &["true", "false"] } else { &["false"] })?;
        options.allow_only("include_in_all", &["true"])?;
        options.allow_only("store", &["true", "false", "yes", "no"])?;
        options.allow_only("print_format", &Vec::from_iter(self.date_formats().take(1)))?;
        if matches!(self.kind(), FieldKind::Keyword { .. }) {
            options.allow_only("norms", &["false"])?;
            options.allow_only("index_options", &["docs"])?;
        }
        Ok(())
    }

    /// Whether a JSON scalar is certainly valid for this field, judged without parsing it. This
    /// fast path matters because checks run on the thread that also sends heartbeats, and one
    /// document can have millions of values.
    pub(super) fn trivially_accepts(&self, token: &[u8]) -> bool {
        match self.kind() {
            FieldKind::Text { .. } | FieldKind::Opaque => true,
            // A UTF-16 unit takes at most three bytes of UTF-8.
            FieldKind::Keyword { .. } => {
                self.indexing.ignore_above.is_some_and(|it| it <= MAX_KEYWORD_BYTES / 3)
            }
            FieldKind::Number(
                NumericKind::Integer { bits: 32.. } | NumericKind::Float { bits: 32.. },
            ) => {
                let digits = token.strip_prefix(b"-").unwrap_or(token);
                digits.len() <= 9 && digits.iter().all(u8::is_ascii_digit)
            }
            FieldKind::Ip | FieldKind::Number(_) => false,
        }
    }

    /// Converts a value for the index. `text` is a string without its quotes, or a number or a
    /// boolean as it is spelt in the source.
    pub fn parse_value<'a>(
        &self,
        text: &'a str,
        is_quoted: bool,
        is_already_stored: bool,
    ) -> Result<IndexedValue<'a>> {
        let IndexingOptions { kind, null_value, ignore_above, omits_coerced, .. } = &self.indexing;
        let coerces = if is_already_stored { !omits_coerced } else { self.coerces };
        let is_longer_than =
            |limit: usize| text.len() > limit && text.encode_utf16().count() > limit;
        match kind {
            FieldKind::Opaque => Ok(IndexedValue::Null),
            FieldKind::Text { .. } => Ok(IndexedValue::Text(text)),
            FieldKind::Keyword { .. } if ignore_above.is_some_and(is_longer_than) => {
                Ok(IndexedValue::Ignored)
            }
            FieldKind::Keyword { .. } if text.len() > MAX_KEYWORD_BYTES => {
                Err(Error::illegal(format!("a keyword may have at most {MAX_KEYWORD_BYTES} bytes")))
            }
            FieldKind::Keyword { .. } | FieldKind::Ip => kind.term(text).map(IndexedValue::Term),
            FieldKind::Number(
                numeric @ (NumericKind::Date(_) | NumericKind::DateNanos(_) | NumericKind::Boolean),
            ) => numeric.encode(text, true).map(IndexedValue::Code),
            FieldKind::Number(_) if is_quoted && !coerces => {
                Err(Error::illegal("a number must not be in quotes where [coerce] is false"))
            }
            // An empty string is a null.
            FieldKind::Number(numeric) if text.is_empty() => {
                let substitute = null_value.as_deref().filter(|it| !it.is_empty());
                substitute.map_or(Ok(IndexedValue::Null), |it| {
                    numeric.encode(it, true).map(IndexedValue::Code)
                })
            }
            FieldKind::Number(numeric) => numeric.encode(text, coerces).map(IndexedValue::Code),
        }
    }
}
