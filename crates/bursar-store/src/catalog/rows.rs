//! The catalog's table. Integers are big-endian `u64`s.
//!
//! | Key | Value |
//! |---|---|
//! | `L`, ledger, checkpoint | Facts, then the extents that the checkpoint added |
//! | `M` | The catalog's id, the number of checkpoints, and a bound on ledger ids |
//! | `S`, segment | The weight of its live extents, and of all of them |

use std::collections::BTreeMap;
use std::io;

use bursar_protocol::LedgerId;
use bytes::{Buf, Bytes};

use super::{Holdings, Usage};
use crate::disk::Table;
use crate::format::SegmentId;

#[derive(Clone, Copy, Default)]
pub(super) struct Head {
    pub id: u64,
    pub checkpoints: u64,
    /// The table has no ledger at or above this, which spares new ledgers a disk read.
    pub ledgers_below: LedgerId,
}

impl Head {
    pub async fn read(table: &dyn Table) -> io::Result<Option<Self>> {
        let rows = table.scan(b"M", b"M", 1).await?;
        let Some((_, value)) = rows.first() else { return Ok(None) };
        let [id, checkpoints, ledgers_below] = numbers(value)?;
        Ok(Some(Self { id, checkpoints, ledgers_below }))
    }

    pub fn row(self) -> (Bytes, Option<Bytes>) {
        (tagged("M", []), Some(tagged("", [self.id, self.checkpoints, self.ledgers_below])))
    }
}

pub(super) async fn segments(table: &dyn Table) -> io::Result<BTreeMap<SegmentId, Usage>> {
    let rows = table.scan(&tagged("S", [0]), &tagged("S", [u64::MAX]), usize::MAX).await?;
    let decode = |(key, value): &(Bytes, Bytes)| {
        let ([id], [live, total]) = (numbers(&key[1..])?, numbers(value)?);
        Ok((id, Usage { live, total }))
    };
    rows.iter().map(decode).collect()
}

pub(super) fn segment_row(id: SegmentId, usage: Option<Usage>) -> (Bytes, Option<Bytes>) {
    (tagged("S", [id]), usage.map(|usage| tagged("", [usage.live, usage.total])))
}

pub(super) async fn ledgers(
    table: &dyn Table,
    first: LedgerId,
    last: LedgerId,
    limit: usize,
) -> io::Result<Vec<(Bytes, Bytes)>> {
    table.scan(&ledger_key(first, 0), &ledger_key(last, u64::MAX), limit).await
}

/// Splits ascending ids into groups whose rows one scan reads with little else. Finding a row
/// costs many times what reading the next does.
pub(super) fn neighbours(ledgers: &[LedgerId]) -> Vec<&[LedgerId]> {
    ledgers.chunk_by(|a, b| b - a <= 4).flat_map(|run| run.chunks(32)).collect()
}

/// The keys and values of each of some [`neighbours`].
pub(super) async fn of_each(
    table: &dyn Table,
    group: &[LedgerId],
) -> io::Result<Vec<Vec<(Bytes, Holdings)>>> {
    let mut rows = vec![Vec::new(); group.len()];
    for (key, value) in ledgers(table, group[0], group[group.len() - 1], usize::MAX).await? {
        let [ledger, _] = numbers(&key[1..])?;
        if let Ok(at) = group.binary_search(&ledger) {
            rows[at].push((key, Holdings::decode(&value)?));
        }
    }
    Ok(rows)
}

pub(super) fn ledger_key(ledger: LedgerId, checkpoint: u64) -> Bytes {
    tagged("L", [ledger, checkpoint])
}

fn tagged<const N: usize>(tag: &str, numbers: [u64; N]) -> Bytes {
    [tag.as_bytes(), numbers.map(u64::to_be_bytes).as_flattened()].concat().into()
}

fn numbers<const N: usize>(mut bytes: &[u8]) -> io::Result<[u64; N]> {
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = bytes.try_get_u64()?;
    }
    Ok(numbers)
}
