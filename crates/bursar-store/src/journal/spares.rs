//! Large buffers that the tail cache has let go of. New ones would have to be zeroed by the kernel,
//! on the journal's thread and while its disk stands idle.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::blocks::{Blocks, LARGE_BYTES};

/// Under load, batches take turns at two sizes.
const KEPT: usize = 2;

#[derive(Clone, Default)]
pub(super) struct Spares(Arc<Mutex<VecDeque<Blocks>>>);

impl Spares {
    /// An empty buffer with room for `bytes`.
    pub fn take(&self, bytes: usize) -> Blocks {
        let fits = |spare: &Blocks| (bytes..=2 * bytes).contains(&spare.capacity());
        let mut spares = self.0.lock();
        let spare = spares.iter().position(fits).and_then(|at| spares.remove(at));
        drop(spares);
        spare.unwrap_or_else(|| Blocks::with_capacity(bytes))
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    /// Freezes `blocks`, which come back once nothing refers to them.
    pub fn lend(&self, blocks: Blocks) -> Bytes {
        match blocks.capacity() > LARGE_BYTES {
            true => Bytes::from_owner(Lent(Some(blocks), self.clone())),
            false => blocks.freeze(),
        }
    }
}

/// `None` only while dropping.
struct Lent(Option<Blocks>, Spares);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        self.0.as_deref().expect("held until dropped")
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let mut blocks = self.0.take().expect("held until dropped");
        blocks.resize(0);
        let mut spares = self.1.0.lock();
        spares.push_front(blocks);
        spares.truncate(KEPT);
    }
}
