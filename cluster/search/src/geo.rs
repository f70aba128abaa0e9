//! Points on the earth: their spellings, their codes in a column, and distances between them.
//!
//! A point is quantised to 32 bits for each coordinate, as in Lucene, which is accurate to about a
//! centimetre. Searches use the quantised point, so they agree with OpenSearch at the boundaries.

use std::ops::RangeInclusive;

use serde_json::Value;

use crate::{Error, Result};

/// The mean radius that Lucene uses.
const EARTH_RADIUS_METRES: f64 = 6_371_008.771_4;
const LATITUDE_STEP: f64 = 180.0 / (1_u64 << 32) as f64;
const LONGITUDE_STEP: f64 = 360.0 / (1_u64 << 32) as f64;
const GEOHASH_DIGITS: &str = "0123456789bcdefghjkmnpqrstuvwxyz";
const MAX_GEOHASH_DIGITS: usize = 12;

/// A latitude and a longitude, in degrees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct GeoPoint {
    pub lat: f64,
    pub lon: f64,
}

fn malformed(reason: impl std::fmt::Display) -> Error {
    Error::invalid("parse_exception", reason)
}

impl GeoPoint {
    /// Parses `{"lat":…,"lon":…}`, `[lon,lat]`, a GeoJSON point, or any form of
    /// [`from_text`](Self::from_text). The coordinates may be out of range.
    pub fn from_json(value: &Value) -> Result<Self> {
        let number = |value: &Value| {
            let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
            number
                .filter(|it| it.is_finite())
                .ok_or_else(|| malformed("a coordinate must be a number"))
        };
        match value {
            Value::String(text) => Self::from_text(text),
            // A third number is an altitude, which is not indexed.
            Value::Array(items) if let [lon, lat] | [lon, lat, Value::Number(_)] = &items[..] => {
                Ok(Self { lat: number(lat)?, lon: number(lon)? })
            }
            Value::Object(fields) => {
                let field = |name| fields.get(name);
                let is_point = field("type")
                    .and_then(Value::as_str)
                    .is_some_and(|it| it.eq_ignore_ascii_case("point"));
                match (
                    fields.len(),
                    field("lat").zip(field("lon")),
                    field("coordinates"),
                    field("geohash"),
                ) {
                    (2, Some((lat, lon)), ..) => Ok(Self { lat: number(lat)?, lon: number(lon)? }),
                    (2, _, Some(coordinates @ Value::Array(_)), _) if is_point => {
                        Self::from_json(coordinates)
                    }
                    (1, .., Some(Value::String(hash))) => Self::from_text(hash),
                    _ => Err(malformed(
                        "a point must have [lat] and [lon], or [type] and [coordinates]",
                    )),
                }
            }
            _ => Err(malformed("a point must be an object, a string, or an array of [lon, lat]")),
        }
    }

