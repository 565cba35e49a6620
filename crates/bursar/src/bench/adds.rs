//! Adds, straight at one bookie.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bursar_protocol::{LedgerId, MasterKey, Op, Reply, Status};
use bursar_runtime::HashMap;

use super::Load;
use super::direct::Args;
use super::link::{Link, PATIENCE};
use super::payloads::Payloads;
use super::report::Phase;

/// When each add from the oldest unanswered one onwards was due. Replies come in any order.
#[derive(Default)]
struct InFlight {
    oldest: u64,
    due_us: VecDeque<Option<u64>>,
}

impl InFlight {
    fn take(&mut self, number: u64) -> Option<u64> {
        let due = self.due_us.get_mut(number.checked_sub(self.oldest)? as usize)?.take();
        while self.due_us.pop_front_if(|due| due.is_none()).is_some() {
            self.oldest += 1;
        }
        due
    }
}

pub fn run(link: &mut Link, ledgers: &[LedgerId], load: &Load, args: &Args) -> Result<()> {
    let (key, mut payloads) = (MasterKey::from_password(b""), Payloads::new(load.size));
    let indexes: HashMap<LedgerId, u64> = ledgers.iter().copied().zip(0..).collect();
    let mut ids = (0..).flat_map(|entry| ledgers.iter().map(move |&ledger| (ledger, entry)));
    let mut in_flight = InFlight::default();
    let (mut sent, mut acknowledged) = (0, 0);

    let mut phase = Phase::begin("add");
    while acknowledged < load.count {
        let now_us = phase.now_us();
        let mut wait = PATIENCE;
        while sent < load.count && sent - acknowledged < load.window && link.has_room() {
            // Paced latency counts from the plan, so that a stall cannot hide the adds it delays.
            let due_us = args.rate.map_or(now_us, |rate| sent * 1_000_000 / rate);
            if due_us > now_us {
                wait = Duration::from_micros(due_us - now_us);
                break;
            }
            let (ledger, entry) = ids.next().expect("there is a ledger");
            payloads.with_body(ledger, entry, |body| {
                let op =
                    Op::Add { ledger, entry, key, body, recovery: false, deferred_sync: false };
                link.queue(args.protocol.wire(sent), op);
            });
            in_flight.due_us.push_back(Some(due_us));
            sent += 1;
        }

        link.exchange(wait)?;
        let now_us = phase.now_us();
        link.drain(|response| {
            let status = response.status;
            ensure!(status == Status::Ok, "the bookie refused an add: {status:?}");
            let Reply::Add { ledger, entry } = response.reply else {
                bail!("the bookie answered an add with something else");
            };
            let number = entry.checked_mul(load.ledgers).zip(indexes.get(&ledger));
            let due_us = number.and_then(|(row, &index)| in_flight.take(row.checked_add(index)?));
            phase.record(due_us.context("the bookie answered an add that was not sent")?, now_us);
            acknowledged += 1;
            Ok(())
        })?;
    }
    phase.end(load.count, load.size, load.json)
}
