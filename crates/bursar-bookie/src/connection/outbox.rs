//! Replies on their way to the socket.

use std::io;

use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::budget::{Allowance, Budget};

const BASE_BYTES: usize = 32 << 10;
/// Nothing more is served or read until this much has been sent.
const FULL_BYTES: usize = 256 << 10;

pub(super) struct Outbox {
    pub bytes: Vec<u8>,
    sent: usize,
    allowance: Allowance,
}

impl Outbox {
    pub fn new(budget: &Budget) -> Self {
        Self { bytes: Vec::new(), sent: 0, allowance: Allowance::new(&budget.replies, BASE_BYTES) }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn is_full(&mut self) -> bool {
        self.bytes.len() >= FULL_BYTES || !self.allowance.covers(self.bytes.len() + 1)
    }

    /// How much of `wanted` bytes the next reply may take.
    pub fn room(&mut self, wanted: usize) -> usize {
        let mut tries = [wanted, wanted.min(FULL_BYTES)].into_iter();
        tries.find(|bytes| self.allowance.covers(self.bytes.len() + bytes)).unwrap_or(BASE_BYTES)
    }

    /// Sends some. Safe to cancel.
    pub async fn send(&mut self, socket: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        match socket.write(&self.bytes[self.sent..]).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            sent => self.sent += sent,
        }
        if self.sent == self.bytes.len() {
            self.sent = 0;
            self.bytes.clear();
            // One entry is sent whatever its size, so the buffer may have outgrown its allowance.
            self.bytes.shrink_to(2 * self.allowance.bytes());
        }
        Ok(())
    }

    pub fn is_leasing(&self) -> bool {
        self.allowance.is_leasing()
    }

    /// Gives back the larger buffer.
    pub fn shrink(&mut self) {
        if self.is_empty() {
            self.bytes = Vec::new();
            self.allowance.release();
        }
    }
}
