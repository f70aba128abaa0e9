//! The framing and the handshake of a connection between nodes.
//!
//! A frame is a big-endian `u32` length, followed by that many bytes of protobuf. Each side first
//! sends a `Hello`. After that, the side that dialled sends `Envelope`s, and the other side sends
//! only empty frames, as keepalives.

use std::io::{self, ErrorKind};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use pawl_proto::{Hello, WIRE_FORMAT};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use crate::host::{Network, Stream};
use crate::limits::{MAX_FRAME_BUFFER_BYTES, MAX_HELLO_BYTES};
use crate::timing::LINK_TIMEOUT;

const LENGTH_BYTES: usize = 4;
const READ_BUFFER_BYTES: usize = 64 * 1024;

pub(super) const EMPTY_FRAME: [u8; LENGTH_BYTES] = [0; LENGTH_BYTES];

pub(super) fn frame(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut frame = Vec::with_capacity(LENGTH_BYTES + length);
    // An oversized length saturates. The receiver's limit is lower, so it rejects the frame.
    frame.put_u32(length.try_into().unwrap_or(u32::MAX));
    message.encode(&mut frame).expect("encoding into a Vec cannot fail");
    frame.into()
}

/// Writes a frame and flushes it. Without the flush, TLS could keep buffering the bytes that did
/// not fit into the socket.
pub(super) async fn send(stream: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> io::Result<()> {
    stream.write_all(frame).await?;
    stream.flush().await
}

/// Buffers the bytes of a connection, and splits them into frames.
#[derive(Debug, Default)]
pub(super) struct FrameReader(BytesMut);

impl FrameReader {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Reads more bytes. Fails after [`LINK_TIMEOUT`] of silence, because one lost TCP segment can
    /// otherwise hang a stream for ever.
    pub async fn fill(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
        if self.0.capacity() - self.0.len() < READ_BUFFER_BYTES / 8 {
            self.0.reserve(READ_BUFFER_BYTES.max(self.0.len()));
        }
        match timeout(LINK_TIMEOUT, stream.read_buf(&mut self.0)).await?? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    /// Decodes the next frame, or returns `None` if it has not arrived completely.
    pub fn next<M: Message + Default>(&mut self, max_bytes: usize) -> io::Result<Option<M>> {
        let Some(length) = self.0.first_chunk().map(|it| u32::from_be_bytes(*it) as usize) else {
            return Ok(None);
        };
        if length > max_bytes {
            return Err(invalid(format!(
                "a frame of {length} bytes is too large; the peer is not using Pawl's transport"
            )));
        }
        if self.0.len() < LENGTH_BYTES + length {
            return Ok(None);
        }

        self.0.advance(LENGTH_BYTES);
        let frame = self.0.split_to(length).freeze();
        // Replace an oversized buffer, or the memory for one Raft snapshot would be held for the
        // life of the connection.
        if length > MAX_FRAME_BUFFER_BYTES {
            self.0 = BytesMut::from(&self.0[..]);
        }
        Ok(Some(M::decode(frame)?))
    }
}

/// A connection that has completed the handshake.
pub(super) struct PeerConnection {
    pub stream: Box<dyn Stream>,
    pub frames: FrameReader,
    pub peer: Hello,
}

pub(super) async fn dial(
    network: &dyn Network,
    address: &str,
    own: &Hello,
) -> io::Result<PeerConnection> {
    handshake(timeout(LINK_TIMEOUT, network.connect(address)).await??, own).await
}

/// Exchanges `Hello`s, and checks that the peer uses the same wire format.
pub(super) async fn handshake(
    mut stream: Box<dyn Stream>,
    own: &Hello,
) -> io::Result<PeerConnection> {
    // The write needs a timeout too: with TLS, it waits for the peer's side of the TLS handshake.
    timeout(LINK_TIMEOUT, send(&mut stream, &frame(own))).await??;
    let mut frames = FrameReader::default();
    let peer: Hello = loop {
        match frames.next(MAX_HELLO_BYTES)? {
            Some(hello) => break hello,
            None => frames.fill(&mut stream).await?,
        }
    };

    if peer.format != WIRE_FORMAT {
        let format = peer.format;
        return Err(invalid(format!(
            "the peer uses wire format {format}, but this node uses {WIRE_FORMAT}"
        )));
    }
    Ok(PeerConnection { stream, frames, peer })
}

/// The fuzzing entry point. Feeds `bytes` to a frame reader in small chunks, and decodes everything
/// that the frames contain.
#[cfg(feature = "fuzzing")]
pub fn fuzz_frames(bytes: &[u8]) {
    use pawl_proto::peer_message::Kind;
    use protobuf::Message as _;
    let mut frames = FrameReader::default();
    for chunk in bytes.chunks(61) {
        frames.0.extend_from_slice(chunk);
        while let Some(envelope) =
            frames.next::<pawl_proto::Envelope>(crate::limits::MAX_FRAME_BYTES).transpose()
        {
            let Ok(envelope) = envelope else { return };
            assert_eq!(frame(&envelope).len(), LENGTH_BYTES + envelope.encoded_len());
            for message in envelope.messages {
                match message.kind {
                    Some(Kind::Raft(message)) => {
                        drop(raft::eraftpb::Message::parse_from_bytes(&message.encoded))
                    }
                    Some(Kind::Replicate(batch)) => {
                        batch.entries.into_iter().for_each(|it| drop(pawl_proto::Entry::decode(it)))
                    }
                    _ => {}
                }
            }
        }
    }
    drop(FrameReader(bytes.into()).next::<Hello>(MAX_HELLO_BYTES));
}

fn invalid(cause: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}

#[cfg(test)]
mod tests {
    use pawl_proto::Envelope;
    use pawl_proto::peer_message::Kind;

    use super::*;
    use crate::limits::{MAX_FRAME_BYTES, Sizes};

    #[test]
    fn a_snapshot_of_full_lock_documents_fits_a_frame_and_its_buffer_is_not_kept() {
        let encoded = vec![0; 2 * Sizes::default().total_lock_document_bytes].into();
        let message = Kind::Raft(pawl_proto::RaftMessage { encoded, ..Default::default() });
        let mut frames = FrameReader(frame(&Envelope { messages: vec![message.into()] }).into());
        frames.0.extend_from_slice(&EMPTY_FRAME);
        let mut envelope: Envelope = frames.next(MAX_FRAME_BYTES).unwrap().unwrap();
        let Some(Kind::Raft(snapshot)) = envelope.messages.remove(0).kind else { panic!() };
        assert!(snapshot.encoded.is_unique());
        assert_eq!(frames.next(0).unwrap(), Some(Envelope::default()));
    }

    async fn handshake_error(bytes: &[u8]) -> String {
        let (near, mut far) = tokio::io::duplex(MAX_HELLO_BYTES);
        far.write_all(bytes).await.unwrap();
        handshake(Box::new(near), &Hello::default()).await.err().unwrap().to_string()
    }

    #[tokio::test]
    async fn a_peer_with_another_format_or_protocol_gets_a_specific_error() {
        let newer = frame(&Hello { format: WIRE_FORMAT + 1, ..Hello::default() });
        assert_eq!(
            handshake_error(&newer).await,
            "the peer uses wire format 4, but this node uses 3"
        );
        assert!(handshake_error(b"HTTP/1.1 400").await.ends_with("not using Pawl's transport"));
    }
}
