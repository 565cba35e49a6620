use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use tempfile::TempDir;

use crate::sandbox;

const FILLER: &str = "filler";

/// A small ext4 file system on a loop device, unmounted when dropped. It needs root.
pub struct Volume {
    path: PathBuf,
    _directory: TempDir,
}

impl Volume {
    /// Makes and mounts one, with no blocks set aside for root.
    pub fn mount(bytes: u64) -> Self {
        let directory = sandbox::directory();
        let (image, path) = (directory.path().join("image"), directory.path().join("mount"));
        File::create(&image).and_then(|file| file.set_len(bytes)).expect("a sparse image");
        fs::create_dir(&path).expect("a mount point");
        run(Command::new("mkfs.ext4").args(["-q", "-m", "0", "-b", "4096"]).arg(&image));
        run(Command::new("mount").args(["-o", "loop"]).arg(&image).arg(&path));
        Self { path, _directory: directory }
    }

    /// Where it is mounted.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What can still be written to it.
    pub fn free_bytes(&self) -> u64 {
        let volume = statvfs(&self.path).expect("it is mounted");
        volume.f_bavail * volume.f_frsize
    }

    /// Takes all but `spared_bytes` of its free space, as another program might.
    pub fn fill_but(&self, spared_bytes: u64) {
        let filler = self.filler();
        let end = filler.metadata().expect("the filler's length").len();
        if let bytes @ 1.. = self.free_bytes().saturating_sub(spared_bytes) {
            fallocate(&filler, FallocateFlags::empty(), end, bytes).expect("room for the filler");
        }
    }

    /// Writes until the file system refuses another byte.
    pub fn fill(&self) {
        let mut filler = self.filler();
        for piece in [vec![1; 1 << 20], vec![1]] {
            let mut writes = std::iter::repeat_with(|| filler.write_all(&piece));
            let refusal = writes.find_map(Result::err).expect("the writes end");
            assert_eq!(refusal.kind(), ErrorKind::StorageFull);
            filler.sync_all().expect("the filler is written");
        }
    }

    /// Gives back what was filled.
    pub fn unfill(&self) {
        fs::remove_file(self.path.join(FILLER)).expect("the filler is removed");
    }

    /// Fails if any process still has a file open there.
    pub fn unmount(&self) {
        run(Command::new("umount").arg(&self.path));
    }

    fn filler(&self) -> File {
        File::options().create(true).append(true).open(self.path.join(FILLER)).expect("a filler")
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        // Lazily, since a failing test may not have ended its bookie yet.
        let _ = Command::new("umount").arg("--lazy").arg(&self.path).output();
    }
}

fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}, which needs root, failed: {complaint}");
}
