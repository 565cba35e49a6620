//! Writes a sealed segment, in ledger order.
//!
//! A file gets its name in a ledger directory only once it is whole and synced.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bursar_protocol::{EntryId, LedgerId};

use crate::blocks::Blocks;
use crate::disk::File;
use crate::error::{At, DiskError};
use crate::facts::Facts;
use crate::format::footer::{self, Summary};
use crate::format::{SegmentId, SegmentName, batch, record};
use crate::index::Slot;
use crate::store::Shared;

/// Small enough that a journal's sync never waits long behind it.
pub(super) const PIECE_BYTES: usize = 1 << 20;

pub(super) struct Output {
    file: Arc<dyn File>,
    name: SegmentName,
    len: u32,
    piece: Blocks,
    footer: footer::Builder,
}

impl Output {
    pub async fn create(shared: &Shared, dir: usize, name: SegmentName) -> io::Result<Self> {
        let file = shared.disk.create(&shared.space.path(dir).join(name.scratch_name())).await?;
        let (piece, footer) = (batch::begin(2 * PIECE_BYTES), footer::Builder::default());
        Ok(Self { file, name, len: 0, piece, footer })
    }

    pub fn begin_ledger(&mut self, ledger: LedgerId, facts: &Facts) {
        record::write_facts(&mut self.piece, self.name.salt, ledger, facts);
        self.footer.begin_ledger(self.name.id, ledger, facts);
    }

    /// The record keeps its checksum, so that damage stays detectable.
    #[inline]
    pub fn push(&mut self, entry: EntryId, original: &[u8]) {
        let offset = self.len + self.piece.len() as u32;
        record::copy_entry(&mut self.piece, self.name.salt, original);
        self.footer.push(Slot { entry, offset, len: original.len() as u32 });
    }

    pub fn wants_flush(&self) -> bool {
        self.piece.len() >= PIECE_BYTES
    }

    /// See [`Pace::write`](crate::pace::Pace::write) for `can_wait`.
    pub async fn flush(&mut self, shared: &Shared, can_wait: impl Fn() -> bool) -> io::Result<()> {
        batch::finish(&mut self.piece, self.name, self.len, self.len);
        shared.pace.write(&*self.file, self.len.into(), &self.piece, can_wait).await?;
        self.len += self.piece.len() as u32;
        self.piece.resize(batch::HEADER_BYTES);
        Ok(())
    }

    pub async fn finish(
        mut self,
        shared: &Shared,
        replaces: Vec<SegmentId>,
    ) -> io::Result<Summary> {
        self.flush(shared, || false).await?;
        append_footer(&*self.file, self.name, self.len, self.footer, replaces).await
    }
}

pub(super) async fn append_footer(
    file: &dyn File,
    name: SegmentName,
    offset: u32,
    footer: footer::Builder,
    replaces: Vec<SegmentId>,
) -> io::Result<Summary> {
    let (blocks, summary) = footer.finish(name, offset, replaces);
    file.write_at(offset.into(), &blocks).await?;
    file.truncate(u64::from(offset) + blocks.len() as u64).await?;
    file.sync().await?;
    Ok(summary)
}

impl Shared {
    /// Gives a finished [`Output`] its name. `None` if it failed and can be tried again: the
    /// directory is then blamed and the file removed.
    pub(super) async fn install(
        &self,
        dir: usize,
        name: SegmentName,
        written: io::Result<Summary>,
    ) -> Result<Option<Summary>, DiskError> {
        let scratch = self.space.path(dir).join(name.scratch_name());
        let installed = match written.at(&scratch) {
            Ok(summary) => self.rename_into(dir, name, &scratch).await?.then_some(summary),
            Err(error) => {
                self.space.blame(dir, &error);
                None
            }
        };
        if installed.is_none() {
            self.discard(dir, name).await;
        }
        Ok(installed)
    }

    /// Removes an [`Output`]. Failing that, the next start does.
    pub(super) async fn discard(&self, dir: usize, name: SegmentName) {
        let _ = self.disk.remove(&self.space.path(dir).join(name.scratch_name())).await;
    }

    /// False if the file is certainly still where it was. Any other failure leaves it unknown
    /// which name will survive, so it ends the store.
    pub(super) async fn rename_into(
        &self,
        dir: usize,
        name: SegmentName,
        from: &Path,
    ) -> Result<bool, DiskError> {
        let path = self.space.path(dir);
        match self.disk.rename(from, &path.join(name.file_name())).await {
            // The first is two mounts of one file system, as containers have.
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => return Ok(false),
            Err(error) if error.kind() == io::ErrorKind::StorageFull => return Ok(false),
            outcome => outcome.at(from)?,
        }
        self.disk.sync_dir(path).await.at(path)?;
        self.sealed.insert(name, dir, path);
        Ok(true)
    }
}
