//! The id of a scroll or a point in time. It says where each view is kept, so any node can take it.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use pawl_cluster::Place;
use pawl_cluster::limits::CLUSTER_SHARDS;
use pawl_proto::{Lane, Pin, Pins};
use prost::Message;

use crate::http::error::{ApiError, Result, brief};

/// Before each id, so that one for no shards is not empty.
const FORMAT: char = '1';

pub(super) fn encode(places: &[Place]) -> String {
    let pin = |Place { lane, filters, kept }: &Place| {
        let (node, context) = (*kept)?;
        Some(Pin { index: lane.index, shard: lane.shard, node, context, filters: filters.clone() })
    };
    let pins = Pins { pins: places.iter().filter_map(pin).collect() };
    format!("{FORMAT}{}", BASE64_URL_SAFE_NO_PAD.encode(pins.encode_to_vec()))
}

pub(super) fn decode(id: &str) -> Result<Vec<Place>> {
    let bytes =
        id.trim().strip_prefix(FORMAT).and_then(|id| BASE64_URL_SAFE_NO_PAD.decode(id).ok());
    let pins = bytes
        .and_then(|bytes| Pins::decode(&bytes[..]).ok())
        .filter(|it| it.pins.len() <= 2 * CLUSTER_SHARDS);
    let pins =
        pins.ok_or_else(|| ApiError::illegal(format!("Cannot parse the id [{}]", brief(id))))?.pins;
    let place = |Pin { index, shard, node, context, filters }| Place {
        lane: Lane { index, shard },
        filters,
        kept: Some((node, context)),
    };
    Ok(pins.into_iter().map(place).collect())
}