    /// Parses `lat,lon`, `POINT (lon lat)` or a geohash, which stands for its south-west corner.
    pub fn from_text(text: &str) -> Result<Self> {
        let numbers = |parts: &mut dyn Iterator<Item = &str>| {
            let parsed =
                parts.take(4).map(|it| it.trim().parse().ok().filter(|it: &f64| it.is_finite()));
            match parsed.collect::<Option<Vec<f64>>>().as_deref() {
                Some(&[first, second] | &[first, second, _]) => Ok((first, second)),
                _ => Err(malformed("a point must have two coordinates, which must be numbers")),
            }
        };
        let text = text.trim();
        if text.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("point")) {
            let inside =
                text[5..].trim_start().strip_prefix('(').and_then(|it| it.strip_suffix(')'));
            let (lon, lat) = numbers(&mut inside.unwrap_or_default().split_whitespace())?;
            Ok(Self { lat, lon })
        } else if text.contains(',') {
            numbers(&mut text.split(',')).map(|(lat, lon)| Self { lat, lon })
        } else {
            geohash_cell(text).map(|[south_west, _]| south_west)
        }
    }

    /// Rejects a coordinate that is out of range.
    pub fn checked(self) -> Result<Self> {
        for (name, value, limit) in [("latitude", self.lat, 90.0), ("longitude", self.lon, 180.0)] {
            if value.abs() > limit {
                return Err(Error::illegal(format!("illegal {name} value [{value}]")));
            }
        }
        Ok(self)
    }

    /// Brings the coordinates into range, by continuing over a pole or around the earth.
    pub fn normalized(self) -> Self {
        let wrap = |degrees: f64| match degrees.abs() <= 180.0 {
            true => degrees,
            false => 180.0 - (180.0 - degrees).rem_euclid(360.0),
        };
        match wrap(self.lat) {
            lat if lat.abs() > 90.0 => {
                Self { lat: 180_f64.copysign(lat) - lat, lon: wrap(self.lon + 180.0) }
            }
            lat => Self { lat, lon: wrap(self.lon) },
        }
    }

    /// The latitude is in the high half, so a band of latitudes is a range of codes.
    pub fn to_code(self) -> i64 {
        let lat = (self.lat / LATITUDE_STEP).floor() as i32;
        let lon = (self.lon / LONGITUDE_STEP).floor() as i32;
        i64::from(lat) << 32 | i64::from(lon.cast_unsigned())
    }

    pub fn from_code(code: i64) -> Self {
        Self {
            lat: f64::from((code >> 32) as i32) * LATITUDE_STEP,
            lon: f64::from(code as i32) * LONGITUDE_STEP,
        }
    }

    /// The great-circle distance in metres, by the haversine formula.
    pub fn distance_to(self, other: Self) -> f64 {
        let haversine = |degrees: f64| (degrees.to_radians() / 2.0).sin().powi(2);
        let widths = self.lat.to_radians().cos() * other.lat.to_radians().cos();
        let sum = haversine(self.lat - other.lat) + widths * haversine(self.lon - other.lon);
        2.0 * EARTH_RADIUS_METRES * sum.sqrt().min(1.0).asin()
    }

    /// The distance in metres as if the earth were flat around the two points.
    pub fn plane_distance_to(self, other: Self) -> f64 {
        let east = (other.lon - self.lon) * self.lat.midpoint(other.lat).to_radians().cos();
        EARTH_RADIUS_METRES * east.hypot(other.lat - self.lat).to_radians()
    }
}

/// Returns the south-west and north-east corners of the cell that a geohash names.
pub(crate) fn geohash_cell(hash: &str) -> Result<[GeoPoint; 2]> {
    if hash.is_empty() {
        return Err(malformed("a point must not be empty"));
    }
    // The bits halve the longitudes and the latitudes in turn.
    let mut ranges = [[-180.0, 180.0], [-90.0, 90.0_f64]];
    for (at, symbol) in hash.chars().take(MAX_GEOHASH_DIGITS).enumerate() {
        let invalid = || malformed(format!("unsupported symbol [{symbol}] in a geohash"));
        let digit = GEOHASH_DIGITS.find(symbol).ok_or_else(invalid)?;
        for bit in 0..5 {
            let range = &mut ranges[(5 * at + bit) % 2];
            range[usize::from(digit >> (4 - bit) & 1 == 0)] = range[0].midpoint(range[1]);
        }
    }
    Ok([0, 1].map(|end| GeoPoint { lon: ranges[0][end], lat: ranges[1][end] }))
}

/// An area that a query matches points against.
#[derive(Clone, Copy, Debug)]
pub(crate) enum GeoArea {
    Circle {
        centre: GeoPoint,
        metres: f64,
    },
    /// The box crosses the date line if `west` is greater than `east`.
    Box {
        south: f64,
        north: f64,
        west: f64,
        east: f64,
    },
}

impl GeoArea {
    pub fn contains(self, point: GeoPoint) -> bool {
        match self {
            Self::Circle { centre, metres } => centre.distance_to(point) <= metres,
            Self::Box { south, north, west, east } => {
                // The highest coordinates have no code, and are indexed one step lower.
                let is_east_of_west = west.min(180.0 - LONGITUDE_STEP) <= point.lon;
                let is_west_of_east = point.lon <= east;
                (south.min(90.0 - LATITUDE_STEP)..=north).contains(&point.lat)
                    && if west <= east {
                        is_east_of_west && is_west_of_east
                    } else {
                        is_east_of_west || is_west_of_east
                    }
            }
        }
    }

