//! Files of a few lines, such as a directory's identity, on a [`Disk`].

use std::io;
use std::path::Path;

use crate::blocks::Blocks;
use crate::disk::Disk;

const MAX_BYTES: usize = 64 << 10;

/// The start of a file as text, or `None` if there is no such file.
pub async fn read(disk: &dyn Disk, dir: &Path, name: &str) -> io::Result<Option<String>> {
    match disk.open(&dir.join(name)).await {
        Ok(file) => Ok(Some(String::from_utf8_lossy(&file.read_at(0, MAX_BYTES).await?).into())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Replaces a file durably. A crash leaves the old text or the new, and perhaps `<name>.new`.
pub async fn replace(disk: &dyn Disk, dir: &Path, name: &str, text: &str) -> io::Result<()> {
    let mut blocks = Blocks::with_capacity(text.len());
    blocks.extend(text.as_bytes());
    blocks.pad_to_block();
    let draft = dir.join(format!("{name}.new"));
    let file = disk.create(&draft).await?;
    file.write_at(0, &blocks).await?;
    file.truncate(text.len() as u64).await?;
    file.sync().await?;
    disk.rename(&draft, &dir.join(name)).await?;
    disk.sync_dir(dir).await
}
