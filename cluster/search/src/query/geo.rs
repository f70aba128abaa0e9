//! `geo_distance` and `geo_bounding_box`.

use serde_json::Value;

use super::{Occur, QueryCompiler, QueryPlan};
use crate::geo::{DistanceUnit, GeoArea, GeoPoint, geohash_cell};
use crate::json::JsonOptions;
use crate::mapping::FieldKind;
use crate::{Error, Result};

/// The options that both queries have, and the field with its argument.
struct GeoOptions<'a> {
    path: &'a str,
    argument: &'a Value,
    ignores_unmapped: bool,
    /// Whether coordinates that are out of range are wrapped instead of rejected.
    wraps: bool,
}

impl GeoOptions<'_> {
    fn validate(&self, point: GeoPoint) -> Result<GeoPoint> {
        if self.wraps { Ok(point.normalized()) } else { point.checked() }
    }
}

impl QueryCompiler<'_> {
    pub(super) fn geo_distance(&self, options: &mut JsonOptions<'_>) -> Result<QueryPlan> {
        let unit = options
            .text("unit")?
            .map_or(Ok(DistanceUnit::METRES), |it| DistanceUnit::parse(&it))?;
        let metres = unit.parse_distance(&options.required_text("distance")?)?;
        if metres <= 0.0 {
            return Err(Error::illegal("[distance] must be greater than zero"));
        }
        // Elasticsearch measures the arc whichever type is named.
        options.allow_only("distance_type", &["arc", "plane"])?;
        let geo = self.geo_options("geo_distance", options)?;
        let centre = geo.validate(GeoPoint::from_json(geo.argument)?)?;
        self.geo_plan(&geo, GeoArea::Circle { centre, metres })
    }

    pub(super) fn geo_bounding_box(&self, options: &mut JsonOptions<'_>) -> Result<QueryPlan> {
        options.allow_only("type", &["memory", "indexed"])?;
        let geo = self.geo_options("geo_bounding_box", options)?;
        let [north, south, west, east] = parse_box(geo.argument)?;
        let top_left = geo.validate(GeoPoint { lat: north, lon: west })?;
        let bottom_right = geo.validate(GeoPoint { lat: south, lon: east })?;
        if top_left.lat < bottom_right.lat {
            return Err(Error::illegal(format!("top is below bottom corner: {north} vs. {south}")));
        }
        let (west, east) =
            if east - west >= 360.0 { (-180.0, 180.0) } else { (top_left.lon, bottom_right.lon) };
        self.geo_plan(
            &geo,
            GeoArea::Box { south: bottom_right.lat, north: top_left.lat, west, east },
        )
    }

    fn geo_options<'o>(&self, name: &str, options: &mut JsonOptions<'o>) -> Result<GeoOptions<'o>> {
        let methods = [("strict", false), ("coerce", true), ("ignore_malformed", true)];
        let wraps = options.choice("validation_method", &methods)?.unwrap_or(false);
        let ignores_unmapped = self.flag(options, "ignore_unmapped")?.unwrap_or(false);
        match options.take_remaining()[..] {
            [(path, argument)] => Ok(GeoOptions { path, argument, ignores_unmapped, wraps }),
            _ => Err(Error::parsing(format!("[{name}] must name exactly one field"))),
        }
    }

    fn geo_plan(&self, geo: &GeoOptions<'_>, area: GeoArea) -> Result<QueryPlan> {
        let path = self.mapping.resolve(geo.path);
        match self.searchable_field(path)? {
            // The band of latitudes is much cheaper to test, and runs first.
            Some(field) if *field.kind() == FieldKind::GeoPoint => Ok(QueryPlan::join(
                Occur::Filter,
                [
                    QueryPlan::NumericRange { path: path.into(), codes: area.enclosing_codes() },
                    QueryPlan::Geo { path: path.into(), area },
                ],
            )
            .constant_score()),
            Some(_) => Err(Error::incompatible(format!("field [{path}] is not a geo_point field"))),
            None if geo.ignores_unmapped || self.is_validating() => Ok(QueryPlan::MatchNone),
            None => Err(Error::incompatible(format!("failed to find geo field [{path}]"))),
        }
    }
}

/// Returns the top, the bottom, the left and the right of a box.
fn parse_box(argument: &Value) -> Result<[f64; 4]> {
    let mut options = JsonOptions::new("geo_bounding_box", argument)?;
    let mut sides = [None; 4];
    for (side, name) in sides.iter_mut().zip(["top", "bottom", "left", "right"]) {
        *side = options.parsed::<f64>(name)?;
    }
    for (name, is_top, is_left) in [
        ("top_left", true, true),
        ("top_right", true, false),
        ("bottom_left", false, true),
        ("bottom_right", false, false),
    ] {
        let [south_west, north_east] = match options.take(name) {
            None => continue,
            // A geohash names a cell, and the box includes all of it.
            Some(Value::String(hash)) if let Ok(cell) = geohash_cell(hash) => cell,
            Some(corner) => [GeoPoint::from_json(corner)?; 2],
        };
        sides[usize::from(!is_top)] = Some(if is_top { north_east.lat } else { south_west.lat });
        sides[2 + usize::from(!is_left)] =
            Some(if is_left { south_west.lon } else { north_east.lon });
    }
    if let Some(wkt) = options.text("wkt")?.map(|it| it.to_ascii_uppercase()) {
        let inside = wkt
            .trim()
            .strip_prefix("BBOX")
            .and_then(|it| it.trim().strip_prefix('(')?.strip_suffix(')'));
        let numbers: Vec<_> =
            inside.unwrap_or_default().split(',').map(|it| it.trim().parse().ok()).collect();
        if let [left, right, top, bottom] = numbers[..] {
            sides = [top, bottom, left, right];
        }
    }
    options.finish()?;
    match sides.map(|side| side.filter(|it| it.is_finite())) {
        [Some(top), Some(bottom), Some(left), Some(right)] => Ok([top, bottom, left, right]),
        _ => Err(Error::parsing("[geo_bounding_box] needs a top, a bottom, a left and a right")),
    }
}
