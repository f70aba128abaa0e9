//! One field of a mapping, and what it makes of a value.

use std::borrow::Cow;
use std::net::IpAddr;

use pawl_proto::Scalar;
use pawl_proto::inferred_field::Type;
use serde_json::Value as Json;

use super::{Numeric, Settings};
use crate::analyzer::{Analyzer, lowercase};
use crate::date::{self, Format};
use crate::json::Options;
use crate::limits::KEYWORD_BYTES;
use crate::{Error, Result, scalar};

/// The positions left empty between the values of a text field, so that no phrase spans two.
const POSITION_GAP: u32 = 100;
/// The type of a field that stores any value and refuses every search. An import gives it to a
/// field whose mapping it cannot reproduce.
const UNSEARCHABLE: &str = "unsearchable";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Keyword {
        lowercases: bool,
    },
    Text {
        analyzer: Analyzer,
        gap: u32,
    },
    Ip,
    Number(Numeric),
    /// Kept in the source only.
    Opaque,
}

/// All that decides what is indexed for a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Recipe {
    pub kind: Kind,
    pub is_searchable: bool,
    pub null_value: Option<String>,
    pub ignore_above: Option<usize>,
    /// Whether a number in quotes, or a fraction in an integer, is left out of the index.
    omits_coerced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Field {
    pub type_name: String,
    pub recipe: Recipe,
    pub search_analyzer: Option<Analyzer>,
    /// Whether a match in a short text scores higher than one in a long text.
    pub has_norms: bool,
    /// Whether a value that does not fit refuses its document.
    pub is_enforced: bool,
    /// Whether a number in quotes, or a fraction in an integer, fits.
    pub(super) coerces: bool,
    /// For a date, the text of its format.
    pub(super) date_format: Cow<'static, str>,
    /// What it was inferred as, unless it is declared.
    pub inferred: Option<Type>,
    /// For the type `unsearchable`, the reason that a search is given.
    pub unsearchable: Option<String>,
    /// The multi-fields that take the same values, by their place in the mapping.
    pub also: Vec<usize>,
    pub is_multi_field: bool,
    /// Whether it has `store`.
    pub is_stored: bool,
}

/// A value as the index takes it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Value<'a> {
    Code(i64),
    Term(Cow<'a, [u8]>),
    Text(&'a str),
    /// As good as a null.
    Nothing,
    /// Longer than `ignore_above`.
    Ignored,
}

impl Kind {
    pub const KEYWORD: Self = Self::Keyword { lowercases: false };
    pub const LONG: Self = Self::Number(Numeric::Integer { bits: 64 });
    pub const DOUBLE: Self = Self::Number(Numeric::Float { bits: 64 });

    /// A type with its default options.
    pub fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "keyword" => Self::KEYWORD,
            "text" | "string" => Self::Text { analyzer: Analyzer::Standard, gap: POSITION_GAP },
            "ip" => Self::Ip,
            "byte" => Self::Number(Numeric::Integer { bits: 8 }),
            "short" => Self::Number(Numeric::Integer { bits: 16 }),
            "integer" => Self::Number(Numeric::Integer { bits: 32 }),
            "long" => Self::LONG,
            "unsigned_long" => Self::Number(Numeric::Unsigned),
            "half_float" => Self::Number(Numeric::Float { bits: 16 }),
            "float" => Self::Number(Numeric::Float { bits: 32 }),
            "double" => Self::DOUBLE,
            "scaled_float" => Self::Number(Numeric::Scaled { factor: 1_f64.to_bits() }),
            "boolean" => Self::Number(Numeric::Boolean),
            "date" => Self::Number(Numeric::Date(Format::default())),
            "binary" | UNSEARCHABLE => Self::Opaque,
            _ => return Err(Error::unsupported(format!("the field type [{name}]"))),
        })
    }

    /// The term of a keyword, an address or a word that is not analyzed.
    pub fn term<'a>(&self, text: &'a str) -> Result<Cow<'a, [u8]>> {
        Ok(match self {
            Self::Keyword { lowercases: true } => {
                text.chars().map(lowercase).collect::<String>().into_bytes().into()
            }
            Self::Ip => {
                let refuse = |_| Error::illegal(format!("'{text}' is not an IP string literal."));
                ip_term(text.parse().map_err(refuse)?).into()
            }
            _ => text.as_bytes().into(),
        })
    }

    /// A value that a request gives to sort or group by. A normalizer does not apply to it.
    pub fn scalar(&self, text: &str) -> Result<Scalar> {
        match self {
            Self::Number(numeric) => numeric.encode(text, true).map(|code| numeric.decode(code)),
            Self::Ip => self.term(text).map(|term| scalar::bytes(&term)),
            _ => Ok(scalar::bytes(text.as_bytes())),
        }
    }

    /// How an answer shows such a value.
    pub fn show(&self, value: &Scalar) -> Json {
        if let Some(bytes) = scalar::as_bytes(value) {
            return match <[u8; 16]>::try_from(bytes) {
                Ok(address) if *self == Self::Ip => {
                    IpAddr::from(address).to_canonical().to_string()
                }
                _ => String::from_utf8_lossy(bytes).into_owned(),
            }
            .into();
        }
        match (scalar::as_whole(value), scalar::as_real(value)) {
            (Some(whole), _) => i64::try_from(whole).map_or((whole as u64).into(), Json::from),
            (_, Some(f64::INFINITY)) => "Infinity".into(),
            (_, Some(f64::NEG_INFINITY)) => "-Infinity".into(),
            (_, real) => real.into(),
        }
    }
}

