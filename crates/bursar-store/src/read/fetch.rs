//! Reads a window from disk: finds the entries' records, then reads and verifies them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bursar_protocol::{EntryId, LedgerId, Status};
use bytes::Bytes;
use futures::future::join_all;

use super::windows::Window;
use crate::catalog::Holdings;
use crate::disk::{BLOCK_BYTES, File};
use crate::format::footer::Extent;
use crate::format::record;
use crate::index::Slot;
use crate::store::Shared;

/// A window is read by up to this many threads.
const MAX_JOBS: usize = 8;
const MAX_SPAN_BYTES: u32 = 256 << 10;
const ENTRY_OVERHEAD_BYTES: usize = size_of::<(EntryId, Bytes)>();

/// Copies of a ledger's entries, each with the index of its file.
#[derive(Default)]
pub(super) struct Copies {
    files: Vec<Arc<dyn File>>,
    pub slots: Vec<(usize, Slot)>,
    /// An index that may hold the first entry asked for could not be read.
    incomplete: bool,
}

/// Where a ledger is, as of one moment.
pub(super) struct Located {
    pub holdings: Holdings,
    /// Those in unsealed segments.
    pub copies: Copies,
}

impl Shared {
    /// Finds a ledger's extents, and the unsealed slots that `choose` picks from each segment.
    pub(super) async fn locate(
        self: &Arc<Self>,
        ledger: LedgerId,
        choose: impl Fn(&crate::index::Part) -> &[Slot],
    ) -> Result<Located, Status> {
        let (mut copies, marks) = (Copies::default(), self.marks());
        let facts = {
            let recent = self.recent.read();
            let facts = recent.facts(ledger);
            for (file, part) in recent.unsealed(ledger) {
                if facts.covers(&part.facts) {
                    copies
                        .slots
                        .extend(choose(part).iter().map(|slot| (copies.files.len(), *slot)));
                    copies.files.push(file.clone());
                }
            }
            facts
        };
        let mut holdings = self.holdings(ledger, &self.read_threads).await?;
        holdings.merge(&facts, &[], |_| ());
        holdings.extents.retain(|extent| extent.count > 0);
        if !holdings.facts.is_live() {
            return Err(self.miss(marks, &holdings.facts));
        }
        if !holdings.facts.covers(&facts) {
            copies = Copies::default();
        }
        Ok(Located { holdings, copies })
    }

    /// Adds the slots that sealed segments have from `first` on: about `bytes` of them, and
    /// always every copy of `first` itself.
    async fn add_sealed_copies(
        self: &Arc<Self>,
        ledger: LedgerId,
        mut copies: Copies,
        mut extents: Vec<Extent>,
        first: EntryId,
        bytes: usize,
    ) -> Copies {
        extents.retain(|extent| extent.last >= first);
        if extents.is_empty() {
            return copies;
        }
        extents.sort_unstable_by_key(|extent| (extent.first, extent.segment));
        extents.dedup();
        let shared = self.clone();
        let job = async move {
            let mut total = 0;
            for extent in &extents {
                if total >= bytes && extent.first > first {
                    break;
                }
                let mut taken = 0;
                let outcome = async {
                    copies.files.push(shared.sealed.file(extent.segment).await?);
                    let take = |slot: Slot| {
                        copies.slots.push((copies.files.len() - 1, slot));
                        taken += slot.len as usize;
                        taken < bytes && (total + taken < bytes || extent.first <= first)
                    };
                    shared.sealed.slots(ledger, extent, first, take).await
                };
                if let Err(error) = outcome.await {
                    // A segment that is not found was compacted just now.
                    if error.kind() != io::ErrorKind::NotFound {
                        tracing::error!(segment = extent.segment, %error, "cannot read an index");
                    }
                    copies.incomplete |= extent.first <= first;
                }
                total += taken;
            }
            copies
        };
        self.run_read(job).await
    }

    /// A window of about `bytes` that starts at `first`, or with `exact` unset at the next entry
    /// held.
    pub(super) async fn fetch(
        self: Arc<Self>,
        ledger: LedgerId,
        first: EntryId,
        bytes: usize,
        exact: bool,
    ) -> Result<Arc<Window>, Status> {
        self.despite_compaction(|| self.fetch_once(ledger, first, bytes, exact)).await
    }

    /// Repeats a read that failed while its segments may have been replaced.
    pub(super) async fn despite_compaction<T, F>(&self, read: impl Fn() -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        loop {
            let retirements = self.catalog.retirements();
            match read().await {
                Err(Status::Io) if self.catalog.retirements() != retirements => {}
                outcome => return outcome,
            }
        }
    }

