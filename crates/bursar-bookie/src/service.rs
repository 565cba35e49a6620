//! The answer to every request but an add.

use std::path::PathBuf;
use std::sync::Arc;

use bursar_protocol::{
    Bodies, EntryId, LedgerId, MasterKey, NO_AUTH_NEEDED, Op, Reply, Request, Response, Status,
    Token, entry_list,
};
use bursar_runtime::{Env, HashMap, Watched};
use bursar_store::disk::{Disk, Volume};
use bursar_store::{Limit, Store};
use bytes::Bytes;

use crate::admission::Admission;
use crate::budget::Budget;
use crate::metrics::Metrics;
use crate::upkeep::forced::ForcedCollection;

/// What a batch read's reply has before its entries, length prefix included.
const BATCH_HEADER_BYTES: usize = 36;

/// All that a bookie's connections share.
pub(crate) struct Service {
    pub store: Store,
    pub admission: Admission,
    pub budget: Budget,
    pub env: Env,
    pub disk: Arc<dyn Disk>,
    pub ledger_dirs: Vec<PathBuf>,
    pub max_frame_bytes: usize,
    pub read_only: Arc<Watched<bool>>,
    pub stopping: Watched<bool>,
    pub metrics: Arc<Metrics>,
    pub forced_collection: Arc<ForcedCollection>,
}

/// What was found for a request. A field that its reply lacks is ignored.
#[derive(Default)]
pub(crate) struct Found {
    pub entries: Vec<Bytes>,
    pub lac: Option<EntryId>,
    /// When a long poll saw that the LAC had moved.
    lac_updated_ms: Option<u64>,
    /// An explicit LAC or an entry list.
    other: Bytes,
    space: (u64, u64),
}

impl Service {
    pub fn is_read_only(&self) -> bool {
        self.read_only.read(|read_only| *read_only)
    }

    /// How much a read may return.
    pub fn limit(&self, op: &Op<'_>) -> Limit {
        let Op::BatchRead { max_count, max_bytes, .. } = *op else { return Limit::ONE };
        let or_all = |limit: u64| if limit == 0 { usize::MAX } else { limit as usize };
        let bytes = or_all(max_bytes).min(self.max_frame_bytes);
        Limit { entries: or_all(max_count.into()), bytes: bytes.saturating_sub(BATCH_HEADER_BYTES) }
    }

    /// Does what is asked. Every request here is safe to repeat.
    pub async fn perform(&self, request: &Request<'_>, found: &mut Found) -> Result<(), Status> {
        let limit = self.limit(&request.op);
        match request.op {
            Op::Read { ledger, entry: first, fence }
            | Op::BatchRead { ledger, first, fence, .. } => {
                self.read(ledger, first, fence, limit, found).await
            }
            Op::LongPoll { ledger, entry, piggyback: false, .. } => {
                self.read(ledger, entry, None, limit, found).await
            }
            Op::LongPoll { entry: Some(_), .. } => Err(Status::BadRequest),
            Op::LongPoll { ledger, previous_lac, .. } => {
                self.read_after(ledger, previous_lac, found).await
            }
            Op::WriteLac { .. } if self.is_read_only() => Err(Status::ReadOnly),
            Op::WriteLac { key, body, .. } => self.store.write_lac(key, body).await,
            Op::ReadLac { ledger } => self.read_lac(ledger, found).await,
            Op::Force { ledger } => self.store.force(ledger).await,
            Op::ListEntries { ledger } => {
                found.other = self.entry_list(ledger).await?.into();
                Ok(())
            }
            Op::BookieInfo { .. } => {
                found.space = self.space().await?;
                Ok(())
            }
            Op::Auth { .. } => Ok(()),
            Op::Refused { status, .. } => Err(status),
            Op::StartTls | Op::Add { .. } => Err(Status::BadRequest),
        }
    }

    async fn read(
        &self,
        ledger: LedgerId,
        first: Option<EntryId>,
        fence: Option<MasterKey>,
        limit: Limit,
        found: &mut Found,
    ) -> Result<(), Status> {
        if let Some(key) = fence {
            self.store.fence(ledger, key).await?;
        }
        let first = match first {
            Some(first) => first,
            None => self.store.last_entry(ledger).await?,
        };
        found.lac = self.store.read(ledger, first, limit, &mut found.entries).await?;
        Ok(())
    }

