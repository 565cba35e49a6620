//! Framing, and the choice between the two encodings.

use crate::{Request, Response, Wire, v2, v3};

/// BookKeeper's default limit on a frame, counting its length prefix.
pub const DEFAULT_MAX_FRAME_BYTES: usize = 5_242_880;

/// The size of the length that starts every frame.
pub const FRAME_PREFIX_BYTES: usize = 4;

/// Why bytes are not a frame. Nothing after them on the connection can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// The frame announces more bytes than are allowed.
    #[error("a frame of {bytes} bytes is over the limit of {limit}")]
    TooLarge {
        /// Its size, with the prefix.
        bytes: u64,
        /// The limit.
        limit: usize,
    },
    /// The frame ends in the middle of a value.
    #[error("a frame is cut short")]
    Truncated,
    /// The frame holds something that the protocol does not allow.
    #[error("a frame has {0}")]
    Invalid(&'static str),
}

/// The length of the first frame in `buffer`, prefix included, once the prefix has arrived.
#[inline]
pub fn frame_len(buffer: &[u8], max_frame_bytes: usize) -> Result<Option<usize>, DecodeError> {
    let Some(prefix) = buffer.first_chunk() else { return Ok(None) };
    let content = u32::from_be_bytes(*prefix);
    let bytes = u64::from(content) + FRAME_PREFIX_BYTES as u64;
    if content == 0 {
        Err(DecodeError::Invalid("no content"))
    } else if bytes > max_frame_bytes as u64 {
        Err(DecodeError::TooLarge { bytes, limit: max_frame_bytes })
    } else {
        Ok(Some(bytes as usize))
    }
}

/// Version 2 starts with its version number, which is smaller than any protobuf tag.
#[inline]
fn is_v2(frame: &[u8]) -> bool {
    frame.first().is_none_or(|&first| first < 8)
}

#[inline]
fn put_frame(out: &mut Vec<u8>, put_content: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[0; FRAME_PREFIX_BYTES]);
    let start = out.len();
    put_content(out);
    let len = i32::try_from(out.len() - start).expect("callers keep frames under 2 GiB");
    out[start - FRAME_PREFIX_BYTES..start].copy_from_slice(&len.to_be_bytes());
}

impl<'a> Request<'a> {
    /// Reads a frame of either version, given without its prefix. Unless the result is
    /// [`Op::Refused`](crate::Op::Refused), its ids are at most [`MAX_ID`](crate::MAX_ID).
    #[inline]
    pub fn decode(frame: &'a [u8]) -> Result<Self, DecodeError> {
        if is_v2(frame) { v2::decode_request(frame) } else { v3::decode_request(frame) }
    }

    /// Appends the frame, with its prefix.
    ///
    /// # Panics
    ///
    /// If the wire version lacks the operation, or it is [`Op::Refused`](crate::Op::Refused).
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        put_frame(out, |out| match self.wire {
            Wire::V2 { version } => v2::encode_request(version, self, out),
            Wire::V3 { txn } => v3::encode_request(txn, self, out),
        });
    }
}

impl<'a> Response<'a> {
    /// Reads a frame of either version, given without its prefix.
    #[inline]
    pub fn decode(frame: &'a [u8]) -> Result<Self, DecodeError> {
        if is_v2(frame) { v2::decode_response(frame) } else { v3::decode_response(frame) }
    }

    /// Appends the frame, with its prefix.
    ///
    /// # Panics
    ///
    /// If the wire version lacks the reply.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        put_frame(out, |out| match self.wire {
            Wire::V2 { version } => v2::encode_response(version, self, out),
            Wire::V3 { txn } => v3::encode_response(txn, self, out),
        });
    }
}
