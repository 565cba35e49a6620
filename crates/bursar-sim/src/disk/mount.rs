//! The store's disk traits, served from a [`Drive`].

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bursar_store::disk::{BLOCK_BYTES, Disk, File, Table, Volume};
use bytes::Bytes;

use super::contents::{Change, Contents};
use super::names::{Inode, Move};
use super::space::volume_id;
use super::{Call, Drive, LEDGER_ROWS, State};
use crate::{Layout, Process, World};

#[derive(Clone)]
pub(super) struct Mount {
    pub(super) drive: Drive,
    pub(super) process: Process,
}

impl Mount {
    fn world(&self) -> &World {
        &self.drive.0.world
    }

    /// Time passes on both sides of `effect`, so that a crash can fall on either. If a rule
    /// fails the call, `failure` runs in its place.
    async fn call_or<T>(
        &self,
        call: Call,
        path: &Path,
        effect: impl FnOnce(&mut State) -> io::Result<T>,
        failure: impl FnOnce(&mut State),
    ) -> io::Result<T> {
        let shared = &self.drive.0;
        shared.world.take_time(shared.latency_ms).await;
        self.process.halt_if_dead().await;
        let fails = self.drive.obstruct(call, path).await;
        self.process.halt_if_dead().await;
        let result = if fails {
            self.drive.record(failure_name(call), path.display());
            failure(&mut shared.state.lock());
            Err(io::Error::other("simulated I/O error"))
        } else {
            shared.world.trace(format_args!("{} disk {call:?} {}", shared.machine, path.display()));
            effect(&mut shared.state.lock())
        };
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::StorageFull) {
            self.drive.record("no space left", path.display());
        }
        shared.world.take_time(if call == Call::Sync { shared.latency_ms } else { 0 }).await;
        result
    }

    async fn call<T>(
        &self,
        call: Call,
        path: &Path,
        effect: impl FnOnce(&mut State) -> io::Result<T>,
    ) -> io::Result<T> {
        self.call_or(call, path, effect, |_| {}).await
    }

    fn file(&self, state: &State, inode: Inode, path: &Path) -> Arc<dyn File> {
        let _handle = state.files[inode].handles.clone();
        Arc::new(OpenFile { mount: self.clone(), inode, opened_as: path.to_owned(), _handle })
    }
}

fn failure_name(call: Call) -> &'static str {
    match call {
        Call::Write => "disk write cut short",
        Call::Sync | Call::SyncDir => "disk sync failed",
        Call::Read => "disk read failed",
        Call::Scan | Call::Apply => "catalog call failed",
        Call::Look | Call::Name | Call::Resize => "other disk call failed",
    }
}

impl State {
    fn require_dir(&self, dir: &Path) -> io::Result<()> {
        if self.dirs.contains(dir) { Ok(()) } else { Err(ErrorKind::NotFound.into()) }
    }

    fn require_parent(&self, path: &Path) -> io::Result<()> {
        self.require_dir(path.parent().ok_or(ErrorKind::NotFound)?)
    }

    fn create_dir(&mut self, dir: &Path) {
        self.dirs.extend(dir.ancestors().map(Path::to_owned));
    }

    fn inode(&self, path: &Path) -> io::Result<Inode> {
        Ok(*self.names.visible.get(path).ok_or(ErrorKind::NotFound)?)
    }

    pub(super) fn is_claimed(&self, dir: &Path) -> bool {
        self.claims.get(dir).is_some_and(|(by, guard)| !by.is_dead() && guard.strong_count() > 0)
    }

    fn claim(&mut self, dir: &Path, by: &Process) -> io::Result<Arc<()>> {
        if self.is_claimed(dir) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let guard = Arc::new(());
        self.claims.insert(dir.to_owned(), (by.clone(), Arc::downgrade(&guard)));
        Ok(guard)
    }
}

