use std::ops::{Deref, DerefMut};

use bytes::Bytes;

use crate::disk::BLOCK_BYTES;

/// A growable buffer that starts on a block boundary, as direct I/O demands.
pub(crate) struct Blocks {
    memory: Vec<u8>,
    start: usize,
}

impl Blocks {
    pub fn with_capacity(bytes: usize) -> Self {
        let mut memory =
            Vec::<u8>::with_capacity(bytes.next_multiple_of(BLOCK_BYTES) + BLOCK_BYTES);
        let start = memory.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        memory.resize(start, 0);
        Self { memory, start }
    }

    pub fn zeroed(bytes: usize) -> Self {
        let mut blocks = Self::with_capacity(bytes);
        blocks.resize(bytes);
        blocks
    }

    /// The bytes of memory held.
    pub fn weight(&self) -> usize {
        self.memory.capacity()
    }

    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.make_room(self.len() + bytes.len());
        self.memory.extend_from_slice(bytes);
    }

    pub fn resize(&mut self, len: usize) {
        self.make_room(len);
        self.memory.resize(self.start + len, 0);
    }

    pub fn pad_to_block(&mut self) {
        self.resize(self.len().next_multiple_of(BLOCK_BYTES));
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from(self.memory).slice(self.start..)
    }

    /// The vector must never grow by itself, which would move it off the boundary.
    #[inline]
    fn make_room(&mut self, len: usize) {
        if self.start + len > self.memory.capacity() {
            self.grow(len);
        }
    }

    #[cold]
    fn grow(&mut self, len: usize) {
        let mut larger = Self::with_capacity(len.max(2 * self.len()));
        larger.memory.extend_from_slice(self);
        *self = larger;
    }
}

impl Deref for Blocks {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.memory[self.start..]
    }
}

impl DerefMut for Blocks {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..]
    }
}
