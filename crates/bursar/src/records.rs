//! How entries are told apart on standard input and output.

use std::io::{self, BufRead, Read, Write};

use anyhow::{Context, Result, ensure};

/// Enough to make system calls rare.
pub const BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// For binary entries: each follows its length, as 4 bytes big-endian, and has no newline
    #[arg(long)]
    length_prefixed: bool,
}

impl Format {
    /// What one entry is called.
    pub fn noun(self) -> &'static str {
        if self.length_prefixed { "record" } else { "line" }
    }

    /// Replaces `entry` with the next one, and returns false at the end of the input. Never takes
    /// in much more than `limit` bytes.
    pub fn read(self, input: &mut impl BufRead, limit: usize, entry: &mut Vec<u8>) -> Result<bool> {
        const UNREADABLE: &str = "cannot read standard input";
        entry.clear();
        if !self.length_prefixed {
            let len = input.take(limit as u64 + 1).read_until(b'\n', entry).context(UNREADABLE)?;
            entry.pop_if(|last| *last == b'\n');
            ensure!(entry.len() <= limit, "it is over the limit of {limit} bytes; split it");
            return Ok(len > 0);
        }

        const CUT_SHORT: &str = "the input ends in the middle of it; send whole records";
        if input.take(4).read_to_end(entry).context(UNREADABLE)? == 0 {
            return Ok(false);
        }
        let len = u32::from_be_bytes(*entry.first_chunk().context(CUT_SHORT)?) as usize;
        ensure!(
            len <= limit,
            "its length, {len}, is over the limit of {limit} bytes; split it, or check that \
             lengths are 4 bytes big-endian"
        );
        entry.clear();
        ensure!(input.take(len as u64).read_to_end(entry).context(UNREADABLE)? == len, CUT_SHORT);
        Ok(true)
    }

    pub fn write(self, output: &mut impl Write, entry: &[u8]) -> io::Result<()> {
        if self.length_prefixed {
            output.write_all(&(entry.len() as u32).to_be_bytes())?;
            output.write_all(entry)
        } else {
            output.write_all(entry)?;
            output.write_all(b"\n")
        }
    }
}
