//! One machine's disks, in memory, with everything that can go wrong with them.
//!
//! Each top-level directory is a volume of its own. Only a sync makes anything durable: killing
//! a process leaves unsynced changes in place, for a later power cut to lose.

mod contents;
mod mount;
mod names;
mod space;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bursar_runtime::Watched;
use bursar_store::disk::Disk;
use bytes::Bytes;
use parking_lot::Mutex;

use self::contents::Contents;
pub use self::contents::Tear;
use self::mount::Mount;
use self::names::{Inode, Names};
use crate::rule::Strikes;
use crate::{Layout, Process, Rule, World};

/// How the keys of ledgers begin in the catalog.
const LEDGER_ROWS: &[u8] = b"L";

/// What a program asks of a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Opens, lists, locks or measures.
    Look,
    /// Creates, renames or removes.
    Name,
    /// Syncs a directory.
    SyncDir,
    /// Reads a file.
    Read,
    /// Writes a file. On failure, some of the blocks are written.
    Write,
    /// Changes a file's length.
    Resize,
    /// Syncs a file. On failure, the writes are lost, and later syncs succeed without them.
    Sync,
    /// Reads a table.
    Scan,
    /// Changes a table. On failure, the change may have been made.
    Apply,
}

/// A cheap handle to a machine's disks, which outlive its processes.
#[derive(Clone)]
pub struct Drive(Arc<Shared>);

struct Shared {
    machine: String,
    world: World,
    latency_ms: u64,
    state: Mutex<State>,
    faults: Watched<Faults>,
}

#[derive(Default)]
struct State {
    dirs: BTreeSet<PathBuf>,
    names: Names,
    /// By inode.
    files: Vec<Contents>,
    /// Removed files that may still be open.
    unlinked: Vec<Inode>,
    tables: BTreeMap<PathBuf, BTreeMap<Bytes, Bytes>>,
    damaged_tables: BTreeSet<PathBuf>,
    volume_bytes: u64,
    read_bytes: u64,
    /// What other parties take, by volume.
    foreign_bytes: BTreeMap<u64, u64>,
    /// Locked directories and open tables, with who holds them.
    claims: BTreeMap<PathBuf, (Process, std::sync::Weak<()>)>,
}

#[derive(Default)]
struct Faults {
    last_id: u64,
    by_id: BTreeMap<u64, Fault>,
}

type Matcher = Box<dyn FnMut(Call, &Path) -> bool + Send>;

struct Fault {
    effect: Effect,
    matches: Matcher,
    strikes: Strikes,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Watch,
    Stall,
    Fail,
    FailOnce,
}

impl Drive {
    /// The seed picks its speed.
    pub(crate) fn new(world: &World, machine: &str, volume_bytes: u64) -> Self {
        Self(Arc::new(Shared {
            machine: machine.to_owned(),
            world: world.clone(),
            latency_ms: world.pick(&[0, 1, 1, 3]),
            state: Mutex::new(State { volume_bytes, ..State::default() }),
            faults: Watched::default(),
        }))
    }

    /// The disks as one process sees them. Once that is dead, its calls have no effect.
    pub fn mount(&self, process: &Process) -> Arc<dyn Disk> {
        Arc::new(Mount { drive: self.clone(), process: process.clone() })
    }

    /// How much has been asked of its files so far.
    pub fn read_bytes(&self) -> u64 {
        self.0.state.lock().read_bytes
    }

    /// Counts matching calls, and lets them pass.
    pub fn watch(&self, matches: impl FnMut(Call, &Path) -> bool + Send + 'static) -> Rule {
        self.rule(Effect::Watch, Box::new(matches))
    }

    /// Makes matching calls wait, before they take effect, until the rule is lifted.
    pub fn stall(&self, matches: impl FnMut(Call, &Path) -> bool + Send + 'static) -> Rule {
        self.rule(Effect::Stall, Box::new(matches))
    }

    /// Fails every matching call.
    pub fn fail(&self, matches: impl FnMut(Call, &Path) -> bool + Send + 'static) -> Rule {
        self.rule(Effect::Fail, Box::new(matches))
    }

    /// Fails the next matching call.
    pub fn fail_once(&self, matches: impl FnMut(Call, &Path) -> bool + Send + 'static) -> Rule {
        self.rule(Effect::FailOnce, Box::new(matches))
    }

    fn rule(&self, effect: Effect, matches: Matcher) -> Rule {
        let (strikes, drive) = (Strikes::default(), self.clone());
        let id = self.0.faults.update(|faults| {
            faults.last_id += 1;
            faults
                .by_id
                .insert(faults.last_id, Fault { effect, matches, strikes: strikes.clone() });
            faults.last_id
        });
        Rule::new(strikes, move || drop(drive.0.faults.update(|faults| faults.by_id.remove(&id))))
    }

