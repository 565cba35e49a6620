//! Files' names: as programs see them, as the medium holds them, and the changes in between.
//!
//! A power cut keeps or loses each unsynced change on its own, except that a rename is atomic
//! and changes to one name or one file stay in order.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Tear;
use crate::World;

/// Identifies a file, whatever it is called.
pub(super) type Inode = usize;

/// A creation has only `to`, a removal only `from`, and a rename both.
pub(super) struct Move {
    pub(super) inode: Inode,
    pub(super) from: Option<PathBuf>,
    pub(super) to: Option<PathBuf>,
}

impl Move {
    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.from.iter().chain(&self.to)
    }

    fn is_ordered_with(&self, other: &Self) -> bool {
        self.inode == other.inode || self.paths().any(|path| other.paths().any(|it| it == path))
    }

    fn apply(&self, names: &mut BTreeMap<PathBuf, Inode>) {
        if let Some(from) = &self.from {
            names.remove(from);
        }
        if let Some(to) = &self.to {
            names.insert(to.clone(), self.inode);
        }
    }
}

#[derive(Default)]
pub(super) struct Names {
    pub(super) visible: BTreeMap<PathBuf, Inode>,
    durable: BTreeMap<PathBuf, Inode>,
    unsynced: Vec<Move>,
}

impl Names {
    pub(super) fn change(&mut self, change: Move) {
        change.apply(&mut self.visible);
        self.unsynced.push(change);
    }

    /// Makes the changes in `dir` durable, and the earlier ones that they rest on.
    pub(super) fn sync(&mut self, dir: &Path) {
        let (mut synced, mut left) = (Vec::<Move>::new(), Vec::new());
        for change in self.unsynced.drain(..).rev() {
            let needed = change.paths().any(|path| path.parent() == Some(dir))
                || synced.iter().any(|later| later.is_ordered_with(&change));
            if needed { synced.push(change) } else { left.push(change) }
        }
        synced.iter().rev().for_each(|change| change.apply(&mut self.durable));
        self.unsynced.extend(left.into_iter().rev());
    }

    /// Forgets every name at or under `path`, durably.
    pub(super) fn wipe(&mut self, path: &Path) {
        for change in &mut self.unsynced {
            change.from.take_if(|name| name.starts_with(path));
            change.to.take_if(|name| name.starts_with(path));
        }
        for names in [&mut self.visible, &mut self.durable] {
            names.retain(|name, _| !name.starts_with(path));
        }
    }

    /// Returns whether any change was lost.
    pub(super) fn cut_power(&mut self, world: &World, tear: Tear) -> bool {
        let mut lost = Vec::<Move>::new();
        for change in self.unsynced.drain(..) {
            if tear.spares(world) && !lost.iter().any(|earlier| earlier.is_ordered_with(&change)) {
                change.apply(&mut self.durable);
            } else {
                lost.push(change);
            }
        }
        self.visible = self.durable.clone();
        !lost.is_empty()
    }
}
