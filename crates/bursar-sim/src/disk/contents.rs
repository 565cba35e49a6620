//! A file's bytes: as programs see them, as the medium holds them, and the changes in between.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;

use bursar_store::disk::BLOCK_BYTES;
use bytes::Bytes;

use crate::World;

const BLOCK: u64 = BLOCK_BYTES as u64;
const SECTOR_BYTES: usize = 512;

/// What a power cut does to writes that were not synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tear {
    /// None of them reached the medium.
    Dropped,
    /// All of them did.
    Kept,
    /// Each write stops at some sector.
    CutShort,
    /// Each sector is new or old, by chance.
    Reordered,
    /// Some sectors hold zeros.
    Zeroed,
    /// Some sectors hold noise.
    Garbled,
    /// One whole block of each write holds noise.
    BlockGarbled,
}

impl Tear {
    /// Every kind.
    pub const ALL: [Self; 7] = [
        Self::Dropped,
        Self::Kept,
        Self::CutShort,
        Self::Reordered,
        Self::Zeroed,
        Self::Garbled,
        Self::BlockGarbled,
    ];

    /// Whether an unsynced name or length survives.
    pub(super) fn spares(self, world: &World) -> bool {
        match self {
            Self::Dropped => false,
            Self::Kept => true,
            _ => !world.one_in(3),
        }
    }

    /// Turns `medium`, which holds the old bytes, into what is left of writing `new` over it.
    fn apply(self, world: &World, medium: &mut [u8], new: &[u8]) {
        let chosen_sector = world.size(0..=new.len() / SECTOR_BYTES - 1);
        let chosen_block = chosen_sector * SECTOR_BYTES / BLOCK_BYTES;
        let sectors = medium.chunks_mut(SECTOR_BYTES).zip(new.chunks(SECTOR_BYTES));
        for (index, (sector, new)) in sectors.enumerate() {
            match self {
                Self::Dropped => {}
                Self::CutShort if index >= chosen_sector => {}
                Self::Reordered if world.one_in(2) => {}
                Self::Zeroed if world.one_in(4) => sector.fill(0),
                Self::Garbled if world.one_in(4) => world.scramble(sector),
                Self::BlockGarbled if index * SECTOR_BYTES / BLOCK_BYTES == chosen_block => {
                    world.scramble(sector);
                }
                _ => sector.copy_from_slice(new),
            }
        }
    }
}

impl fmt::Display for Tear {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

pub(super) enum Change {
    Write { offset: u64, blocks: Bytes },
    Resize(u64),
}

/// A sparse file. Blocks that are missing hold zeros.
#[derive(Clone, Default)]
pub(super) struct Image {
    blocks: BTreeMap<u64, Bytes>,
    pub(super) len: u64,
}

impl Image {
    pub(super) fn read(&self, offset: u64, len: usize) -> Vec<u8> {
        let mut bytes =
            self.whole_blocks(offset, len.min(self.len.next_multiple_of(BLOCK) as usize));
        bytes.truncate(self.len.saturating_sub(offset) as usize);
        bytes
    }

    fn whole_blocks(&self, offset: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        for (start, block) in self.blocks.range(offset..offset + len as u64) {
            bytes[(start - offset) as usize..][..BLOCK_BYTES].copy_from_slice(block);
        }
        bytes
    }

    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write { offset, blocks } => {
                for start in (0..blocks.len()).step_by(BLOCK_BYTES) {
                    let block = blocks.slice(start..start + BLOCK_BYTES);
                    self.blocks.insert(offset + start as u64, block);
                }
                self.len = self.len.max(offset + blocks.len() as u64);
            }
            Change::Resize(len) => {
                self.len = *len;
                self.blocks.split_off(len);
                self.edit(*len, |rest| rest.fill(0));
            }
        }
    }

    /// Changes the bytes from `offset` to the end of its block, if that was ever written.
    fn edit(&mut self, offset: u64, edit: impl FnOnce(&mut [u8])) {
        if let Some(block) = self.blocks.get_mut(&(offset - offset % BLOCK)) {
            let mut bytes = block.to_vec();
            edit(&mut bytes[(offset % BLOCK) as usize..]);
            *block = bytes.into();
        }
    }
}

#[derive(Default)]
pub(super) struct Contents {
    pub(super) visible: Image,
    durable: Image,
    /// With their serial numbers, in order.
    unsynced: VecDeque<(u64, Change)>,
    /// The serial number of the latest change.
    pub(super) changes: u64,
    /// Where the latest write began, among those that are synced.
    pub(super) last_synced_write: u64,
    /// Offsets that no read gets past.
    pub(super) bad_sectors: BTreeSet<u64>,
    pub(super) volume: u64,
    /// Shared with each open handle.
    pub(super) handles: Arc<()>,
}

impl Contents {
    pub(super) fn on(volume: u64) -> Self {
        Self { volume, ..Self::default() }
    }

    pub(super) fn change(&mut self, change: Change) {
        self.visible.apply(&change);
        self.changes += 1;
        self.unsynced.push_back((self.changes, change));
    }

    /// Makes changes durable, up to the one numbered `through`.
    pub(super) fn sync(&mut self, through: u64) {
        while let Some((_, change)) = self.unsynced.pop_front_if(|change| change.0 <= through) {
            self.durable.apply(&change);
            if let Change::Write { offset, .. } = change {
                self.last_synced_write = offset;
            }
        }
    }

    /// As on Linux, a failed sync marks its pages clean: they never reach the medium, but may
    /// stay readable until the power goes.
    pub(super) fn fail_sync(&mut self, stays_readable: bool) {
        self.unsynced.retain(|(_, change)| matches!(change, Change::Resize(_)));
        self.unsynced.push_back((self.changes, Change::Resize(self.visible.len)));
        if !stays_readable {
            self.visible = self.durable.clone();
            self.unsynced.iter().for_each(|(_, change)| self.visible.apply(change));
        }
    }

    /// Returns whether any write was still unsynced.
    pub(super) fn cut_power(&mut self, world: &World, tear: Tear) -> bool {
        let mut torn = false;
        for (_, change) in self.unsynced.drain(..) {
            match change {
                Change::Resize(_) if tear.spares(world) => self.durable.apply(&change),
                Change::Resize(_) => {}
                Change::Write { offset, blocks } => {
                    let old_len = self.durable.len;
                    let mut medium = self.durable.whole_blocks(offset, blocks.len());
                    tear.apply(world, &mut medium, &blocks);
                    self.durable.apply(&Change::Write { offset, blocks: medium.into() });
                    if !tear.spares(world) {
                        self.durable.apply(&Change::Resize(old_len));
                    }
                    torn = true;
                }
            }
        }
        self.visible = self.durable.clone();
        torn
    }

    pub(super) fn flip_bit(&mut self, offset: u64, bit: u64) {
        for image in [&mut self.visible, &mut self.durable] {
            image.edit(offset, |bytes| bytes[0] ^= 1 << bit);
        }
    }

    pub(super) fn overwrite(&mut self, offset: u64, new: &[u8]) {
        for image in [&mut self.visible, &mut self.durable] {
            image.edit(offset, |bytes| bytes[..new.len()].copy_from_slice(new));
        }
    }

    /// The offsets of the synced bytes that are not zero, which is where rot would matter.
    pub(super) fn used_offsets(&self) -> impl Iterator<Item = u64> {
        self.durable.blocks.iter().flat_map(|(start, block)| {
            (*start..).zip(block.iter()).filter(|(_, byte)| **byte != 0).map(|(offset, _)| offset)
        })
    }
}