    /// Applies the rules to a call. Returns whether it is to fail.
    async fn obstruct(&self, call: Call, path: &Path) -> bool {
        let (mut stalls, mut fails) = (Vec::new(), false);
        self.0.faults.update(|faults| {
            for (id, fault) in &mut faults.by_id {
                let spent = fault.effect == Effect::FailOnce && fault.strikes.read(|it| *it > 0);
                if !spent && (fault.matches)(call, path) {
                    fault.strikes.update(|count| *count += 1);
                    match fault.effect {
                        Effect::Watch => {}
                        Effect::Stall => stalls.push(*id),
                        Effect::Fail | Effect::FailOnce => fails = true,
                    }
                }
            }
        });
        for id in stalls {
            self.record("disk call stalled", format_args!("{call:?} {}", path.display()));
            self.0.faults.wait_for(|faults| (!faults.by_id.contains_key(&id)).then_some(())).await;
        }
        fails
    }

    /// Loses or tears whatever is not synced. Kill the process in the same step.
    pub(crate) fn cut_power(&self, tear: Tear) {
        let world = &self.0.world;
        let state = &mut *self.0.state.lock();
        state.unlinked.clear();
        if state.names.cut_power(world, tear) {
            self.record("unsynced name lost", tear);
        }
        for contents in &mut state.files {
            if contents.cut_power(world, tear) {
                self.record("unsynced write torn", tear);
            }
        }
    }

    /// The file and offset of every copy of `bytes` in a segment.
    pub fn find(&self, bytes: &[u8]) -> Vec<(PathBuf, u64)> {
        let State { names, files, .. } = &*self.0.state.lock();
        let mut copies = Vec::new();
        for (path, inode) in names.visible.iter().filter(|(path, _)| Layout::is_segment(path)) {
            let whole = files[*inode].visible.read(0, usize::MAX);
            let starts = memchr::memmem::find_iter(&whole, bytes);
            copies.extend(starts.map(|start| (path.clone(), start as u64)));
        }
        copies
    }

    /// Flips a bit in every copy of `bytes`, and returns how many there were.
    pub(crate) fn rot(&self, bytes: &[u8]) -> usize {
        let copies = self.find(bytes);
        let State { names, files, .. } = &mut *self.0.state.lock();
        for (path, start) in &copies {
            self.flip_bit(path, &mut files[names.visible[path]], start + bytes.len() as u64 / 2);
        }
        copies.len()
    }

    /// Replaces bytes within one block of a file.
    pub(crate) fn overwrite(&self, path: &Path, offset: u64, new: &[u8]) {
        let State { names, files, .. } = &mut *self.0.state.lock();
        self.record("bytes overwritten", format_args!("{} at {offset}", path.display()));
        files[names.visible[path]].overwrite(offset, new);
    }

    pub(crate) fn spoil_sector(&self, path: &Path, offset: u64) {
        let State { names, files, .. } = &mut *self.0.state.lock();
        self.record("sector went bad", format_args!("{} at {offset}", path.display()));
        files[names.visible[path]].bad_sectors.insert(offset);
    }

    /// Makes the rows of ledgers fail their checksums, until their table is removed.
    pub fn damage_tables(&self) {
        let State { tables, damaged_tables, .. } = &mut *self.0.state.lock();
        damaged_tables.extend(tables.keys().cloned());
    }

    /// Removes a file, or a directory with all that is in it.
    pub(crate) fn wipe(&self, path: &Path) {
        let State { dirs, names, tables, .. } = &mut *self.0.state.lock();
        self.record("wiped", path.display());
        dirs.retain(|dir| !dir.starts_with(path));
        tables.retain(|dir, _| !dir.starts_with(path));
        names.wipe(path);
    }

    /// Flips one bit anywhere in a finished file, or before another file's last synced write.
    /// Nothing could tell rot in that write from a power cut's tear.
    pub(crate) fn rot_at_random(&self, is_finished: fn(&Path) -> bool) {
        let State { names, files, .. } = &mut *self.0.state.lock();
        let with_end = names.visible.iter().map(|(path, &inode)| {
            (path, inode, if is_finished(path) { u64::MAX } else { files[inode].last_synced_write })
        });
        let candidates: Vec<_> = with_end.filter(|(.., end)| *end > 0).collect();
        if candidates.is_empty() {
            return;
        }
        let (path, inode, end) = self.0.world.pick(&candidates);
        let offsets: Vec<_> = files[inode].used_offsets().take_while(|it| *it < end).collect();
        if !offsets.is_empty() {
            self.flip_bit(path, &mut files[inode], self.0.world.pick(&offsets));
        }
    }

    fn flip_bit(&self, path: &Path, contents: &mut Contents, offset: u64) {
        self.record("bit rotted", format_args!("{} at {offset}", path.display()));
        contents.flip_bit(offset, self.0.world.number(0..=7));
    }

    /// Deletes every table, which no process may have open. Returns how many rows went.
    pub fn lose_tables(&self) -> usize {
        let State { dirs, tables, .. } = &mut *self.0.state.lock();
        dirs.retain(|dir| !tables.contains_key(dir));
        let rows = std::mem::take(tables).values().map(BTreeMap::len).sum();
        self.record("catalog lost", format_args!("{rows} rows"));
        rows
    }

    /// The paths of all files.
    pub fn files(&self) -> Vec<PathBuf> {
        self.0.state.lock().names.visible.keys().cloned().collect()
    }

    fn record(&self, event: &'static str, subject: impl std::fmt::Display) {
        self.0.world.record(event, format_args!("{} {subject}", self.0.machine));
    }
}
