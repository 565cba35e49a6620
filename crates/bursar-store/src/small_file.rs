//! Files of a few lines, such as a directory's identity, on a [`Disk`].

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::str::FromStr;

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

/// A title line, then `name: value` lines, then their checksum.
pub fn encode(title: &str, fields: &[(&str, &dyn Display)]) -> String {
    let lines = fields.iter().map(|(name, value)| format!("{name}: {value}\n"));
    let text: String = [format!("{title}\n")].into_iter().chain(lines).collect();
    format!("{text}{}", checksum_line(&text))
}

/// The lines of a text from [`encode`] whose checksum holds.
pub struct Fields<'a>(&'a str);

impl<'a> Fields<'a> {
    /// `None` if the text is damaged.
    pub fn decode(text: &'a str) -> Option<Self> {
        let (covered, last) = text.split_at(text.rfind("checksum: ")?);
        (last == checksum_line(covered)).then_some(Self(covered))
    }

    /// `None` if the field is missing or does not parse.
    pub fn get<T: FromStr>(&self, name: &str) -> Option<T> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))?.parse().ok()
    }

    /// A field of values with spaces between them.
    pub fn list<T: FromStr, C: FromIterator<T>>(&self, name: &str) -> Option<C> {
        self.get::<String>(name)?.split_whitespace().map(|item| item.parse().ok()).collect()
    }
}

/// The value for [`Fields::list`].
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(" ")
}

fn checksum_line(text: &str) -> String {
    format!("checksum: {:08x}\n", crc32fast::hash(text.as_bytes()))
}