#[async_trait]
impl Disk for Mount {
    async fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.call(Call::Name, dir, |state| {
            state.create_dir(dir);
            Ok(())
        })
        .await
    }

    async fn lock_dir(&self, dir: &Path) -> io::Result<Box<dyn Send + Sync>> {
        self.call(Call::Look, dir, |state| {
            state.require_dir(dir)?;
            Ok(Box::new(state.claim(dir, &self.process)?) as Box<dyn Send + Sync>)
        })
        .await
    }

    async fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.call(Call::Look, dir, |state| {
            state.require_dir(dir)?;
            let paths = state.dirs.iter().chain(state.names.visible.keys());
            let names = paths.filter(|it| it.parent() == Some(dir)).filter_map(|it| it.file_name());
            let mut names: Vec<_> = names.map(|it| it.to_string_lossy().into_owned()).collect();
            names.sort_by_cached_key(|_| self.world().number(0..=u64::MAX));
            Ok(names)
        })
        .await
    }

    async fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.call(Call::SyncDir, dir, |state| {
            state.require_dir(dir).map(|()| state.names.sync(dir))
        })
        .await
    }

    async fn volume(&self, dir: &Path) -> io::Result<Volume> {
        self.call(Call::Look, dir, |state| {
            state.require_dir(dir)?;
            let id = volume_id(dir);
            Ok(Volume { id, total_bytes: state.volume_bytes, free_bytes: state.free_bytes(id) })
        })
        .await
    }

    async fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.call(Call::Name, path, |state| {
            state.require_parent(path)?;
            let inode = state.inode(path).unwrap_or(state.files.len());
            match state.files.get_mut(inode) {
                Some(contents) => contents.change(Change::Resize(0)),
                None => {
                    state.require_room(volume_id(path), 1)?;
                    state.files.push(Contents::on(volume_id(path)));
                    state.names.change(Move { inode, from: None, to: Some(path.to_owned()) });
                }
            }
            Ok(self.file(state, inode, path))
        })
        .await
    }

    async fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.call(Call::Look, path, |state| Ok(self.file(state, state.inode(path)?, path))).await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.call(Call::Name, to, |state| {
            let inode = state.inode(from)?;
            state.require_parent(to)?;
            if volume_id(from) != volume_id(to) {
                return Err(ErrorKind::CrossesDevices.into());
            }
            state.names.change(Move { inode, from: Some(from.into()), to: Some(to.into()) });
            Ok(())
        })
        .await
    }

    async fn remove(&self, path: &Path) -> io::Result<()> {
        self.call(Call::Name, path, |state| {
            let inode = state.inode(path)?;
            state.names.change(Move { inode, from: Some(path.to_owned()), to: None });
            state.unlinked.push(inode);
            if Layout::is_sealed(path) {
                self.drive.record("segment freed", path.display());
            }
            Ok(())
        })
        .await
    }

    async fn open_table(&self, dir: &Path) -> io::Result<Arc<dyn Table>> {
        self.call(Call::Look, dir, |state| {
            let _claim = state.claim(dir, &self.process)?;
            state.create_dir(dir);
            state.tables.entry(dir.to_owned()).or_default();
            Ok(Arc::new(OpenTable { mount: self.clone(), dir: dir.into(), _claim })
                as Arc<dyn Table>)
        })
        .await
    }

    async fn remove_table(&self, dir: &Path) -> io::Result<()> {
        self.call(Call::Name, dir, |state| {
            assert!(!state.is_claimed(dir), "a table is removed while it is open");
            state.tables.remove(dir);
            state.damaged_tables.remove(dir);
            state.dirs.remove(dir);
            Ok(())
        })
        .await
    }
}

struct OpenFile {
    mount: Mount,
    inode: Inode,
    opened_as: PathBuf,
    _handle: Arc<()>,
}

impl OpenFile {
    /// Its present name, by which rules and traces know it.
    fn path(&self) -> PathBuf {
        let state = self.mount.drive.0.state.lock();
        let named = state.names.visible.iter().find(|(_, inode)| **inode == self.inode);
        named.map_or(&self.opened_as, |(path, _)| path).clone()
    }

    async fn resize(&self, len: impl FnOnce(u64) -> u64) -> io::Result<()> {
        let resize = |state: &mut State| {
            let len = len(state.files[self.inode].visible.len);
            if state.reachable_len(self.inode, len) < len {
                return Err(ErrorKind::StorageFull.into());
            }
            state.files[self.inode].change(Change::Resize(len));
            Ok(())
        };
        self.mount.call(Call::Resize, &self.path(), resize).await
    }
}

fn assert_aligned(what: &str, value: usize) {
    assert!(value.is_multiple_of(BLOCK_BYTES), "{what} {value:#x} would fail direct I/O");
}

#[async_trait]
impl File for OpenFile {
    async fn size(&self) -> io::Result<u64> {
        let size = |state: &mut State| Ok(state.files[self.inode].visible.len);
        self.mount.call(Call::Look, &self.path(), size).await
    }

