//! The predefined formatters of `DateTimeFormatter`.

use std::sync::OnceLock;

use super::{Pattern, ResolverStyle, TemporalParts};
use crate::{Error, Result};

/// A constant of `DateTimeFormatter`, such as `ISO_LOCAL_DATE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each has the name of Java's constant")]
pub enum PredefinedFormat {
    BasicIsoDate,
    IsoDate,
    IsoDateTime,
    IsoInstant,
    IsoLocalDate,
    IsoLocalDateTime,
    IsoLocalTime,
    IsoOffsetDate,
    IsoOffsetDateTime,
    IsoOrdinalDate,
    IsoWeekDate,
    IsoZonedDateTime,
    Rfc1123DateTime,
}

const COUNT: usize = PredefinedFormat::Rfc1123DateTime as usize + 1;
const DATE: &str = "u{4,10}-MM-dd";
const TIME: &str = "HH:mm[:ss[S{0,9}]]";
const REGION: &str = "['['V{1,1}']']";

impl PredefinedFormat {
    /// Parses all of `text`.
    pub fn parse(self, text: &str) -> Result<TemporalParts> {
        static PARSERS: [OnceLock<Pattern>; COUNT] = [const { OnceLock::new() }; COUNT];
        let parser = PARSERS[self as usize].get_or_init(|| match self {
            Self::Rfc1123DateTime => Pattern {
                resolver_style: ResolverStyle::Smart,
                ..Pattern::builtin(
                    "[EEE, ]d{1,9} MMM u{1,9} H{1,9}:m{1,9}[:s{1,9}] [XXXX][X]",
                    true,
                )
            },
            Self::BasicIsoDate => Pattern::builtin("u{4,4}MMdd[XXXX][X]", true),
            _ => self.pattern(),
        });
        if self == Self::BasicIsoDate && text.starts_with('-') {
            return Err(Error::MISMATCH);
        }
        if self != Self::Rfc1123DateTime {
            return parser.parse(text);
        }

        // RFC 1123 writes a zero offset as `GMT`, whereas the pattern expects `Z`.
        match text.to_ascii_uppercase() {
            text if text.contains('Z') => Err(Error::MISMATCH),
            text => parser.parse(&text.replace("GMT", "Z")).and_then(|parsed| {
                if parsed.offset.is_some() { Ok(parsed) } else { Err(Error::MISMATCH) }
            }),
        }
    }

    /// Prints `parts`. Fails if the formatter needs a part that is missing.
    pub fn print(self, parts: &TemporalParts) -> Result<String> {
        static PRINTERS: [OnceLock<Pattern>; COUNT] = [const { OnceLock::new() }; COUNT];
        let text = PRINTERS[self as usize].get_or_init(|| self.pattern()).print(parts)?;
        Ok(if self == Self::Rfc1123DateTime { text.replace('Z', "GMT") } else { text })
    }

    fn pattern(self) -> Pattern {
        let pattern = match self {
            Self::BasicIsoDate => "u{4,4}MMdd[XXXX]".into(),
            Self::IsoDate => format!("{DATE}[XXXXX]"),
            Self::IsoDateTime => format!("{DATE}'T'{TIME}[XXXXX{REGION}]"),
            Self::IsoInstant => format!("{DATE}'T'HH:mm:ssS{{0,9}}XXXXX"),
            Self::IsoLocalDate => DATE.into(),
            Self::IsoLocalDateTime => format!("{DATE}'T'{TIME}"),
            Self::IsoLocalTime => TIME.into(),
            Self::IsoOffsetDate => format!("{DATE}XXXXX"),
            Self::IsoOffsetDateTime => format!("{DATE}'T'{TIME}X{{1,3}}"),
            Self::IsoOrdinalDate => "u{4,10}-DDD[XXXXX]".into(),
            Self::IsoWeekDate => "Y{4,10}-'W'ww-e[XXXXX]".into(),
            Self::IsoZonedDateTime => format!("{DATE}'T'{TIME}X{{1,3}}{REGION}"),
            Self::Rfc1123DateTime => "EEE, d MMM u{4,4} HH:mm:ss XX".into(),
        };
        Pattern::builtin(&pattern, true)
    }
}
