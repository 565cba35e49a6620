//! Reading the wire's fixed-width, big-endian values.

use crate::{DecodeError, EntryId, MAX_ID};

/// The wire's -1.
const NONE: u64 = u64::MAX;

/// An entry id as the wire has it.
#[inline]
pub(crate) fn id_to_wire(id: Option<EntryId>) -> u64 {
    id.unwrap_or(NONE)
}

/// Keeps negative ids other than -1, so that a refusal can echo them.
#[inline]
pub(crate) fn id_from_wire(id: u64) -> Option<EntryId> {
    (id != NONE).then_some(id)
}

/// Any negative LAC confirms nothing.
#[inline]
pub(crate) fn lac_from_wire(lac: u64) -> Option<EntryId> {
    (lac <= MAX_ID).then_some(lac)
}

/// The bytes that are still to be read.
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.0 = rest;
        Ok(*bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, DecodeError> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, DecodeError> {
        self.array().map(u64::from_be_bytes)
    }

    #[inline]
    pub fn take(&mut self, len: u64) -> Result<&'a [u8], DecodeError> {
        let len = usize::try_from(len).map_err(|_| DecodeError::Truncated)?;
        self.0.split_off(..len).ok_or(DecodeError::Truncated)
    }

    /// Bytes behind their 32-bit length.
    #[inline]
    pub fn sized(&mut self) -> Result<&'a [u8], DecodeError> {
        let len = self.u32()?;
        self.take(len.into())
    }
}
