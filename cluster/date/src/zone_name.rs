//! Short time zone names, such as `PDT`.
//!
//! Java takes these names from the Unicode locale data (CLDR), which Pawl does not include. Pawl
//! supports only the common names on which that data agrees with the time zone database.

use crate::calendar::{Date, DateTime};
use crate::locale::strip_prefix;
use crate::zone::timestamp;
use crate::{Error, Result, Zone};

/// Each name, with its offset in hours and the region that Java resolves it to.
const NAMES: &[(&str, i64, &str)] = &[
    ("UTC", 0, "UTC"),
    ("GMT", 0, "GMT"),
    ("EST", -5, "America/New_York"),
    ("EDT", -4, "America/New_York"),
    ("CST", -6, "America/Chicago"),
    ("CDT", -5, "America/Chicago"),
    ("MST", -7, "America/Denver"),
    ("MDT", -6, "America/Denver"),
    ("PST", -8, "America/Los_Angeles"),
    ("PDT", -7, "America/Los_Angeles"),
    ("AKST", -9, "America/Juneau"),
    ("AKDT", -8, "America/Juneau"),
    ("HST", -10, "Pacific/Honolulu"),
    ("WEST", 1, "Atlantic/Canary"),
    ("WET", 0, "Atlantic/Canary"),
    ("CEST", 2, "Europe/Paris"),
    ("CET", 1, "Europe/Paris"),
    ("JST", 9, "Asia/Tokyo"),
    ("KST", 9, "Asia/Seoul"),
    ("AEST", 10, "Australia/Sydney"),
    ("AEDT", 11, "Australia/Sydney"),
];

/// Names that can be printed but not parsed. Each is shared by several regions, and the one that
/// Java picks depends on its version.
const PRINTED_ONLY: &[&str] = &["BST", "IST", "EET", "EEST", "MSK", "HKT", "NZST", "NZDT", "SAST"];

/// A parsed zone name.
#[derive(Debug)]
pub(crate) struct ZoneName {
    pub name: &'static str,
    pub offset: i64,
    pub zone: Zone,
}

/// Parses a zone name at the start of `text`. Returns the name and the remaining text.
pub(crate) fn parse(text: &str, ignore_case: bool) -> Option<(ZoneName, &str)> {
    NAMES.iter().find_map(|&(name, hours, region)| {
        let rest = strip_prefix(text, name, ignore_case)?;
        Some((ZoneName { name, offset: hours * 3600, zone: Zone::region(region)? }, rest))
    })
}

/// Returns the name of a zone at an instant. For a zone that is not a region, this is its id.
pub(crate) fn print(zone: &Zone, instant: DateTime, is_full: bool) -> Result<String> {
    let id = zone.to_string();
    let has_name = zone.is_region() || is_full && ["UTC", "GMT"].contains(&&*id);
    if !has_name {
        return Ok(id);
    }

    let info = zone.rules().to_offset_info(timestamp(instant));
    let name = info.abbreviation();
    let is_known = NAMES.iter().any(|it| it.0 == name) || PRINTED_ONLY.contains(&name);
    // Java uses a region's current names even for past instants, so a historical name could differ.
    match is_known && current_names(zone).iter().any(|it| it.0 == name) && !is_full {
        true => Ok(name.into()),
        false => Err(Error::unsupported(format!("printing this name of the time zone [{id}]"))),
    }
}

/// Returns the names and offsets of a zone in January and in July, under its latest rules.
pub(crate) fn current_names(zone: &Zone) -> [(String, i64); 2] {
    [1, 7].map(|month| {
        let info =
            zone.rules().to_offset_info(timestamp(Date::first_of_month(2100, month).at_time(0)));
        (info.abbreviation().to_owned(), info.offset().seconds().into())
    })
}