    /// The codes of the band of latitudes that encloses the area.
    pub fn enclosing_codes(self) -> RangeInclusive<i64> {
        let (south, north) = match self {
            Self::Circle { centre, metres } => {
                let degrees = (metres / EARTH_RADIUS_METRES).to_degrees() + LATITUDE_STEP;
                (centre.lat - degrees, centre.lat + degrees)
            }
            Self::Box { south, north, .. } => (south, north),
        };
        let first_code = |lat| GeoPoint { lat, lon: 0.0 }.to_code();
        first_code(south)..=first_code(north) | i64::from(u32::MAX)
    }
}

/// A unit of distance, as its length in metres.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct DistanceUnit(pub f64);

impl DistanceUnit {
    pub const METRES: Self = Self(1.0);

    pub fn parse(name: &str) -> Result<Self> {
        Ok(Self(match name {
            "mm" | "millimeters" => 0.001,
            "cm" | "centimeters" => 0.01,
            "m" | "meters" => 1.0,
            "km" | "kilometers" => 1000.0,
            "in" | "inch" => 0.0254,
            "ft" | "feet" => 0.3048,
            "yd" | "yards" => 0.9144,
            "mi" | "miles" => 1609.344,
            "NM" | "nmi" | "nauticalmiles" => 1852.0,
            _ => return Err(Error::illegal(format!("No distance unit match [{name}]"))),
        }))
    }

    /// Parses a distance such as `12km` into metres. A plain number is in this unit.
    pub fn parse_distance(self, text: &str) -> Result<f64> {
        let text = text.trim();
        let (number, name) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
        let unit = if name.is_empty() { self } else { Self::parse(name)? };
        let metres = number.trim().parse::<f64>().ok().map(|it| it * unit.0);
        metres
            .filter(|it| it.is_finite())
            .ok_or_else(|| Error::illegal(format!("[{text}] is not a distance")))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_spelling_gives_the_same_point() {
        let spellings = json!([
            {"lat": 59.91, "lon": "10.75"}, [10.75, 59.91], [10.75, 59.91, 3], " 59.91 , 10.75",
            "POINT (10.75 59.91)", {"type": "Point", "coordinates": [10.75, 59.91]}, "u4xsu7gtgeb4"
        ]);
        for spelling in spellings.as_array().unwrap() {
            let point = GeoPoint::from_json(spelling).unwrap();
            let tolerance = if spelling == "u4xsu7gtgeb4" { 5000.0 } else { 0.0 };
            assert!(
                point.distance_to(GeoPoint { lat: 59.91, lon: 10.75 }) <= tolerance,
                "{spelling}"
            );
        }
        for invalid in
            json!([[1], "1,2,3,4", "", "aaa", {"lat": 1}, "POINT (1)", 7]).as_array().unwrap()
        {
            assert!(GeoPoint::from_json(invalid).is_err(), "{invalid}");
        }
    }

    #[test]
    fn an_area_encloses_the_codes_of_its_points_at_the_poles_and_the_date_line() {
        let across = GeoArea::Box { south: 80.0, north: 90.0, west: 170.0, east: -170.0 };
        let polar = GeoArea::Circle { centre: GeoPoint { lat: 89.0, lon: 0.0 }, metres: 300e3 };
        for (lat, lon) in [(90.0, 180.0), (89.5, -180.0), (89.9, 175.0)] {
            let code = GeoPoint { lat, lon }.to_code();
            for area in [across, polar] {
                assert!(
                    area.contains(GeoPoint::from_code(code))
                        && area.enclosing_codes().contains(&code)
                );
            }
        }
        assert!(!across.contains(GeoPoint { lat: 85.0, lon: 0.0 }));
        assert_eq!(
            GeoPoint { lat: 100.0, lon: 10.0 }.normalized(),
            GeoPoint { lat: 80.0, lon: -170.0 }
        );
    }
}
