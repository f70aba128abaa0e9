//! One field of a mapping: its type, its options, and how it converts a value for the index.

use std::borrow::Cow;
use std::net::IpAddr;

use pawl_analysis::Analyzer;
use pawl_proto::Scalar;
use pawl_proto::inferred_field::Type;
use serde_json::Value as Json;

use super::NumericKind;
use crate::date::{self, DateFormat};
use crate::geo::GeoPoint;
use crate::limits::{MAX_KEYWORD_BYTES, MAX_WILDCARD_BYTES};
use crate::{Error, Result, scalar};

/// The positions left empty between the values of a text field, so that no phrase spans two.
const DEFAULT_POSITION_GAP: u32 = 100;
/// A type that accepts any value and rejects every search. An import uses it for a field whose
/// mapping Pawl cannot reproduce.
pub(super) const UNSEARCHABLE: &str = "unsearchable";
pub(super) const CONSTANT_KEYWORD: &str = "constant_keyword";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FieldKind {
    Keyword {
        normalizer: Option<Analyzer>,
    },
    Text {
        analyzer: Analyzer,
        position_gap: u32,
    },
    Ip,
    Number(NumericKind),
    GeoPoint,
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
    pub(super) omits_coerced: bool,
    /// The paths of the fields that also index this field's values.
    pub copy_to: Vec<String>,
    /// The value that a `constant_keyword` has in every document, once it is known.
    pub constant: Option<String>,
    /// Whether the index records which documents have a value, although it cannot search the values.
    pub tracks_presence: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FieldMapping {
    pub type_name: String,
    pub indexing: IndexingOptions,
    /// The analyzer for queries, if it is not the one for documents.
    pub search_analyzer: Option<Analyzer>,
    /// The analyzer for phrases, if it is not the one for other queries.
    pub quote_analyzer: Option<Analyzer>,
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
    /// The `index` and `doc_values` options. They are only reported: Pawl builds both structures if
    /// either is requested.
    pub is_indexed: bool,
    pub has_doc_values: bool,
    pub meta: Vec<(String, String)>,
    /// The number of nested objects that the field lies inside.
    pub nested_depth: usize,
}

/// A value in the form in which it is indexed.
#[derive(Debug, PartialEq)]
pub(crate) enum IndexedValue<'a> {
    Code(i64),
    Term(Cow<'a, [u8]>),
    Text(&'a str),
    Point(GeoPoint),
    /// A value that is not indexed itself, but that `exists` finds.
    Present(&'a str),
    /// Treated as a null: there is nothing to index.
    Null,
    /// Longer than `ignore_above`.
    Ignored,
}

impl FieldKind {
    pub const KEYWORD: Self = Self::Keyword { normalizer: None };
    pub const LONG: Self = Self::Number(NumericKind::Integer { bits: 64 });
    pub const DOUBLE: Self = Self::Number(NumericKind::Float { bits: 64 });

    /// Returns the type with this name, with its default options.
    pub fn from_name(name: &str) -> Result<Self> {
        Ok(match name {
            "keyword" | "wildcard" | CONSTANT_KEYWORD => Self::KEYWORD,
            "geo_point" => Self::GeoPoint,
            "text" | "string" => {
                Self::Text { analyzer: Analyzer::standard(), position_gap: DEFAULT_POSITION_GAP }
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
            Self::Keyword { normalizer: Some(normalizer) } => match normalizer.normalize(text) {
                Cow::Borrowed(text) => text.as_bytes().into(),
                Cow::Owned(text) => text.into_bytes().into(),
            },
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
        let has_doc_values = is_searchable && !matches!(kind, FieldKind::Text { .. });
        Self {
            type_name: type_name.into(),
            indexing: IndexingOptions {
                kind,
                is_searchable,
                null_value: None,
                ignore_above: None,
                omits_coerced: false,
                copy_to: Vec::new(),
                constant: None,
                tracks_presence: false,
            },
            search_analyzer: None,
            quote_analyzer: None,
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
            is_indexed: true,
            has_doc_values,
            meta: Vec::new(),
            nested_depth: 0,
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

    /// Whether a JSON scalar is certainly valid for this field, judged without parsing it. This
    /// fast path matters because checks run on the thread that also sends heartbeats, and one
    /// document can have millions of values.
    pub(super) fn trivially_accepts(&self, token: &[u8]) -> bool {
        match self.kind() {
            FieldKind::Opaque => true,
            FieldKind::Text { analyzer, .. } => !analyzer.can_fail(token.len()),
            FieldKind::Keyword { normalizer: Some(_) } => false,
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
            FieldKind::Ip | FieldKind::Number(_) | FieldKind::GeoPoint => false,
        }
    }

    /// Converts a value for the index. `text` is a string without its quotes, or any other value
    /// as it is spelt in the source.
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
            FieldKind::Opaque => Ok(IndexedValue::Present(text)),
            FieldKind::Text { analyzer, .. }
                if !is_already_stored && analyzer.can_fail(text.len()) =>
            {
                Ok(analyzer.analyze(text, |_| {}).map(|_| IndexedValue::Text(text))?)
            }
            FieldKind::Text { .. } => Ok(IndexedValue::Text(text)),
            FieldKind::Keyword { .. } if ignore_above.is_some_and(is_longer_than) => {
                Ok(IndexedValue::Ignored)
            }
            // The constant is indexed for every document, whether the source has it or not.
            FieldKind::Keyword { .. } if let Some(constant) = &self.indexing.constant => {
                match text == constant {
                    true => Ok(IndexedValue::Null),
                    false => Err(Error::illegal(format!(
                        "a [{CONSTANT_KEYWORD}] only accepts its value, [{constant}]"
                    ))),
                }
            }
            FieldKind::Keyword { .. } | FieldKind::Ip => {
                if let FieldKind::Keyword { normalizer: Some(normalizer) } = kind
                    && !is_already_stored
                    && normalizer.can_fail(text.len())
                {
                    normalizer.try_normalize(text)?;
                }
                let limit = if self.type_name == "wildcard" {
                    MAX_WILDCARD_BYTES
                } else {
                    MAX_KEYWORD_BYTES
                };
                match kind.term(text)? {
                    term if term.len() <= limit => Ok(IndexedValue::Term(term)),
                    _ => Err(Error::illegal(format!(
                        "a {} may have at most {limit} bytes",
                        self.type_name
                    ))),
                }
            }
            FieldKind::GeoPoint => {
                let point = match !is_quoted && text.starts_with(['{', '[']) {
                    true => {
                        GeoPoint::from_json(&serde_json::from_str(text).map_err(Error::parsing)?)?
                    }
                    false => GeoPoint::from_text(text)?,
                };
                if self.is_enforced { point.checked() } else { Ok(point.normalized()) }
                    .map(IndexedValue::Point)
            }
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
