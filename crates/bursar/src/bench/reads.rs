//! Reads, straight at one bookie: each ledger in order, comparing every byte.

use anyhow::{Context, Result, bail, ensure};
use bursar_protocol::{Bodies, EntryId, LedgerId, Op, Reply, Status};
use bursar_runtime::HashMap;

use super::direct::Args;
use super::link::{Link, PATIENCE};
use super::payloads::Payloads;
use super::report::Phase;

const BATCH_BYTES: u64 = 4 << 20;

/// Consecutive entries of a ledger.
#[derive(Clone, Copy)]
pub struct Span {
    pub ledger: LedgerId,
    pub first: EntryId,
    pub count: u64,
}

impl Span {
    fn pieces(self, most: u64) -> impl Iterator<Item = Self> {
        let end = self.first + self.count;
        let piece = move |first| Self { first, count: most.min(end - first), ..self };
        (self.first..end).step_by(most as usize).map(piece)
    }
}

pub fn run(link: &mut Link, spans: &[Span], size: u64, args: &Args, json: bool) -> Result<()> {
    let payloads = Payloads::new(size);
    let mut unasked = spans.iter().flat_map(|span| span.pieces(args.batch.unwrap_or(1).into()));
    // A bookie may answer a batch in part.
    let mut remainders = Vec::new();
    let mut in_flight = HashMap::<(LedgerId, EntryId), (Span, u64)>::default();
    let (mut asked, mut verified) = (0, 0);
    let total = spans.iter().map(|span| span.count).sum();

    let mut phase = Phase::begin("read");
    while verified < total {
        let now_us = phase.now_us();
        while in_flight.len() < args.read_window as usize
            && link.has_room()
            && let Some(span) = remainders.pop().or_else(|| unasked.next())
        {
            let (ledger, first, fence) = (span.ledger, Some(span.first), None);
            let op = if args.batch.is_some() {
                let (max_count, max_bytes) = (span.count as u32, BATCH_BYTES);
                Op::BatchRead { ledger, first, request_id: asked, max_count, max_bytes, fence }
            } else {
                Op::Read { ledger, entry: first, fence }
            };
            link.queue(args.protocol.wire(asked), op);
            in_flight.insert((ledger, span.first), (span, now_us));
            asked += 1;
        }

        link.exchange(PATIENCE)?;
        let now_us = phase.now_us();
        link.drain(|response| {
            let (ledger, first, single, batch) = match response.reply {
                Reply::Read { ledger, entry: Some(entry), body, .. } => {
                    (ledger, entry, Some(body), Bodies::Framed(&[]))
                }
                Reply::BatchRead { ledger, first: Some(first), entries, .. } => {
                    (ledger, first, None, entries)
                }
                _ => bail!("the bookie answered a read with something else"),
            };
            let status = response.status;
            ensure!(status == Status::Ok, "reading entry {first} of ledger {ledger}: {status:?}");
            let (span, asked_us) =
                in_flight.remove(&(ledger, first)).context("the bookie answered no open read")?;
            phase.record(asked_us, now_us);

            let mut count = 0;
            for body in single.into_iter().chain(batch.iter()) {
                let entry = first + count;
                let is_right = count < span.count && payloads.is_body(ledger, entry, body);
                ensure!(is_right, "entry {entry} of ledger {ledger} is not what was written");
                count += 1;
            }
            ensure!(count > 0, "the bookie sent an empty batch of ledger {ledger}");
            if count < span.count {
                remainders.push(Span { ledger, first: first + count, count: span.count - count });
            }
            verified += count;
            Ok(())
        })?;
    }
    phase.end(total, size, json)
}
