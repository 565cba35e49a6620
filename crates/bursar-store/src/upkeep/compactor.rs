//! Rewrites sealed segments: to free what dropped ledgers held, to merge small ones, to replace a
//! damaged footer, and to empty a directory that is being retired.
//!
//! The new segment's footer names those that it replaces. They are removed only once it is
//! durable, and a start that finds both finishes the job.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::output::{Output, PIECE_BYTES};
use super::records::Live;
use super::unless_full;
use crate::catalog::Usage;
use crate::error::DiskError;
use crate::format::footer::Summary;
use crate::format::{SegmentId, SegmentName, record};
use crate::journal::Journal;
use crate::space::{Claim, Role};
use crate::store::Shared;

const IDLE: Duration = Duration::from_secs(1);
/// A segment with less than this share live is compacted, which bounds the disk at 1.7 times the
/// live bytes.
const SPARSE: f64 = 0.6;
const SPARSE_WHEN_FULL: f64 = 0.95;
/// This many segments of under an eighth of the usual size are merged.
const SMALL_SEGMENTS: usize = 16;
const MAX_VICTIMS: usize = 64;
/// While adds are arriving, work goes in pieces this small, with this many times as long between.
const GENTLE_PIECE_BYTES: usize = 256 << 10;
const GENTLE_REST: u32 = 2;
const UNREADABLE_RETRY: Duration = Duration::from_secs(600);

pub(crate) async fn run(shared: Arc<Shared>) -> Result<(), DiskError> {
    let mut compactor = Compactor { shared: &shared, unreadable: BTreeMap::new(), batches: 0 };
    loop {
        if unless_full(compactor.step().await)? == Some(true) {
            // Lets a stop come between two compactions.
            tokio::task::yield_now().await;
        } else {
            shared.compaction.note_idle();
            sleep(IDLE).await;
        }
    }
}

struct Compactor<'a> {
    shared: &'a Shared,
    /// Segments that are left alone until then.
    unreadable: BTreeMap<SegmentId, Instant>,
    batches: u64,
}

