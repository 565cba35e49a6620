//! The compressed list of the entries that a bookie holds of one ledger.
//!
//! After a header come groups in ascending order. A group is runs of consecutive ids, all of one
//! length, that start a fixed period apart.

use std::ops::Range;

use crate::cursor::Cursor;
use crate::{DecodeError, EntryId, MAX_ID};

const HEADER_BYTES: usize = 64;
const GROUP_BYTES: usize = 24;
const FORMAT_VERSION: u32 = 0;
/// Run lengths and periods are `i32` on the wire.
const MAX_SPAN: u64 = i32::MAX as u64;

#[derive(Clone, Copy)]
struct Group {
    first_start: EntryId,
    last_start: EntryId,
    run_len: u64,
    /// 0 while there is only one run.
    period: u64,
}

impl Group {
    fn parse(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut fields = Cursor(bytes);
        Ok(Self {
            first_start: fields.u64()?,
            last_start: fields.u64()?,
            run_len: fields.u32()?.into(),
            period: fields.u32()?.into(),
        })
    }

    fn is_valid(&self) -> bool {
        let Some(distance) = self.last_start.checked_sub(self.first_start) else { return false };
        (1..=MAX_SPAN).contains(&self.run_len)
            && self.last_start <= MAX_ID - (self.run_len - 1)
            && (distance == 0
                || (self.run_len..=MAX_SPAN).contains(&self.period) && distance % self.period == 0)
    }

    /// Takes in the next run, if it continues the pattern.
    fn absorb(&mut self, start: EntryId, run_len: u64) -> bool {
        let period = start - self.last_start;
        let fits = run_len == self.run_len
            && period <= MAX_SPAN
            && (self.period == 0 || self.period == period);
        if fits {
            (self.last_start, self.period) = (start, period);
        }
        fits
    }

    fn ids(self) -> impl Iterator<Item = EntryId> {
        let starts = (self.first_start..=self.last_start).step_by(self.period.max(1) as usize);
        starts.flat_map(move |start| start..start + self.run_len)
    }
}

/// Encodes strictly ascending ids, in memory that follows the list's size and not their number.
#[derive(Default)]
pub struct Encoder {
    groups: Vec<Group>,
    run: Range<EntryId>,
}

impl Encoder {
    /// Takes in the next ids.
    pub fn extend(&mut self, ids: impl IntoIterator<Item = EntryId>) {
        for id in ids {
            if id != self.run.end || id - self.run.start == MAX_SPAN {
                self.end_run();
                self.run.start = id;
            }
            self.run.end = id + 1;
        }
    }

    fn end_run(&mut self) {
        let (start, run_len) = (self.run.start, self.run.end - self.run.start);
        if run_len > 0 && !self.groups.last_mut().is_some_and(|group| group.absorb(start, run_len))
        {
            self.groups.push(Group { first_start: start, last_start: start, run_len, period: 0 });
        }
    }

    /// The most that the list takes so far.
    pub fn bytes(&self) -> usize {
        HEADER_BYTES + (self.groups.len() + 1) * GROUP_BYTES
    }

    /// The list.
    pub fn finish(mut self) -> Vec<u8> {
        self.end_run();
        let mut list = Vec::with_capacity(self.bytes());
        list.extend(FORMAT_VERSION.to_be_bytes());
        list.extend((self.groups.len() as u32).to_be_bytes());
        list.resize(HEADER_BYTES, 0);
        for group in self.groups {
            list.extend(group.first_start.to_be_bytes());
            list.extend(group.last_start.to_be_bytes());
            list.extend((group.run_len as u32).to_be_bytes());
            list.extend((group.period as u32).to_be_bytes());
        }
        list
    }
}

/// Encodes strictly ascending ids.
pub fn encode(ids: impl IntoIterator<Item = EntryId>) -> Vec<u8> {
    let mut encoder = Encoder::default();
    encoder.extend(ids);
    encoder.finish()
}

/// Checks a list and returns its ids, ascending. A few bytes can stand for billions of ids, so
/// they are produced as they are asked for.
pub fn decode(list: &[u8]) -> Result<impl Iterator<Item = EntryId>, DecodeError> {
    let mut list = Cursor(list);
    let mut header = Cursor(list.take(HEADER_BYTES as u64)?);
    if header.u32()? != FORMAT_VERSION {
        return Err(DecodeError::Invalid("an entry list of an unknown version"));
    }
    let groups = list.take(u64::from(header.u32()?) * GROUP_BYTES as u64)?;
    let groups = groups.chunks_exact(GROUP_BYTES).flat_map(Group::parse);

    let mut lowest_unlisted = 0;
    for group in groups.clone() {
        if !group.is_valid() || group.first_start < lowest_unlisted {
            return Err(DecodeError::Invalid("an entry list that is out of order"));
        }
        lowest_unlisted = group.last_start + group.run_len;
    }
    Ok(groups.flat_map(Group::ids))
}
