//! Receives the body of a request, within the limits on its size, its pace and the node's memory.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_ENCODING, EXPECT};
use hyper::{HeaderMap, StatusCode};
use pawl_cluster::MemoryReservation;
use pawl_cluster::limits::{
    MAX_BODY_BYTES, MAX_DEFINITION_BYTES, MAX_DOCUMENT_BYTES, MAX_MULTI_GET_BYTES,
    MAX_SEARCH_BODY_BYTES, MAX_UPDATE_BYTES, MIN_BYTES_PER_SECOND,
};
use tokio::time::{timeout, timeout_at};

use super::deadline::TransferDeadline;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::resource::Resource;

pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Neither JSON nor protobuf can begin with these bytes.
const GZIP_MAGIC: &[u8] = &[0x1F, 0x8B];
/// How long the rest of a refused body is still read.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(30);
/// A buffer grows by doubling up to this, and then at once to all that it may need.
const MAX_DOUBLING_BYTES: usize = 1 << 20;
const INFLATED_CHUNK_BYTES: usize = 32 << 10;
/// The most that deflate can shrink anything by.
const MAX_COMPRESSION_RATIO: usize = 1032;

#[derive(Clone, Copy, Debug)]
enum Encoding {
    Gzip,
    Deflate,
}

/// Refuses a body that is announced as larger than its route takes, which spares receiving it.
pub(super) fn check_content_length(resource: &Resource<'_>, body: &Incoming) -> Result<()> {
    use Resource::*;
    let (what, limit) = match resource {
        Document(_) | Documents(_) | Create(_) => ("the document", MAX_DOCUMENT_BYTES),
        Update(_) => ("the update", MAX_UPDATE_BYTES),
        MultiGet(_) => ("the mget", MAX_MULTI_GET_BYTES),
        Search(_) | MultiSearch(_) | Count(_) | UpdateByQuery(_) | DeleteByQuery(_) => {
            ("the search", MAX_SEARCH_BODY_BYTES)
        }
        Bulk(_) | Restore(_) | Import(_) => return Ok(()),
        _ => ("the body", MAX_DEFINITION_BYTES),
    };
    // The limits do not count a byte order mark, and a body near one is judged when it is read.
    match body.size_hint().lower().try_into().unwrap_or(usize::MAX) {
        bytes if bytes > limit + BYTE_ORDER_MARK.len() && bytes <= MAX_BODY_BYTES => {
            ApiError::check_size(what, bytes, limit)
        }
        _ => Ok(()),
    }
}

/// The whole body, inflated and without a byte order mark.
pub(crate) async fn read(
    headers: &HeaderMap,
    body: &mut Incoming,
    reservation: &Arc<MemoryReservation>,
    api: &Api,
) -> Result<Bytes> {
    if body.is_end_stream() {
        return Ok(Bytes::new());
    }
    let encoding = encoding(headers)?;
    let mut bytes = receive(body, reservation, api.settings.idle_timeout).await?;
    if encoding.is_none() && bytes.starts_with(GZIP_MAGIC) {
        return Err(ApiError::bad_request(
            "parse_exception",
            "the body is compressed with gzip: send the header [Content-Encoding: gzip] with it, \
             or decompress it",
        ));
    }
    if let Some(encoding) = encoding {
        let (cost, reservation) = (bytes.len() * MAX_COMPRESSION_RATIO, reservation.clone());
        bytes = api.workers.run(cost, move || inflate(&bytes, encoding, &reservation)).await?;
    }
    Ok(bytes.slice_ref(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes)))
}

/// Drops what is left of a refused body as it comes. Most clients read no answer until they have
/// sent it all, and would take a closed connection for a reason to send it again.
pub(crate) fn discard(headers: &HeaderMap, mut body: Incoming) {
    if !body.is_end_stream() && !headers.contains_key(EXPECT) {
        tokio::spawn(timeout(DISCARD_TIMEOUT, async move {
            while let Some(Ok(_)) = body.frame().await {}
        }));
    }
}

