//! `current/VERSION`, which says whose a directory is.
//!
//! BookKeeper keeps its cookie under that name and refuses to start if the first line is not a
//! number. That keeps a Java bookie from coming up empty on our data and answering "absent".

use std::collections::BTreeSet;
use std::fmt;

use bursar_protocol::LedgerId;

const TITLE: &str = "Bursar data directory";
const FORMAT: &str = "1";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub bookie: String,
    /// The cluster's instance id; empty if it has none.
    pub cluster: String,
    /// Random, and the same in all of one bookie's directories and in its cookie.
    pub store: String,
    /// The newest ledger when the store was made. An earlier life of this bookie may have known
    /// any up to it.
    pub floor: Option<LedgerId>,
    /// Random, and this directory's alone.
    pub directory: String,
    /// Every `<role>-<directory>` that may hold data. Empty until the cookie has been stored.
    pub members: BTreeSet<String>,
}

impl Stamp {
    /// The error completes the sentence "The directory ...".
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const DAMAGED: &str = "has a damaged current/VERSION file; restore it";
        let title = text.lines().next().unwrap_or_default();
        if title.trim().parse::<u32>().is_ok() {
            return Err("holds an Apache BookKeeper bookie's data, which Bursar does not read; \
                start Bursar as a new bookie on empty directories, then decommission the old one");
        }
        let field = |name: &str| {
            let mut values =
                text.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
            values.next().map(str::trim).ok_or(DAMAGED)
        };
        if field("format")? != FORMAT {
            return Err("was written by a newer Bursar; upgrade this one");
        }
        let stamp = Self {
            bookie: field("bookie")?.into(),
            cluster: field("cluster")?.into(),
            store: field("store")?.into(),
            floor: field("floor")?.parse().ok(),
            directory: field("directory")?.into(),
            members: field("members")?.split_whitespace().map(Into::into).collect(),
        };
        if stamp.to_string() == text { Ok(stamp) } else { Err(DAMAGED) }
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { bookie, cluster, store, directory, .. } = self;
        let floor = self.floor.map_or("none".into(), |floor| floor.to_string());
        let members = Vec::from_iter(self.members.iter().cloned()).join(" ");
        let text = format!(
            "{TITLE}\nformat: {FORMAT}\nbookie: {bookie}\ncluster: {cluster}\nstore: {store}\n\
             floor: {floor}\ndirectory: {directory}\nmembers: {members}\n"
        );
        writeln!(f, "{text}checksum: {:08x}", bursar_protocol::crc32c(text.as_bytes()))
    }
}
