//! Time zones.

use std::fmt;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};

use crate::error::{DATE_TIME, Fault, Outcome};

/// A region such as `Europe/Oslo`, or a fixed offset.
#[derive(Clone)]
pub struct Zone {
    pub rules: TimeZone,
    /// The region `UTC` and the offset `Z` have the same rules, but are printed differently.
    pub is_region: bool,
}

impl Zone {
    pub const UTC: Zone = Zone { rules: TimeZone::UTC, is_region: false };

    pub fn fixed(offset: Offset) -> Zone {
        Zone { rules: TimeZone::fixed(offset), is_region: false }
    }

    /// Reads `Z`, `+2`, `+0230`, `GMT+02:30` or the name of a region.
    pub fn named(name: &str) -> Outcome<Zone> {
        let offset = name.strip_prefix("UTC").or(name.strip_prefix("GMT")).unwrap_or(name);
        let zone = match offset.split_at_checked(1) {
            Some(("Z", "")) => Some(Zone::UTC),
            Some((sign @ ("+" | "-"), digits)) => seconds(digits)
                .and_then(|seconds| {
                    Offset::from_seconds(if sign == "-" { -seconds } else { seconds }).ok()
                })
                .map(Zone::fixed),
            _ => TimeZoneDatabase::bundled()
                .get(name)
                .ok()
                .map(|rules| Zone { rules, is_region: true }),
        };
        zone.ok_or_else(|| Fault::new(DATE_TIME, format!("unknown time zone [{name}]")))
    }
}

fn seconds(digits: &str) -> Option<i32> {
    let (hours, minutes) =
        digits.split_once(':').or(digits.split_at_checked(2)).unwrap_or((digits, ""));
    let minutes: u8 = if minutes.is_empty() { 0 } else { minutes.parse().ok()? };
    (minutes < 60).then_some(i32::from(hours.parse::<u8>().ok()?) * 3600 + i32::from(minutes) * 60)
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let offset = self.rules.to_offset(Timestamp::UNIX_EPOCH).seconds();
        let (sign, minutes) = (if offset < 0 { '-' } else { '+' }, offset.abs() / 60);
        match self.rules.iana_name() {
            Some(name) if self.is_region => f.write_str(name),
            _ if offset == 0 => f.write_str("Z"),
            _ if offset % 60 == 0 => write!(f, "{sign}{:02}:{:02}", minutes / 60, minutes % 60),
            _ => {
                write!(f, "{sign}{:02}:{:02}:{:02}", minutes / 60, minutes % 60, offset.abs() % 60)
            }
        }
    }
}

impl PartialEq for Zone {
    fn eq(&self, other: &Zone) -> bool {
        self.to_string() == other.to_string()
    }
}
