//! Requests that could not be answered at once. Each ledger has a lane for adds and one for the
//! rest, and a lane is served in order. So a ledger that waits holds up no other, reads hold up
//! no adds, and a plain read's "absent" cannot be taken for a later fencing read's.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use bursar_protocol::LedgerId;
use bursar_runtime::HashMap;
use bytes::Bytes;
use tokio::time::Instant;

use crate::budget::{Allowance, Budget};

const BASE_BYTES: usize = 16 << 10;
const FRAME_OVERHEAD_BYTES: usize = 64;
/// A lane, and the future that it waits on.
const LANE_OVERHEAD_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Lane {
    Adds(LedgerId),
    Others(LedgerId),
}

pub(super) struct Lanes {
    /// Each with when it came off the socket.
    frames: HashMap<Lane, VecDeque<(Bytes, Instant)>>,
    bytes: usize,
    allowance: Allowance,
}

impl Lanes {
    pub fn new(budget: &Budget) -> Self {
        let allowance = Allowance::new(&budget.parked, BASE_BYTES);
        Self { frames: HashMap::default(), bytes: 0, allowance }
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    #[inline]
    pub fn has(&self, lane: Lane) -> bool {
        !self.frames.is_empty() && self.frames.contains_key(&lane)
    }

    /// True if this opens the lane, which the caller must then get served.
    pub fn park(&mut self, lane: Lane, frame: &[u8], arrived: Instant) -> bool {
        let entry = self.frames.entry(lane);
        let opens = matches!(entry, Entry::Vacant(_));
        entry.or_default().push_back((Bytes::copy_from_slice(frame), arrived));
        self.bytes += frame.len() + FRAME_OVERHEAD_BYTES + usize::from(opens) * LANE_OVERHEAD_BYTES;
        opens
    }

    pub fn front(&self, lane: Lane) -> Option<(Bytes, Instant)> {
        self.frames.get(&lane)?.front().cloned()
    }

    pub fn pop(&mut self, lane: Lane) {
        let frames = self.frames.get_mut(&lane).expect("the lane is open");
        self.bytes -=
            frames.pop_front().expect("open lanes are not empty").0.len() + FRAME_OVERHEAD_BYTES;
        if frames.is_empty() {
            self.frames.remove(&lane);
            self.bytes -= LANE_OVERHEAD_BYTES;
        }
        if self.frames.is_empty() {
            self.frames.shrink_to(16);
            self.allowance.release();
        }
    }

    /// Whether the connection must stop reading until some of these are served.
    pub fn is_full(&mut self) -> bool {
        !self.allowance.covers(self.bytes)
    }
}
