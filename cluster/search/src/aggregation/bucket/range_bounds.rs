//! Parses the `ranges` of the range aggregations, and writes each range's name and ends.

use std::cmp::Ordering;
use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use pawl_proto::Scalar;
use serde_json::Value;

use crate::aggregation::field::{Field, ValueFormat};
use crate::aggregation::render::Renderer;
use crate::json::{self, JsonOptions};
use crate::mapping::{FieldKind, ip_term};
use crate::{Error, Result, scalar};

#[derive(Clone, Copy, PartialEq)]
pub(in crate::aggregation) enum RangeKind {
    Number,
    Date,
    Address,
    Distance,
}

/// One range. It includes `from` and excludes `to`, which are doubles or the terms of addresses.
pub(super) struct Bounds {
    pub name: String,
    pub from: Option<Scalar>,
    pub to: Option<Scalar>,
}

impl Bounds {
    pub fn parse(body: &Value, kind: RangeKind, field: &Field) -> Result<Self> {
        let mut options = JsonOptions::new("ranges", body)?;
        let mut name = options.text("key")?.map(String::from);
        let mask = if kind == RangeKind::Address { options.text("mask")? } else { None };
        let [from, to] = match mask {
            Some(mask) => {
                name.get_or_insert_with(|| mask.to_string());
                parse_mask(&mask)?
            }
            None => {
                let mut parse = |end| options.take(end).map(|it| parse_end(end, it, kind, field));
                [parse("from").transpose()?.flatten(), parse("to").transpose()?.flatten()]
            }
        };
        options.finish()?;

        let print = |end: &Option<Scalar>| match end.as_ref().map(|it| (scalar::as_real(it), it)) {
            Some((Some(number), _)) => field.print_key(number),
            Some((None, address)) => field.kind.render(address).as_str().unwrap_or("").into(),
            None => "*".into(),
        };
        // A distance starts at 0, which its name shows as an open end.
        let zero = (kind == RangeKind::Distance).then(|| scalar::real(0.0));
        let from = from.filter(|from| Some(from) != zero.as_ref());
        let name = name.unwrap_or_else(|| format!("{}-{}", print(&from), print(&to)));
        let from = from.or(zero);
        Ok(Self { name, from, to })
    }

    /// The order of a response: by `from`, and then by `to`.
    pub fn compare(&self, other: &Self) -> Ordering {
        let compare = |one: &Option<Scalar>, other: &Option<Scalar>| {
            Some(scalar::compare(one.as_ref()?, other.as_ref()?))
        };
        let by_from = compare(&self.from, &other.from);
        let by_to = compare(&self.to, &other.to);
        by_from
            .unwrap_or(self.from.is_some().cmp(&other.from.is_some()))
            .then(by_to.unwrap_or(self.to.is_none().cmp(&other.to.is_none())))
    }

    pub fn render_ends(&self, field: &Field, out: &mut Renderer) {
        for (name, end) in [("from", &self.from), ("to", &self.to)] {
            let Some(end) = end else { continue };
            out.key(name).value(field.kind.render(end));
            let text = scalar::as_real(end).and_then(|number| field.print(number));
            out.optional(&format!("{name}_as_string"), text);
        }
    }
}

fn parse_end(name: &str, value: &Value, kind: RangeKind, field: &Field) -> Result<Option<Scalar>> {
    let number = match (kind, value.as_f64(), &field.format) {
        (RangeKind::Address, ..) => return field.parse_value(&json::text(name, value)?).map(Some),
        // In a `date_range`, even a number is read in the date format, such as `epoch_second`.
        (RangeKind::Date, Some(number), ValueFormat::Date(_)) if field.is_mapped => {
            scalar::as_real(&field.parse_value(&(number as i64).to_string())?)
        }
        _ if matches!(value.as_str(), Some("Infinity" | "-Infinity")) => None,
        (RangeKind::Distance, ..) => {
            scalar::as_real(&FieldKind::DOUBLE.parse_scalar(&json::text(name, value)?)?)
        }
        _ => field.parse_number(name, value)?,
    };
    // Adding 0 turns -0 into 0, so that the two are one boundary.
    Ok(number.map(|number| scalar::real(number + 0.0)))
}

/// Returns the first address of a network, and the first after it, unless they are the very ends.
fn parse_mask(mask: &str) -> Result<[Option<Scalar>; 2]> {
    let network: IpNet = mask.parse().map_err(|_| {
        Error::illegal(format!("Expected [ip/prefix_length] but got [{mask}] in [mask]"))
    })?;
    let bits = |address| match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    };
    let ends = [
        Some(bits(network.network())).filter(|it| *it > 0),
        bits(network.broadcast()).checked_add(1),
    ];
    Ok(ends.map(|end| end.map(|bits| scalar::bytes(&ip_term(Ipv6Addr::from_bits(bits).into())))))
}
