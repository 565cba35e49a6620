//! Reads around bad sectors, so that each costs only the records in it.

use std::io;

use bytes::Bytes;

use crate::blocks::Blocks;
use crate::disk::{BLOCK_BYTES, File};

/// More than this is a disk or a cable that is failing, and nothing is written off for that.
const MAX_BAD_BLOCKS: usize = 16;
const TRIES: usize = 3;

/// Like [`File::read_at`], but with zeros for blocks that cannot be read, and whether there were
/// any. Blocks.
pub(crate) async fn read_at(file: &dyn File, offset: u64, len: usize) -> io::Result<(Bytes, bool)> {
    let error = match file.read_at(offset, len).await {
        Ok(bytes) => return Ok((bytes, false)),
        Err(error) => error,
    };
    let (mut blocks, mut bad, mut good) = (Vec::new(), Vec::new(), 0);
    for at in (offset..offset + len as u64).step_by(BLOCK_BYTES) {
        let block = file.read_at(at, BLOCK_BYTES).await.ok();
        match &block {
            // A read past the end does not touch the disk.
            Some(block) if block.is_empty() => break,
            Some(_) => good = at,
            None if bad.len() == MAX_BAD_BLOCKS => return Err(error),
            None => bad.push((blocks.len(), at)),
        }
        blocks.push(block);
    }
    // A block is bad only if it keeps failing between reads of another that succeed. Otherwise a
    // short outage would get good blocks written off, and their only copy replaced by zeros.
    for _ in 0..TRIES {
        for &(number, at) in &bad {
            if blocks[number].is_none() {
                blocks[number] = file.read_at(at, BLOCK_BYTES).await.ok();
                file.read_at(good, BLOCK_BYTES).await?;
            }
        }
    }
    let mut joined = Blocks::with_capacity(len);
    for block in &blocks {
        joined.extend(block.as_deref().unwrap_or(&[0; BLOCK_BYTES]));
    }
    Ok((joined.freeze(), blocks.contains(&None)))
}