    async fn read_at(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        assert_aligned("a read's offset", offset as usize);
        assert_aligned("a read's length", len);
        // No buffer may be sized by a length that was torn or has rotted.
        assert!(len <= 128 << 20, "a read asks for {len} bytes");
        let read = |state: &mut State| {
            state.read_bytes += len as u64;
            let contents = &state.files[self.inode];
            match contents.bad_sectors.range(offset..offset + len as u64).next() {
                Some(_) => Err(io::Error::other("simulated bad sector")),
                None => Ok(contents.visible.read(offset, len).into()),
            }
        };
        self.mount.call(Call::Read, &self.path(), read).await
    }

    async fn write_at(&self, offset: u64, blocks: &[u8]) -> io::Result<()> {
        if blocks.is_empty() {
            return Ok(());
        }
        assert_aligned("a write's offset", offset as usize);
        assert_aligned("a write's length", blocks.len());
        assert_aligned("a write's address", blocks.as_ptr().addr());
        let write = |state: &mut State, blocks: &[u8]| {
            let end = state.reachable_len(self.inode, offset + blocks.len() as u64);
            let len = end.saturating_sub(offset) as usize;
            if len > 0 {
                let blocks = Bytes::copy_from_slice(&blocks[..len]);
                state.files[self.inode].change(Change::Write { offset, blocks });
            }
            if len == blocks.len() { Ok(()) } else { Err(ErrorKind::StorageFull.into()) }
        };
        let write_all = |state: &mut State| write(state, blocks);
        let write_some = |state: &mut State| {
            let len = self.mount.world().size(0..=blocks.len() / BLOCK_BYTES) * BLOCK_BYTES;
            let _ = write(state, &blocks[..len]);
        };
        self.mount.call_or(Call::Write, &self.path(), write_all, write_some).await
    }

    async fn reserve(&self, len: u64) -> io::Result<()> {
        self.resize(|old_len| old_len.max(len)).await
    }

    async fn truncate(&self, len: u64) -> io::Result<()> {
        self.resize(|_| len).await
    }

    async fn sync(&self) -> io::Result<()> {
        // A write made while the sync is under way is not covered by it.
        let through = self.mount.drive.0.state.lock().files[self.inode].changes;
        let sync = |state: &mut State| {
            state.files[self.inode].sync(through);
            Ok(())
        };
        let lose =
            |state: &mut State| state.files[self.inode].fail_sync(self.mount.world().one_in(2));
        self.mount.call_or(Call::Sync, &self.path(), sync, lose).await
    }
}

struct OpenTable {
    mount: Mount,
    dir: PathBuf,
    _claim: Arc<()>,
}

#[async_trait]
impl Table for OpenTable {
    async fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> io::Result<Vec<(Bytes, Bytes)>> {
        let scan = |state: &mut State| {
            if from.starts_with(LEDGER_ROWS) && state.damaged_tables.contains(&self.dir) {
                return Err(ErrorKind::InvalidData.into());
            }
            let rows = state.tables[&self.dir].range(Bytes::copy_from_slice(from)..);
            let wanted = rows.take_while(|(key, _)| &key[..] <= to).take(limit);
            Ok(wanted.map(|(key, value)| (key.clone(), value.clone())).collect())
        };
        self.mount.call(Call::Scan, &self.dir, scan).await
    }

    async fn apply(&self, changes: Vec<(Bytes, Option<Bytes>)>) -> io::Result<()> {
        assert!(changes.is_sorted_by(|a, b| a.0 < b.0), "a table's changes are out of order");
        let apply = |state: &mut State| {
            // Even a removal is a write.
            let bytes =
                changes.iter().map(|(key, new)| key.len() + new.as_ref().map_or(0, Bytes::len));
            state.require_room(volume_id(&self.dir), bytes.sum::<usize>() as u64)?;
            let rows = state.tables.get_mut(&self.dir).ok_or(ErrorKind::NotFound)?;
            for (key, value) in &changes {
                match value {
                    Some(value) => rows.insert(key.clone(), value.clone()),
                    None => rows.remove(key),
                };
            }
            Ok(())
        };
        let apply_perhaps = |state: &mut State| {
            if self.mount.world().one_in(2) {
                let _: io::Result<()> = apply(state);
            }
        };
        self.mount.call_or(Call::Apply, &self.dir, apply, apply_perhaps).await
    }
}
