//! How full each volume is. A file takes its length in whole blocks for as long as it has a name
//! or is open.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use bursar_store::disk::BLOCK_BYTES;
use crc32c::crc32c;

use super::names::Inode;
use super::{Drive, LEDGER_ROWS, State};
use crate::Rule;
use crate::rule::Strikes;

pub(super) fn volume_id(path: &Path) -> u64 {
    path.iter().nth(1).map_or(0, |top| crc32c(top.as_encoded_bytes()).into())
}

fn in_blocks(bytes: u64) -> u64 {
    bytes.next_multiple_of(BLOCK_BYTES as u64)
}

impl State {
    pub(super) fn free_bytes(&mut self, volume: u64) -> u64 {
        self.unlinked.retain(|inode| Arc::strong_count(&self.files[*inode].handles) > 1);
        let files = self.names.visible.values().chain(&self.unlinked).map(|it| &self.files[*it]);
        let files = files.filter(|file| file.volume == volume).map(|file| file.visible.len);
        let tables = self.tables.iter().filter(|(dir, _)| volume_id(dir) == volume);
        let tables = tables.map(|(_, rows)| {
            rows.iter().map(|(key, value)| (key.len() + value.len()) as u64).sum()
        });
        let used: u64 = files.chain(tables).map(in_blocks).sum();
        self.volume_bytes.saturating_sub(used + self.foreign_bytes.get(&volume).unwrap_or(&0))
    }

    pub(super) fn require_room(&mut self, volume: u64, bytes: u64) -> io::Result<()> {
        if self.free_bytes(volume) >= bytes { Ok(()) } else { Err(ErrorKind::StorageFull.into()) }
    }

    /// How far towards `len` a file can grow.
    pub(super) fn reachable_len(&mut self, inode: Inode, len: u64) -> u64 {
        let (held, volume) = (in_blocks(self.files[inode].visible.len), self.files[inode].volume);
        if len <= held { len } else { len.min(held + self.free_bytes(volume)) }
    }
}

impl Drive {
    /// Has another party take all that is free on the volume of `dir`, until the rule is lifted.
    pub fn fill(&self, dir: &Path) -> Rule {
        let (volume, drive) = (volume_id(dir), self.clone());
        let state = &mut *self.0.state.lock();
        let taken = state.free_bytes(volume);
        *state.foreign_bytes.entry(volume).or_default() += taken;
        self.record("disk filled", dir.display());
        Rule::new(Strikes::default(), move || {
            *drive.0.state.lock().foreign_bytes.entry(volume).or_default() -= taken;
        })
    }

    /// What is free on the volume of `dir`.
    pub fn free_bytes(&self, dir: &Path) -> u64 {
        self.0.state.lock().free_bytes(volume_id(dir))
    }

    /// The length of all matching files.
    pub fn bytes(&self, matches: impl Fn(&Path) -> bool) -> u64 {
        let State { names, files, .. } = &*self.0.state.lock();
        let matching = names.visible.iter().filter(|(path, _)| matches(path));
        matching.map(|(_, inode)| files[*inode].visible.len).sum()
    }

    /// How many rows its catalog has for ledgers.
    pub fn ledger_rows(&self) -> usize {
        let state = self.0.state.lock();
        let in_use = state.tables.iter().filter(|(dir, _)| state.is_claimed(dir));
        in_use.flat_map(|(_, rows)| rows.keys()).filter(|key| key.starts_with(LEDGER_ROWS)).count()
    }
}
