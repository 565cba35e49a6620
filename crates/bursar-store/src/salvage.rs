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
    let (mut blocks, mut bad) = (Blocks::with_capacity(len), 0);
    for at in (0..len).step_by(BLOCK_BYTES) {
        match read_block(file, offset + at as u64).await {
            Some(block) => blocks.extend(&block),
            None if bad == MAX_BAD_BLOCKS => return Err(error),
            None => {
                bad += 1;
                blocks.resize(at + BLOCK_BYTES);
            }
        }
    }
    // The first block of a file is read well by any disk that works.
    if bad > 0 && read_block(file, 0).await.is_none() && bad * BLOCK_BYTES == len {
        return Err(error);
    }
    Ok((blocks.freeze(), bad > 0))
}

async fn read_block(file: &dyn File, offset: u64) -> Option<Bytes> {
    for _ in 0..TRIES {
        if let Ok(block) = file.read_at(offset, BLOCK_BYTES).await {
            return Some(block);
        }
    }
    None
}