fn encoding(headers: &HeaderMap) -> Result<Option<Encoding>> {
    let Some(header) = headers.get(CONTENT_ENCODING) else { return Ok(None) };
    match &header.as_bytes().to_ascii_lowercase()[..] {
        b"" | b"identity" => Ok(None),
        b"gzip" | b"x-gzip" => Ok(Some(Encoding::Gzip)),
        b"deflate" => Ok(Some(Encoding::Deflate)),
        _ => Err(ApiError::unsupported(format!("Content-Encoding {header:?}"))),
    }
}

async fn receive(
    body: &mut Incoming,
    reservation: &MemoryReservation,
    idle_timeout: Duration,
) -> Result<Bytes> {
    let max_bytes = match body.size_hint().exact() {
        Some(declared) if declared > MAX_BODY_BYTES as u64 => return Err(too_large()),
        declared => declared.map_or(MAX_BODY_BYTES, |bytes| bytes as usize),
    };
    let (mut buffer, mut deadline) =
        (BodyBuffer::new(max_bytes, reservation), TransferDeadline::new(idle_timeout));
    while let Some(frame) =
        timeout_at(deadline.at, body.frame()).await.map_err(|_| too_slow(idle_timeout))?
    {
        let frame = frame.map_err(|error| {
            ApiError::illegal_argument(format!("cannot read the request body: {error}"))
        })?;
        let Ok(chunk) = frame.into_data() else { continue };
        if chunk.len() == max_bytes {
            reservation.grow(chunk.len())?;
            return Ok(chunk);
        }
        deadline.extend(chunk.len());
        buffer.push(&chunk)?;
    }
    Ok(buffer.bytes.into())
}

fn inflate(
    compressed: &[u8],
    encoding: Encoding,
    reservation: &MemoryReservation,
) -> Result<Bytes> {
    let mut decoder: Box<dyn Read> = match encoding {
        Encoding::Gzip => Box::new(MultiGzDecoder::new(compressed)),
        Encoding::Deflate => Box::new(ZlibDecoder::new(compressed)),
    };
    let (mut buffer, mut chunk) =
        (BodyBuffer::new(MAX_BODY_BYTES, reservation), [0; INFLATED_CHUNK_BYTES]);
    loop {
        match decoder.read(&mut chunk) {
            Ok(0) => return Ok(buffer.bytes.into()),
            Ok(length) => buffer.push(&chunk[..length])?,
            Err(error) => {
                let reason = format!("the body is not what its Content-Encoding says: {error}");
                return Err(ApiError::bad_request("parse_exception", reason));
            }
        }
    }
}

/// Takes memory only as a body really comes, so that a client cannot take it by announcing one.
struct BodyBuffer<'a> {
    bytes: Vec<u8>,
    max_bytes: usize,
    reservation: &'a MemoryReservation,
}

impl<'a> BodyBuffer<'a> {
    fn new(max_bytes: usize, reservation: &'a MemoryReservation) -> Self {
        Self { bytes: Vec::new(), max_bytes, reservation }
    }

    fn push(&mut self, chunk: &[u8]) -> Result<()> {
        let needed = self.bytes.len() + chunk.len();
        if needed > self.max_bytes {
            return Err(too_large());
        }
        self.reservation.grow(chunk.len())?;
        // Each doubling would leave a copy behind, which the allocator is slow to give back. Room
        // that is only reserved costs nothing until it is written to.
        if needed > MAX_DOUBLING_BYTES {
            self.bytes.reserve_exact(self.max_bytes - self.bytes.len());
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }
}

fn too_large() -> ApiError {
    ApiError::content_too_long(format!(
        "the request body is larger than the limit of {MAX_BODY_BYTES} bytes"
    ))
}

fn too_slow(idle_timeout: Duration) -> ApiError {
    let reason = format!(
        "the request body stalled for {idle_timeout:?}, or came at less than {MIN_BYTES_PER_SECOND} bytes a second"
    );
    ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout_exception", reason)
}