impl Compactor<'_> {
    /// False if there is nothing that can be done now.
    async fn step(&mut self) -> Result<bool, DiskError> {
        let shared = self.shared;
        let segments = shared.catalog.segments();
        shared.tend_space().await;
        shared.journals.iter().for_each(Journal::nudge);
        shared.save_manifest().await?;
        if !shared.catalog.has_drops() && self.choose(&segments).is_empty() {
            return Ok(false);
        }
        // Only segments that the table lists may be replaced, or a start could not tell them
        // from lost ones.
        let segments = {
            let mut catalog = shared.catalog.edit().await;
            shared.checkpoint(&mut catalog).await?;
            shared.catalog.segments()
        };
        let victims = self.choose(&segments);
        let compact = self.compact(victims.clone());
        Ok(!victims.is_empty() && shared.record_compaction(&segments, &victims, compact).await?)
    }

    /// The emptiest first, up to one segment's worth of live bytes.
    fn choose(&mut self, segments: &BTreeMap<SegmentId, Usage>) -> Vec<(SegmentId, u64)> {
        let Shared { space, sealed, compaction, .. } = self.shared;
        self.unreadable.retain(|_, until| *until > Instant::now());
        let full = space.full.read(|full| *full);
        let sparse = compaction.threshold(if full { SPARSE_WHEN_FULL } else { SPARSE });
        let is_small = |usage: &Usage| usage.total < space.segment_bytes / 8;
        let merges = segments.values().filter(|usage| is_small(usage)).count() >= SMALL_SEGMENTS;
        let broken = sealed.broken();
        let mut due: Vec<_> = segments.iter().collect();
        due.retain(|(id, usage)| {
            let is_due = usage.live == 0
                || (usage.live as f64) < usage.total as f64 * sparse
                || merges && is_small(usage) && sparse >= SPARSE
                || broken.contains(id)
                || sealed.dir(**id).is_some_and(|dir| space.is_retiring(dir));
            is_due && !self.unreadable.contains_key(id)
        });
        due.sort_by_key(|(_, usage)| usage.live);
        // Dead segments go by themselves, since they need no room.
        let only_dead = due.first().is_some_and(|(_, usage)| usage.live == 0);
        let limit = if only_dead { 0 } else { space.segment_bytes };
        let mut total = 0;
        let fitting =
            due.iter().enumerate().take(MAX_VICTIMS).take_while(|(number, (_, usage))| {
                total += usage.live;
                total <= limit || *number == 0
            });
        fitting.map(|(_, (id, usage))| (**id, usage.live)).collect()
    }

    async fn compact(&mut self, chosen: Vec<(SegmentId, u64)>) -> Result<bool, DiskError> {
        let shared = self.shared;
        let (mut live, mut victims, mut bytes) = (Live::default(), Vec::new(), 0);
        for (segment, live_bytes) in chosen {
            match live.add(shared, segment).await {
                Ok(()) => {
                    victims.push(segment);
                    bytes += live_bytes;
                }
                Err(error) => self.set_aside(segment, &error),
            }
        }
        // A scan stood in for a footer, and may not have found all that the footer listed.
        let is_lossy = victims.iter().any(|victim| shared.sealed.broken().contains(victim));
        let report_damage = || shared.manifest.update(|manifest| manifest.marks.report_damage());
        if is_lossy {
            report_damage();
            shared.save_manifest().await?;
        }
        let mut replacement = None;
        if !live.facts.is_empty() {
            replacement = self.rewrite(&live, &victims, bytes).await?;
            if replacement.is_none() {
                return Ok(false);
            }
        }

        let mut catalog = shared.catalog.edit().await;
        match replacement {
            Some((name, summary)) => {
                catalog.add(name.id, &summary);
                // The catalog may have already forgotten a ledger that was dropped meanwhile.
                shared.note_recent_drops();
            }
            None => catalog.retire(&victims),
        }
        drop(live);
        if is_lossy {
            // Again, since an assessment that is under way has seen the old segment.
            report_damage();
        }
        shared.remove_replaced(&victims).await;
        shared.checkpoint(&mut catalog).await.map(|()| true)
    }

    async fn rewrite(
        &mut self,
        live: &Live,
        victims: &[SegmentId],
        bytes: u64,
    ) -> Result<Option<(SegmentName, Summary)>, DiskError> {
        let shared = self.shared;
        for (dir, _chosen) in shared.space.by_free_space(Role::Ledgers).await {
            if shared.space.make_room(dir, bytes, Claim::Urgent).await {
                let name = shared.new_segment_name();
                let Some(written) = self.copy(live, victims, dir, name).await.transpose() else {
                    shared.discard(dir, name).await;
                    return Ok(None);
                };
                let installed = shared.install(dir, name, written).await?;
                return Ok(installed.map(|summary| (name, summary)));
            }
        }
        shared.space.check_any(Role::Ledgers).map(|()| None)
    }

    /// `None` if a victim could not be read.
    async fn copy(
        &mut self,
        live: &Live,
        victims: &[SegmentId],
        dir: usize,
        name: SegmentName,
    ) -> io::Result<Option<Summary>> {
        let mut output = Output::create(self.shared, dir, name).await?;
        let mut ledgers = live.facts.iter().peekable();
        let piece_bytes = if self.must_yield() { GENTLE_PIECE_BYTES } else { PIECE_BYTES };
        for piece in live.pieces(piece_bytes) {
            let began = Instant::now();
            let records = match live.read(piece).await {
                Ok(records) => records,
                Err((file, error)) => {
                    self.set_aside(victims[file], &error);
                    return Ok(None);
                }
            };
            let mut records = records.iter();
            for copies in
                piece.chunk_by(|a, b| (a.ledger, a.slot.entry) == (b.ledger, b.slot.entry))
            {
                let (ledger, entry) = (copies[0].ledger, copies[0].slot.entry);
                while let Some((&id, facts)) = ledgers.next_if(|(id, _)| **id <= ledger) {
                    output.begin_ledger(id, facts);
                }
                let copies = records.by_ref().take(copies.len());
                match copies.filter(|copy| record::holds_entry(copy, ledger, entry)).last() {
                    Some(intact) => output.push(entry, intact),
                    None => {
                        self.shared.report_rot(ledger, entry);
                        output.push(entry, &record::rotten_entry(ledger, entry));
                    }
                }
            }
            output.flush(self.shared, || false).await?;
            if self.must_yield() {
                sleep(began.elapsed() * GENTLE_REST).await;
            }
        }
        ledgers.for_each(|(&ledger, facts)| output.begin_ledger(ledger, facts));
        output.finish(self.shared, victims.to_vec()).await.map(Some)
    }

    /// Whether adds have arrived since the last look, and there is room to wait for them.
    fn must_yield(&mut self) -> bool {
        let batches = self.shared.journals.iter().map(|journal| journal.synced_batch()).sum();
        std::mem::replace(&mut self.batches, batches) != batches
            && !self.shared.space.full.read(|full| *full)
    }

    fn set_aside(&mut self, segment: SegmentId, error: &io::Error) {
        tracing::error!(segment, %error, "cannot compact a segment, so it is kept");
        self.unreadable.insert(segment, Instant::now() + UNREADABLE_RETRY);
    }
}
