//! Reads and decompresses a request body, within limits on its size, its transfer rate and the
//! node's memory.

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
    MAX_BODY_BYTES, MAX_CHANGES_BODY_BYTES, MAX_DEFINITION_BYTES, MAX_MULTI_GET_BYTES,
    MAX_SEARCH_BODY_BYTES, MAX_TRANSACTION_BODY_BYTES, MAX_UPDATE_BYTES, MIN_BYTES_PER_SECOND,
    Sizes,
};
use tokio::time::{timeout, timeout_at};

use super::deadline::TransferDeadline;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::resource::Resource;

pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Neither JSON nor protobuf can begin with these bytes.
const GZIP_MAGIC: &[u8] = &[0x1F, 0x8B];
/// How long the rest of a rejected body is read and discarded.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(30);
/// A buffer grows by doubling up to this size, and then in one step to its maximum size.
const MAX_DOUBLING_BYTES: usize = 1 << 20;
const INFLATED_CHUNK_BYTES: usize = 32 << 10;
/// The highest compression ratio that deflate can achieve.
const MAX_COMPRESSION_RATIO: usize = 1032;

#[derive(Clone, Copy, Debug)]
enum Encoding {
    Gzip,
    Deflate,
}

/// Rejects a body whose `Content-Length` exceeds the limit of its route, without receiving it.
pub(super) fn check_content_length(
    resource: &Resource<'_>,
    body: &Incoming,
    sizes: &Sizes,
) -> Result<()> {
    use Resource::*;
    let (what, limit) = match resource {
        Document(_) | Documents(_) | Create(_) => ("the document", sizes.document_bytes),
        Update(_) => ("the update", MAX_UPDATE_BYTES),
        Transaction(_) => ("the transaction", MAX_TRANSACTION_BODY_BYTES),
        MultiGet(_) => ("the mget", MAX_MULTI_GET_BYTES),
        Search(_) | MultiSearch(_) | Count(_) | UpdateByQuery(_) | DeleteByQuery(_) => {
            ("the search", MAX_SEARCH_BODY_BYTES)
        }
        Changes(_) => ("the body", MAX_CHANGES_BODY_BYTES),
        Bulk(_) | Restore(_) | Import(_) => return Ok(()),
        _ => ("the body", MAX_DEFINITION_BYTES),
    };
    // The limits exclude a byte order mark, so a body that is close to its limit is checked after
    // it has been read. A body above `MAX_BODY_BYTES` gets its error from `receive`.
    match body.size_hint().lower().try_into().unwrap_or(usize::MAX) {
        bytes if bytes > limit + BYTE_ORDER_MARK.len() && bytes <= MAX_BODY_BYTES => {
            ApiError::check_size(what, bytes, limit)
        }
        _ => Ok(()),
    }
}

/// Returns the whole body, decompressed and without a byte order mark.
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
        let cost = bytes.len() * MAX_COMPRESSION_RATIO;
        let reservation = reservation.clone();
        bytes = api.workers.run(cost, move || inflate(&bytes, encoding, &reservation)).await?;
    }
    Ok(bytes.slice_ref(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes)))
}

/// Discards the rest of a rejected body in the background.
///
/// Most clients do not read the response until they have sent the whole body. If the connection
/// closed first, they would never see the error, and would retry. A client that sent `Expect` is
/// waiting for permission to send its body, so there is nothing to discard.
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
    let mut buffer = BodyBuffer::new(max_bytes, reservation);
    let mut deadline = TransferDeadline::new(idle_timeout);

    while let Some(frame) =
        timeout_at(deadline.at, body.frame()).await.map_err(|_| too_slow(idle_timeout))?
    {
        let frame = frame.map_err(|error| {
            ApiError::illegal_argument(format!("cannot read the request body: {error}"))
        })?;
        let Ok(chunk) = frame.into_data() else { continue };
        // The whole body arrived in one chunk, so it need not be copied.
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
    let mut buffer = BodyBuffer::new(MAX_BODY_BYTES, reservation);
    let mut chunk = [0; INFLATED_CHUNK_BYTES];
    loop {
        match decoder.read(&mut chunk) {
            Ok(0) => return Ok(buffer.bytes.into()),
            Ok(length) => buffer.push(&chunk[..length])?,
            Err(error) => {
                let reason = format!("the body does not match its Content-Encoding: {error}");
                return Err(ApiError::bad_request("parse_exception", reason));
            }
        }
    }
}

/// Accumulates a body. It reserves memory only as bytes arrive, so a client cannot tie up memory by
/// declaring a large `Content-Length`.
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
        // Each doubling would free the previous buffer, and the allocator is slow to return that
        // memory. Spare capacity costs no physical memory until it is written to.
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
        "the request body stalled for {idle_timeout:?}, or arrived at less than {MIN_BYTES_PER_SECOND} bytes a second"
    );
    ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout_exception", reason)
}