    /// The LAC, and the entry after `previous` if it is confirmed and held.
    async fn read_after(
        &self,
        ledger: LedgerId,
        previous: Option<EntryId>,
        found: &mut Found,
    ) -> Result<(), Status> {
        found.lac = self.store.facts(ledger).await?.lac;
        if found.lac > previous {
            found.lac_updated_ms = Some(self.env.unix_millis());
            match self.store.read(ledger, next(previous), Limit::ONE, &mut found.entries).await {
                Ok(_) | Err(Status::NoEntry) => {}
                Err(status) => return Err(status),
            }
        }
        Ok(())
    }

    async fn read_lac(&self, ledger: LedgerId, found: &mut Found) -> Result<(), Status> {
        let as_java = |status| if status == Status::NoLedger { Status::NoEntry } else { status };
        found.other =
            self.store.facts(ledger).await.map_err(as_java)?.explicit_lac.unwrap_or_default();
        match self.read(ledger, None, None, Limit::ONE, found).await {
            Err(Status::NoEntry) if !found.other.is_empty() => Ok(()),
            outcome => outcome.map_err(as_java),
        }
    }

    /// An error if the list would not fit in a frame.
    async fn entry_list(&self, ledger: LedgerId) -> Result<Vec<u8>, Status> {
        let (mut list, mut last) = (entry_list::Encoder::default(), None);
        while list.bytes() + 64 < self.max_frame_bytes {
            let ids = self.store.entry_ids(ledger, next(last)).await?;
            last = ids.last().copied();
            list.extend(ids);
            if last.is_none() {
                return Ok(list.finish());
            }
        }
        Err(Status::Io)
    }

    /// Total and free bytes, counting each file system once.
    async fn space(&self) -> Result<(u64, u64), Status> {
        let (disk, dirs) = (self.disk.clone(), self.ledger_dirs.clone());
        let measure = async move {
            let mut volumes = HashMap::<u64, Volume>::default();
            for dir in dirs {
                let volume = disk.volume(&dir).await.map_err(|_| Status::Io)?;
                volumes.insert(volume.id, volume);
            }
            let sum = |bytes: fn(&Volume) -> u64| volumes.values().map(bytes).sum();
            Ok((sum(|volume| volume.total_bytes), sum(|volume| volume.free_bytes)))
        };
        self.env.run_blocking(measure).await
    }
}

fn next(entry: Option<EntryId>) -> EntryId {
    entry.map_or(0, |entry| entry.saturating_add(1))
}

/// Appends the response to `request`.
pub(crate) fn respond(request: &Request<'_>, status: Status, found: &Found, out: &mut Vec<u8>) {
    let ok = status == Status::Ok;
    let (entries, other) =
        if ok { (&found.entries[..], &found.other[..]) } else { (&[][..], &[][..]) };
    let body = entries.first().map_or(&[][..], |body| body);
    let max_lac = ok.then_some(found.lac);
    let reply = match request.op {
        Op::Add { ledger, entry, .. } => Reply::Add { ledger, entry },
        Op::Read { ledger, entry, fence } => {
            let max_lac = max_lac.filter(|_| fence.is_none());
            Reply::Read { ledger, entry, body, max_lac, lac_updated_ms: None }
        }
        Op::LongPoll { ledger, entry, previous_lac, piggyback, .. } => {
            let entry =
                if piggyback && !body.is_empty() { Some(next(previous_lac)) } else { entry };
            Reply::Read { ledger, entry, body, max_lac, lac_updated_ms: found.lac_updated_ms }
        }
        Op::BatchRead { ledger, first, request_id, .. } => {
            Reply::BatchRead { ledger, first, request_id, entries: Bodies::Separate(entries) }
        }
        Op::WriteLac { ledger, .. } => Reply::WriteLac { ledger },
        Op::ReadLac { ledger } => Reply::ReadLac { ledger, lac_body: other, last_entry_body: body },
        Op::Force { ledger } => Reply::Force { ledger },
        Op::ListEntries { ledger } => Reply::ListEntries { ledger, list: other },
        Op::BookieInfo { total, free } => Reply::BookieInfo {
            total_bytes: (ok && total).then_some(found.space.0),
            free_bytes: (ok && free).then_some(found.space.1),
        },
        Op::Auth { .. } => Reply::Auth { plugin: NO_AUTH_NEEDED, payload: Token(&[]) },
        Op::StartTls => Reply::StartTls,
        Op::Refused { reply, .. } => reply,
    };
    Response { wire: request.wire, status, reply }.encode(out);
}