    async fn fetch_once(
        self: &Arc<Self>,
        ledger: LedgerId,
        first: EntryId,
        bytes: usize,
        exact: bool,
    ) -> Result<Arc<Window>, Status> {
        let (epoch, marks) = (self.windows.epoch(), self.marks());
        let _memory = self.reserve_for_reading(bytes).await;
        let Located { holdings, copies } = self
            .locate(ledger, |part| {
                let slots = part.slots_from(first);
                let mut total = 0;
                let wanted = slots.iter().take_while(|slot| {
                    let room = total < bytes;
                    total += slot.len as usize;
                    room
                });
                &slots[..wanted.count()]
            })
            .await?;
        let mut copies =
            self.add_sealed_copies(ledger, copies, holdings.extents, first, bytes).await;
        if let Some(next) = self.windows.next_start(ledger, first) {
            copies.slots.retain(|(_, slot)| slot.entry < next);
        }
        copies.slots.sort_by_key(|(_, slot)| slot.entry);
        if copies.slots.first().is_none_or(|(_, slot)| exact && slot.entry != first) {
            return Err(if copies.incomplete {
                Status::Io
            } else {
                self.miss(marks, &holdings.facts)
            });
        }

        let (spans, weight) = plan(&copies, bytes);
        // A single entry may be larger than what was reserved for it.
        let _memory = match weight > 2 * bytes {
            true => {
                drop(_memory);
                self.reserve_for_reading(weight).await
            }
            false => _memory,
        };
        let gives_way = self.pace.applies_to(weight);
        let jobs = weight.div_ceil(MAX_SPAN_BYTES as usize);
        let jobs = if gives_way { jobs } else { jobs.max(spans.len() / 4).min(MAX_JOBS) };
        let job_bytes = weight / jobs;
        let jobs = spans.chunks(spans.len().div_ceil(jobs)).map(|spans| async move {
            let read = self.run_read(read_spans(ledger, spans.to_vec()));
            if gives_way { self.pace.give_way(job_bytes, read).await } else { read.await }
        });
        let mut entries: Vec<_> = join_all(jobs).await.into_iter().flatten().collect();
        entries.dedup_by_key(|(entry, _)| *entry);
        if entries.first().is_none_or(|(entry, _)| exact && *entry != first) {
            self.report_rot(ledger, copies.slots[0].1.entry);
            return Err(Status::Io);
        }
        let has_sequel = AtomicBool::new(weight >= bytes);
        let window = Arc::new(Window { entries, lac: holdings.facts.lac, weight, has_sequel });
        self.stats.read_ahead.record(window.entries.len() as u64, 1);
        self.windows.insert(ledger, &window, epoch);
        Ok(window)
    }
}

/// Records that one disk read covers.
#[derive(Clone)]
struct Span {
    file: Arc<dyn File>,
    slots: Vec<Slot>,
}

/// Groups sorted copies into reads until they would take `bytes` of memory, and says how much
/// they take.
fn plan(copies: &Copies, bytes: usize) -> (Vec<Span>, usize) {
    let mut spans: Vec<Span> = Vec::new();
    let mut weight = 0;
    let mut previous: Option<(usize, Slot)> = None;
    for &(file, slot) in &copies.slots {
        // Copies of one entry stay together, in case the first has rotted.
        if weight >= bytes && previous.is_some_and(|(_, before)| before.entry != slot.entry) {
            break;
        }
        let gap = previous.filter(|(same, _)| *same == file).and_then(|(_, at)| at.gap_to(&slot));
        match spans.last_mut().zip(gap) {
            Some((span, gap)) if slot.end() - span.slots[0].offset <= MAX_SPAN_BYTES => {
                span.slots.push(slot);
                weight += gap as usize;
            }
            _ => {
                spans.push(Span { file: copies.files[file].clone(), slots: vec![slot] });
                weight += 2 * BLOCK_BYTES;
            }
        }
        weight += slot.len as usize + ENTRY_OVERHEAD_BYTES;
        previous = Some((file, slot));
    }
    (spans, weight)
}

/// The entries that are intact.
async fn read_spans(ledger: LedgerId, spans: Vec<Span>) -> Vec<(EntryId, Bytes)> {
    let mut entries = Vec::with_capacity(spans.iter().map(|span| span.slots.len()).sum());
    for Span { file, slots } in spans {
        if let Err(error) = read_records(&*file, ledger, &slots, &mut entries).await {
            tracing::error!(ledger, entry = slots[0].entry, %error, "cannot read from disk");
            // A bad sector further on must not take the first entry with it.
            if slots.len() > 1 {
                let _ = read_records(&*file, ledger, &slots[..1], &mut entries).await;
            }
        }
    }
    entries
}

async fn read_records(
    file: &dyn File,
    ledger: LedgerId,
    slots: &[Slot],
    entries: &mut Vec<(EntryId, Bytes)>,
) -> io::Result<()> {
    let start = slots[0].offset as usize / BLOCK_BYTES * BLOCK_BYTES;
    let end = (slots[slots.len() - 1].end() as usize).next_multiple_of(BLOCK_BYTES);
    let blocks = file.read_at(start as u64, end - start).await?;
    for slot in slots {
        let (from, to) = (slot.offset as usize - start, slot.end() as usize - start);
        if blocks.get(from..to).is_some_and(|bytes| record::holds_entry(bytes, ledger, slot.entry))
        {
            entries.push((slot.entry, blocks.slice(from + record::HEADER_BYTES..to)));
        } else {
            tracing::debug!(ledger, entry = slot.entry, "a copy of an entry is damaged");
        }
    }
    Ok(())
}
