//! Time zones: their ids, and conversion between instants and local times.

use std::fmt;

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};

use crate::calendar::{DAYS_PER_CYCLE, DateTime, SECONDS_PER_DAY};
use crate::field::Field;
use crate::offset::OffsetStyle;
use crate::{Error, Result};

/// The prefixes that can precede an offset in a zone id.
const PREFIXES: [&str; 3] = ["UTC", "GMT", "UT"];
/// An upper bound on the length of a region id.
const MAX_ID_BYTES: usize = 40;

/// A region such as `Europe/Oslo`, or a fixed offset. It is displayed as its id.
#[derive(Clone, Debug)]
pub struct Zone {
    rules: TimeZone,
    id_kind: IdKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum IdKind {
    /// `Z` or `+08:00`.
    Offset,
    /// `UTC` or `GMT+08:00`.
    Prefixed(&'static str),
    Region,
}

impl Zone {
    /// The offset `Z`.
    pub const UTC: Self = Self { rules: TimeZone::UTC, id_kind: IdKind::Offset };
    /// The zone whose id is `UTC`.
    pub const NAMED_UTC: Self = Self { rules: TimeZone::UTC, id_kind: IdKind::Prefixed("UTC") };

    /// Creates a zone with a fixed offset.
    pub fn fixed(offset: Offset) -> Self {
        Self { rules: TimeZone::fixed(offset), id_kind: IdKind::Offset }
    }

    /// Creates a zone with a fixed offset. Fails if the offset exceeds 18 hours.
    pub fn of_seconds(seconds: i64) -> Result<Self> {
        let offset = Offset::from_seconds(Field::OffsetSeconds.check(seconds)? as i32);
        offset.map(Self::fixed).map_err(|_| Error::OUT_OF_RANGE)
    }

    /// Java's `ZoneId.of`: `Z`, `+8`, `+0800`, `UTC+08:00`, `GMT-3` or a region.
    pub fn from_id(id: &str) -> Result<Self> {
        let (kind, offset) = split_prefix(id);
        let zone = match offset {
            "Z" if kind == IdKind::Offset => Some(Self::UTC),
            "" if kind != IdKind::Offset => Self::with_id(0, kind),
            _ if offset.starts_with(['+', '-']) => {
                let hour = OffsetStyle { pads_hour: false, ..OffsetStyle::new("", 1, 1) };
                let styles = [hour, OffsetStyle::new("", 2, 3), OffsetStyle::ID];
                let seconds = styles.iter().find_map(|style| if_fully_parsed(style.parse(offset)));
                seconds.and_then(|seconds| Self::with_id(seconds, kind))
            }
            _ => Self::region(id),
        };
        zone.ok_or_else(|| Error::invalid(format!("unknown time zone [{id}]")))
    }

    /// Java's `TimeZone.getTimeZone`: `GMT+8`, `GMT+8:30` or a region. Java silently treats any
    /// other id as GMT, even `+08:00`. This function rejects such ids.
    pub fn from_legacy_id(id: &str) -> Result<Self> {
        let zone = match split_prefix(id) {
            (kind @ IdKind::Prefixed("UTC" | "GMT"), "") => Self::with_id(0, kind),
            (kind @ IdKind::Prefixed("GMT"), offset) if offset.starts_with(['+', '-']) => {
                let colon = OffsetStyle { pads_hour: false, ..OffsetStyle::new(":", 1, 2) };
                let seconds = if_fully_parsed(colon.parse(offset))
                    .or_else(|| if_fully_parsed(OffsetStyle::new("", 2, 2).parse(offset)));
                seconds.and_then(|seconds| Self::with_id(seconds, kind))
            }
            _ => Self::region(id).filter(|zone| zone.rules.iana_name() == Some(id)),
        };
        zone.ok_or_else(|| Error::unsupported(format!("the time zone [{id}]")))
    }

    /// Parses the longest zone id at the start of `text`. Returns the zone and the remaining text.
    pub(crate) fn parse(text: &str) -> Option<(Self, &str)> {
        if text == "Z" {
            return Some((Self::UTC, ""));
        }
        let (kind, rest) = split_prefix(text);
        match (kind, OffsetStyle::ID.parse(rest)) {
            (_, Some((seconds, rest))) => Some((Self::with_id(seconds, kind)?, rest)),
            (IdKind::Prefixed(_), None) if !text.starts_with("GMT0") => {
                Some((Self::with_id(0, kind)?, rest))
            }
            _ => Self::parse_region(text).or_else(|| Some((Self::UTC, text.strip_prefix('Z')?))),
        }
    }

    fn parse_region(text: &str) -> Option<(Self, &str)> {
        if !text.starts_with(|first: char| first.is_ascii_uppercase()) {
            return None;
        }
        let is_id_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"/_+-".contains(byte);
        let longest = text.bytes().take(MAX_ID_BYTES).take_while(is_id_byte).count();
        (2..=longest).rev().map(|end| text.split_at(end)).find_map(|(id, rest)| {
            // Java omits these ids, which are easily mistaken for zones with daylight saving time.
            let zone = Self::region(id).filter(|_| !["EST", "MST", "HST"].contains(&id))?;
            (zone.rules.iana_name() == Some(id)).then_some((zone, rest))
        })
    }

    fn with_id(seconds: i64, id_kind: IdKind) -> Option<Self> {
        Some(Self { id_kind, ..Self::of_seconds(seconds).ok()? })
    }

    /// Looks up a region in the bundled time zone database, ignoring case.
    pub(crate) fn region(id: &str) -> Option<Self> {
        let rules = TimeZoneDatabase::bundled().get(id).ok().filter(|it| !it.is_unknown())?;
        Some(Self { rules, id_kind: IdKind::Region })
    }

    /// Returns the zone's rules.
    pub fn rules(&self) -> &TimeZone {
        &self.rules
    }

    /// Whether this zone is a bare offset, which Java calls a `ZoneOffset`.
    pub fn is_offset(&self) -> bool {
        self.id_kind == IdKind::Offset
    }

    pub(crate) fn is_region(&self) -> bool {
        self.id_kind == IdKind::Region
    }

    /// The offset in seconds at an instant.
    pub(crate) fn offset_at(&self, instant: DateTime) -> i64 {
        self.rules.to_offset(timestamp(instant)).seconds().into()
    }

    /// Converts a local time to an instant.
    ///
    /// A time that a transition skips (a gap) moves forward by the length of the gap. A time that
    /// occurs twice (an overlap) resolves to the occurrence with the `preferred` offset, or else to
    /// the earlier one.
    pub fn to_instant(&self, local: DateTime, preferred: Option<i64>) -> DateTime {
        let offset = match self.offsets(local) {
            (before, after) if after < before && preferred == Some(after) => after,
            (before, _) => before,
        };
        local.plus_seconds(-offset)
    }

    /// Returns the offsets before and after the transition that skips or repeats `local`. For any
    /// other local time, the two offsets are equal.
    pub(crate) fn offsets(&self, local: DateTime) -> (i64, i64) {
        let (before, after) = match self.rules.to_fixed_offset() {
            Ok(offset) => (offset, offset),
            Err(_) => {
                let local = Offset::UTC.to_datetime(timestamp(local));
                match self.rules.to_ambiguous_timestamp(local).offset() {
                    AmbiguousOffset::Unambiguous { offset } => (offset, offset),
                    AmbiguousOffset::Gap { before, after }
                    | AmbiguousOffset::Fold { before, after } => (before, after),
                }
            }
        };
        (before.seconds().into(), after.seconds().into())
    }
}

/// Maps `time` to a timestamp within `jiff`'s range at which every zone has the same offset.
///
/// Rules in the far future repeat with the 400-year calendar cycle, and offsets in the distant past
/// are constant.
pub(crate) fn timestamp(time: DateTime) -> Timestamp {
    const CYCLE: i64 = DAYS_PER_CYCLE * SECONDS_PER_DAY;
    let seconds = match time.seconds {
        late if late > 2 * CYCLE => CYCLE + late % CYCLE,
        early => early.max(-2 * CYCLE),
    };
    Timestamp::from_second(seconds).expect("the time is within 800 years of 1970")
}

fn split_prefix(id: &str) -> (IdKind, &str) {
    let prefixed =
        PREFIXES.iter().find_map(|it| Some((IdKind::Prefixed(it), id.strip_prefix(it)?)));
    prefixed.unwrap_or((IdKind::Offset, id))
}

fn if_fully_parsed(parsed: Option<(i64, &str)>) -> Option<i64> {
    parsed.filter(|(_, rest)| rest.is_empty()).map(|(seconds, _)| seconds)
}

impl From<TimeZone> for Zone {
    fn from(rules: TimeZone) -> Self {
        Self {
            id_kind: if rules.iana_name().is_some() { IdKind::Region } else { IdKind::Offset },
            rules,
        }
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let offset = || OffsetStyle::ID.print(self.offset_at(DateTime::from_millis(0)));
        match self.id_kind {
            IdKind::Offset => f.write_str(offset().as_deref().unwrap_or("Z")),
            IdKind::Prefixed(prefix) => write!(f, "{prefix}{}", offset().unwrap_or_default()),
            IdKind::Region => f.write_str(self.rules.iana_name().unwrap_or_default()),
        }
    }
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}
