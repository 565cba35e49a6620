use std::ops::{Deref, DerefMut};

use bytes::Bytes;
use memmap2::MmapMut;

use crate::disk::BLOCK_BYTES;

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// A buffer larger than this gets pages of its own from the kernel.
pub(crate) const LARGE_BYTES: usize = HUGE_PAGE_BYTES / 2;

/// A growable buffer that starts on a block boundary, as direct I/O demands.
pub(crate) struct Blocks {
    memory: Memory,
    start: usize,
}

/// Never grows by itself, which would move it off the boundary.
enum Memory {
    Heap(Vec<u8>),
    /// Huge pages, and how much of them is in use. Direct I/O pays for each stretch of physical
    /// memory that it touches: on a virtual disk, scattered pages measured half the throughput.
    Huge(MmapMut, usize),
}

impl Blocks {
    pub fn with_capacity(bytes: usize) -> Self {
        if bytes > LARGE_BYTES { Self::in_huge_pages(bytes, 0) } else { Self::on_heap(bytes) }
    }

    /// For a read, which is charged by its length, so that it may not take much more.
    pub fn zeroed(bytes: usize) -> Self {
        if bytes >= 4 * HUGE_PAGE_BYTES {
            return Self::in_huge_pages(bytes, bytes);
        }
        let mut blocks = Self::on_heap(bytes);
        blocks.resize(bytes);
        blocks
    }

    fn on_heap(capacity: usize) -> Self {
        let mut heap =
            Vec::<u8>::with_capacity(capacity.next_multiple_of(BLOCK_BYTES) + BLOCK_BYTES);
        let start = heap.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        heap.resize(start, 0);
        Self { memory: Memory::Heap(heap), start }
    }

    fn in_huge_pages(capacity: usize, zeros: usize) -> Self {
        // The extra page is room to start on a boundary. What is not touched takes no memory.
        let len = capacity.next_multiple_of(HUGE_PAGE_BYTES) + HUGE_PAGE_BYTES;
        let pages = MmapMut::map_anon(len).expect("out of memory");
        #[cfg(target_os = "linux")]
        let _ = pages.advise(memmap2::Advice::HugePage);
        let start = pages.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
        Self { memory: Memory::Huge(pages, start + zeros), start }
    }

    /// The bytes of memory held.
    pub fn weight(&self) -> usize {
        self.capacity() + BLOCK_BYTES
    }

    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.make_room(self.len() + bytes.len());
        match &mut self.memory {
            Memory::Heap(heap) => heap.extend_from_slice(bytes),
            Memory::Huge(pages, end) => {
                pages[*end..][..bytes.len()].copy_from_slice(bytes);
                *end += bytes.len();
            }
        }
    }

    pub fn resize(&mut self, len: usize) {
        self.make_room(len);
        let new_end = self.start + len;
        match &mut self.memory {
            Memory::Heap(heap) => heap.resize(new_end, 0),
            Memory::Huge(pages, end) => {
                pages[new_end.min(*end)..new_end].fill(0);
                *end = new_end;
            }
        }
    }

    pub fn pad_to_block(&mut self) {
        self.resize(self.len().next_multiple_of(BLOCK_BYTES));
    }

    pub fn freeze(self) -> Bytes {
        match self.memory {
            Memory::Heap(heap) => Bytes::from(heap).slice(self.start..),
            Memory::Huge(pages, end) => Bytes::from_owner(pages).slice(self.start..end),
        }
    }

    /// The length that it can reach without moving.
    #[inline]
    pub fn capacity(&self) -> usize {
        match &self.memory {
            Memory::Heap(heap) => heap.capacity() - self.start,
            Memory::Huge(pages, _) => pages.len() - HUGE_PAGE_BYTES,
        }
    }

    #[inline]
    fn make_room(&mut self, len: usize) {
        if len > self.capacity() {
            self.grow(len);
        }
    }

    #[cold]
    fn grow(&mut self, len: usize) {
        let mut larger = Self::with_capacity(len.max(2 * self.len()));
        larger.extend(self);
        *self = larger;
    }
}

impl Deref for Blocks {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.memory {
            Memory::Heap(heap) => &heap[self.start..],
            Memory::Huge(pages, end) => &pages[self.start..*end],
        }
    }
}

impl DerefMut for Blocks {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.memory {
            Memory::Heap(heap) => &mut heap[self.start..],
            Memory::Huge(pages, end) => &mut pages[self.start..*end],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_aligned_and_whole_as_it_grows_and_pads_with_zeros() {
        let (mut blocks, mut model) = (Blocks::with_capacity(0), Vec::new());
        for round in 1..=40_u8 {
            let piece = vec![round; 150_001];
            blocks.extend(&piece);
            model.extend(&piece);
            blocks.resize(blocks.len() - 5000);
            blocks.pad_to_block();
            model.truncate(model.len() - 5000);
            model.resize(model.len().next_multiple_of(BLOCK_BYTES), 0);
            assert_eq!(blocks.as_ptr().addr() % BLOCK_BYTES, 0);
            assert!(*blocks == *model && blocks.weight() >= model.len());
        }
        assert!(blocks.freeze() == model);
        assert!(*Blocks::zeroed(9 << 20) == *vec![0; 9 << 20]);
    }
}
