//! Replies to adds, held back until their entries are synced.
//!
//! Refusals queue here too. Version 2 matches replies by ledger and entry alone, so an "ok" that
//! changed places with a "fenced" would be taken for the other request's.

use std::collections::VecDeque;

use bursar_protocol::{FRAME_PREFIX_BYTES, Response, Status, frame_len};
use bursar_store::{Store, Ticket};

use super::meter::Meter;
use crate::budget::{Allowance, Budget};

const BASE_BYTES: usize = 8 << 10;
/// Some 37,000 adds in flight on one connection.
const FULL_BYTES: usize = 1 << 20;

pub(super) struct Acks {
    encoded: Vec<u8>,
    /// What each stretch of `encoded` waits for, its length, and how many replies it has.
    stretches: VecDeque<(Option<Ticket>, usize, u64)>,
    allowance: Allowance,
}

impl Acks {
    pub fn new(budget: &Budget) -> Self {
        let allowance = Allowance::new(&budget.parked, BASE_BYTES);
        Self { encoded: Vec::new(), stretches: VecDeque::new(), allowance }
    }

    #[inline]
    pub fn push(&mut self, response: &Response<'_>, after: Option<Ticket>) {
        let start = self.encoded.len();
        response.encode(&mut self.encoded);
        let len = self.encoded.len() - start;
        match self.stretches.back_mut() {
            Some((last, bytes, adds)) if *last == after => {
                (*bytes, *adds) = (*bytes + len, *adds + 1)
            }
            _ => self.stretches.push_back((after, len, 1)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    pub fn is_full(&mut self) -> bool {
        self.encoded.len() >= FULL_BYTES || !self.allowance.covers(self.encoded.len())
    }

    pub fn awaited(&self) -> Option<Ticket> {
        self.stretches.front()?.0
    }

    /// Moves the replies that are due to `out`.
    pub fn release(&mut self, store: &Store, out: &mut Vec<u8>, meter: &mut Meter) {
        let mut released = 0;
        while let Some(&(after, len, adds)) = self.stretches.front()
            && let Some(outcome) = after.map_or(Some(Ok(())), |ticket| store.outcome(ticket))
        {
            let replies = &self.encoded[released..released + len];
            match outcome {
                Ok(()) => out.extend_from_slice(replies),
                Err(status) => restate(replies, status, out),
            }
            meter.adds_released(adds, after.is_some() && outcome.is_ok());
            released += len;
            self.stretches.pop_front();
        }
        self.encoded.drain(..released);
    }

    pub fn is_leasing(&self) -> bool {
        self.allowance.is_leasing()
    }

    /// Gives back what is not in use.
    pub fn tidy(&mut self) {
        self.encoded.shrink_to_fit();
        self.allowance.release();
    }
}

fn restate(mut replies: &[u8], status: Status, out: &mut Vec<u8>) {
    while let Ok(Some(len)) = frame_len(replies, usize::MAX) {
        let response = Response::decode(&replies[FRAME_PREFIX_BYTES..len]).expect("we encoded it");
        Response { status, ..response }.encode(out);
        replies = &replies[len..];
    }
}