/// An IPv4 address counts as the IPv6 address that maps it.
pub(crate) fn ip_term(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

impl Field {
    pub fn new(type_name: &str, kind: Kind) -> Self {
        let is_searchable = kind != Kind::Opaque;
        Self {
            type_name: type_name.into(),
            recipe: Recipe {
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
            date_format: if type_name == "date" { date::DEFAULT } else { "" }.into(),
            inferred: None,
            unsearchable: (type_name == UNSEARCHABLE).then(|| "its mapping says so".into()),
            also: Vec::new(),
            is_multi_field: false,
            is_stored: false,
        }
    }

    pub fn kind(&self) -> &Kind {
        &self.recipe.kind
    }

    /// Whether a value that it cannot index is always rejected, and never left out.
    pub fn indexes_every_write(&self) -> bool {
        self.is_enforced && self.recipe.ignore_above.is_none()
    }

    /// Takes the defaults that an index sets for its fields.
    pub(super) fn set_defaults(&mut self, settings: &Settings) {
        if matches!(self.kind(), Kind::Number(_) | Kind::Ip) {
            self.set_strictness(settings.coerces, settings.ignores_malformed);
        }
    }

    /// Turning `coerce` off refuses later writes. It must not hide the values that were accepted
    /// before, so it changes the index only where misfits are accepted and left out.
    fn set_strictness(&mut self, coerces: bool, ignores_malformed: bool) {
        (self.coerces, self.is_enforced) = (coerces, !ignores_malformed);
        self.recipe.omits_coerced = !coerces && ignores_malformed;
    }

    pub(super) fn set_date_format(&mut self, format: &str) -> Result<()> {
        self.recipe.kind = Kind::Number(Numeric::Date(Format::new(format)?));
        self.date_format = format.to_owned().into();
        Ok(())
    }

    /// The alternatives in its date format.
    pub(super) fn date_formats(&self) -> impl Iterator<Item = &str> {
        self.date_format.split("||").map(str::trim).filter(|it| !it.is_empty())
    }

    /// Takes one option of the field's definition, which is all that `options` holds.
    pub(super) fn set(&mut self, options: &mut Options<'_>) -> Result<()> {
        let Recipe { kind, null_value, ignore_above, .. } = &mut self.recipe;
        // `meta` is the user's own.
        options.ignore(&["meta"]);
        // These decide only how Lucene lays its files out.
        options.ignore(&["eager_global_ordinals", "term_vector", "precision_step"]);
        options.ignore(&["index_prefixes", "index_phrases"]);
        // The parser reads these together, or in `check_exactness`.
        options.ignore(&["index", "doc_values", "include_in_all", "store", "print_format"]);
        options.only("boost", &["1", "1.0"])?;
        options.only("similarity", &["BM25"])?;
        if !matches!(kind, Kind::Text { .. }) {
            *null_value = options.text("null_value")?.map(Cow::into_owned).or(null_value.take());
        }
        match kind {
            Kind::Text { analyzer, gap } => {
                *analyzer = options.choice("analyzer", Analyzer::NAMES)?.unwrap_or(*analyzer);
                *gap = options.parsed("position_increment_gap")?.unwrap_or(*gap);
                let search_analyzer = options.choice("search_analyzer", Analyzer::NAMES)?;
                self.search_analyzer = search_analyzer.or(self.search_analyzer);
                self.has_norms &= options.parsed("norms")?.unwrap_or(true);
                options.only("fielddata", &["false"])?;
                options.only("index_options", &["positions", "offsets"])?;
            }
            Kind::Keyword { lowercases } => {
                *lowercases |= options.choice("normalizer", &[("lowercase", true)])?.is_some();
                *ignore_above = options.parsed("ignore_above")?.or(*ignore_above);
                options.ignore(&["norms", "index_options"]);
                options.only("split_queries_on_whitespace", &["false"])?;
            }
            Kind::Number(Numeric::Date(_)) => {
                if let Some(format) = options.text("format")? {
                    self.set_date_format(&format)?;
                }
            }
            Kind::Number(Numeric::Scaled { factor }) => {
                match options.parsed::<f64>("scaling_factor")? {
                    Some(given) if given > 0.0 && given.is_finite() => *factor = given.to_bits(),
                    Some(_) => {
                        return Err(Error::illegal("[scaling_factor] must be a positive number"));
                    }
                    None => {}
                }
            }
            Kind::Opaque if let Some(reason) = &mut self.unsearchable => {
                *reason = options.text("reason")?.map_or(std::mem::take(reason), Cow::into_owned);
            }
            Kind::Number(_) | Kind::Ip | Kind::Opaque => {}
        }
        if matches!(self.kind(), Kind::Number(_) | Kind::Ip) {
            let coerces = options.parsed("coerce")?.unwrap_or(self.coerces);
            let ignores_malformed =
                options.parsed("ignore_malformed")?.unwrap_or(!self.is_enforced);
            self.set_strictness(coerces, ignores_malformed);
        }
        options.finish()
    }

    /// Refuses one option if it would give other results in Elasticsearch. Unlike an option that
    /// [`set`](Self::set) refuses, it leaves a stored field usable.
    pub(super) fn check_exactness(&self, options: &mut Options<'_>) -> Result<()> {
        let analysis =
            if matches!(self.kind(), Kind::Text { .. }) { "analyzed" } else { "not_analyzed" };
        options.only("index", &["true", "false", "no", analysis])?;
        let has_column = !matches!(self.kind(), Kind::Text { .. } | Kind::Opaque);
        options.only("doc_values", if has_column { &["true", "false"] } else { &["false"] })?;
        options.only("include_in_all", &["true"])?;
        options.only("store", &["true", "false", "yes", "no"])?;
        options.only("print_format", &Vec::from_iter(self.date_formats().take(1)))?;
        if matches!(self.kind(), Kind::Keyword { .. }) {
            options.only("norms", &["false"])?;
            options.only("index_options", &["docs"])?;
        }
        Ok(())
    }

    /// Whether a JSON scalar fits as it is, without being read. Checks run on the thread that also
    /// sends heartbeats, and one document can have millions of values.
    pub(super) fn surely_takes(&self, token: &[u8]) -> bool {
        match self.kind() {
            Kind::Text { .. } | Kind::Opaque => true,
            // A UTF-16 unit takes at most three bytes of UTF-8.
            Kind::Keyword { .. } => {
                self.recipe.ignore_above.is_some_and(|it| it <= KEYWORD_BYTES / 3)
            }
            Kind::Number(Numeric::Integer { bits: 32.. } | Numeric::Float { bits: 32.. }) => {
                let digits = token.strip_prefix(b"-").unwrap_or(token);
                digits.len() <= 9 && digits.iter().all(u8::is_ascii_digit)
            }
            Kind::Ip | Kind::Number(_) => false,
        }
    }

    /// `text` is a string without its quotes, or a number or a boolean as it is spelt.
    pub fn read<'a>(&self, text: &'a str, is_quoted: bool, is_stored: bool) -> Result<Value<'a>> {
        let Recipe { kind, null_value, ignore_above, omits_coerced, .. } = &self.recipe;
        let coerces = if is_stored { !omits_coerced } else { self.coerces };
        let is_over = |most: usize| text.len() > most && text.encode_utf16().count() > most;
        match kind {
            Kind::Opaque => Ok(Value::Nothing),
            Kind::Text { .. } => Ok(Value::Text(text)),
            Kind::Keyword { .. } if ignore_above.is_some_and(is_over) => Ok(Value::Ignored),
            Kind::Keyword { .. } if text.len() > KEYWORD_BYTES => {
                Err(Error::illegal(format!("a keyword may have {KEYWORD_BYTES} bytes")))
            }
            Kind::Keyword { .. } | Kind::Ip => kind.term(text).map(Value::Term),
            Kind::Number(numeric @ (Numeric::Date(_) | Numeric::Boolean)) => {
                numeric.encode(text, true).map(Value::Code)
            }
            Kind::Number(_) if is_quoted && !coerces => {
                Err(Error::illegal("a number must not be in quotes where [coerce] is false"))
            }
            // An empty string is a null.
            Kind::Number(numeric) if text.is_empty() => {
                let stand_in = null_value.as_deref().filter(|it| !it.is_empty());
                stand_in.map_or(Ok(Value::Nothing), |it| numeric.encode(it, true).map(Value::Code))
            }
            Kind::Number(numeric) => numeric.encode(text, coerces).map(Value::Code),
        }
    }
}
