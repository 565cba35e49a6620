use std::fmt;

use bursar_protocol::Response;
use bytes::Bytes;

/// A well-formed reply, still in the buffer that it was read into.
#[derive(Clone)]
pub struct Frame(Bytes);

impl Frame {
    /// `bytes` have been decoded once already, and lack the length prefix.
    pub(crate) fn decoded(bytes: Bytes) -> Self {
        Self(bytes)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// What the bookie said.
    pub fn response(&self) -> Response<'_> {
        Response::decode(&self.0).expect("a frame is decoded before it is handed over")
    }

    /// Keeps a part of [`Frame::response`] without copying it.
    ///
    /// # Panics
    ///
    /// If `part` was not borrowed from this frame.
    pub fn share(&self, part: &[u8]) -> Bytes {
        self.0.slice_ref(part)
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Frame({:?}, {} bytes)", self.response().status, self.0.len())
    }
}
