//! The one file format. A segment is batches of records and, once sealed, a footer.
//!
//! A segment's id and random salt are in its file name, so renaming a file is all it takes to
//! reuse it: the old bytes fail every check under the new salt. Clients never learn the salt, so
//! no payload can pass for a batch or a record either. Integers are big-endian.

pub mod batch;
pub mod footer;
pub mod record;
pub mod scan;

pub type SegmentId = u64;

/// A segment's identity, which it keeps when it is sealed or sorted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentName {
    /// Rises with time, across all of a store's journals.
    pub id: SegmentId,
    pub salt: u64,
}

impl SegmentName {
    pub fn file_name(self) -> String {
        format!("{:010}-{:016x}.segment", self.id, self.salt)
    }

    /// The name of a file that holds nothing of value: a spare, or a copy being made.
    pub fn scratch_name(self) -> String {
        format!("{:010}{SCRATCH_SUFFIX}", self.id)
    }

    pub fn parse(file_name: &str) -> Option<Self> {
        let (id, salt) = file_name.strip_suffix(".segment")?.split_once('-')?;
        Some(Self { id: id.parse().ok()?, salt: u64::from_str_radix(salt, 16).ok()? })
    }

    /// An incarnation above all those handed out in earlier segments, and earlier in this one.
    pub fn incarnation(self, nth: u32) -> u64 {
        self.id << 24 | u64::from(nth)
    }
}

/// The segment in which an incarnation began.
pub fn born_in(incarnation: u64) -> SegmentId {
    incarnation >> 24
}

pub const SCRATCH_SUFFIX: &str = ".scratch";

fn be_u32(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(bytes[at..at + 4].try_into().expect("four bytes"))
}

fn be_u64(bytes: &[u8], at: usize) -> u64 {
    u64::from_be_bytes(bytes[at..at + 8].try_into().expect("eight bytes"))
}
