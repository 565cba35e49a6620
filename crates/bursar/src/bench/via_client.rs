//! The load through the client, as an application would send it.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use bursar_client::{Client, Error, LedgerId, Receipt, Writer};
use bursar_metadata::Quorum;
use futures::{FutureExt, TryStreamExt};

use super::payloads::Payloads;
use super::report::{Phase, save_ids};
use super::{Load, for_each};

/// The latency phase ends at whichever comes first.
const LONE_ADDS: u64 = 2000;
const LONE_ADDS_US: u64 = 2_000_000;
/// How many adds share one look at the clock.
const STRIDE: usize = 64;

pub async fn run(client: &Client, quorum: Quorum, load: &Load) -> Result<()> {
    let create = || client.create().quorum(quorum.ensemble, quorum.write, quorum.ack).into_future();
    let writers = for_each(0..load.ledgers, |_| create()).await?;
    let ids: Vec<_> = writers.iter().map(Writer::id).collect();
    let payloads = Payloads::new(load.size);

    let outcome = async {
        add(&writers, &payloads, load).await?;
        for_each(writers, Writer::close).await?;
        if !load.no_read {
            read(client, &ids, &payloads, load).await?;
        }
        let writer = create().await?;
        let (id, outcome) = (writer.id(), add_alone(writer, &payloads, load).await);
        outcome.and(client.delete(id).await.map_err(Into::into))?;
        load.keep.as_ref().map_or(Ok(()), |path| save_ids(path, &ids))
    };
    let outcome = outcome.await;
    if outcome.is_ok() && load.keep.is_some() {
        return outcome;
    }
    outcome.and(for_each(ids, |id| client.delete(id)).await.map(drop))
}

async fn add(writers: &[Writer], payloads: &Payloads, load: &Load) -> Result<()> {
    let adds = (0..).flat_map(|entry| writers.iter().map(move |writer| (writer, entry)));
    let mut adds = adds.take(load.count as usize);
    let mut in_flight = VecDeque::<(Receipt, u64)>::new();
    let mut phase = Phase::begin("add");
    loop {
        let room = load.window as usize - in_flight.len();
        let (now_us, before) = (phase.now_us(), in_flight.len());
        for (writer, entry) in adds.by_ref().take(room.min(STRIDE)) {
            let receipt = writer.send(payloads.payload(writer.id(), entry)).await;
            in_flight.push_back((receipt.map_err(Error::from)?, now_us));
        }
        if in_flight.len() == before {
            let Some((receipt, sent_us)) = in_flight.pop_front() else { break };
            receipt.await.map_err(Error::from)?;
            phase.record(sent_us, phase.now_us());
        }
        let now_us = phase.now_us();
        while let Some((receipt, sent_us)) = in_flight.front_mut()
            && let Some(outcome) = receipt.now_or_never()
        {
            outcome.map_err(Error::from)?;
            phase.record(*sent_us, now_us);
            in_flight.pop_front();
        }
    }
    phase.end(load.count, load.size, load.json)
}

async fn read(client: &Client, ids: &[LedgerId], payloads: &Payloads, load: &Load) -> Result<()> {
    let readers = for_each(ids, |&id| client.open(id).into_future()).await?;
    let phase = Phase::begin("read");
    for (index, reader) in readers.iter().enumerate() {
        let (id, mut entries, mut next) = (reader.id(), reader.read(0..), 0);
        while let Some(entry) = entries.try_next().await? {
            let is_right = entry.payload == payloads.payload(id, next);
            ensure!(is_right, "entry {next} of ledger {id} is not what was written");
            next += 1;
        }
        let written = load.entries_of(index);
        ensure!(next == written, "ledger {id} has {next} entries, but {written} were written");
    }
    phase.end(load.count, load.size, load.json)
}

/// Each add waits for the one before.
async fn add_alone(writer: Writer, payloads: &Payloads, load: &Load) -> Result<()> {
    let mut phase = Phase::begin("latency");
    let (mut count, mut now_us) = (0, 0);
    while count < LONE_ADDS.min(load.count) && now_us < LONE_ADDS_US {
        writer.append(payloads.payload(writer.id(), count)).await.map_err(Error::from)?;
        let sent_us = std::mem::replace(&mut now_us, phase.now_us());
        phase.record(sent_us, now_us);
        count += 1;
    }
    phase.end(count, load.size, load.json)?;
    writer.close().await?;
    Ok(())
}
