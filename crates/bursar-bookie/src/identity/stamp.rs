//! `current/VERSION`, which says whose a directory is.
//!
//! BookKeeper keeps its cookie under that name and refuses to start if the first line is not a
//! number. That keeps a Java bookie from coming up empty on our data and answering "absent".

use std::collections::BTreeSet;
use std::fmt::Display;

use bursar_protocol::LedgerId;
use bursar_store::small_file::{self, Fields};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub bookie: String,
    /// The cluster's instance id; empty if it has none.
    pub cluster: String,
    /// Read in any other layout, the cluster would seem to have deleted every ledger.
    pub layout: String,
    /// Random, and the same in all of one bookie's directories and in its cookie.
    pub store: String,
    /// How often the bookie has started without a directory that it had before.
    pub losses: u64,
    /// The newest ledger when the store was made. An earlier life of this bookie may have known
    /// any up to it.
    pub floor: Option<LedgerId>,
    /// Random, and this directory's alone.
    pub directory: String,
    /// Every `<role>-<directory>` that may hold data. Empty until the cookie has been stored.
    pub members: BTreeSet<String>,
    /// The id that some ledgers may have for this bookie already, until a rename has finished.
    pub renaming: Option<String>,
}

impl Stamp {
    pub fn is_bookkeepers(text: &str) -> bool {
        text.lines().next().is_some_and(|title| title.trim().parse::<u32>().is_ok())
    }

    /// The error completes the sentence "The directory ...".
    pub fn decode(text: &str) -> Result<Self, &'static str> {
        const DAMAGED: &str =
            "has a damaged current/VERSION file; restore it, or empty the directory";
        if Self::is_bookkeepers(text) {
            return Err("holds an Apache BookKeeper bookie's data, which Bursar does not read; \
                start Bursar as a new bookie on empty directories, then decommission the old one");
        }
        let fields = Fields::decode(text).ok_or(DAMAGED)?;
        if fields.get("format") != Some(FORMAT) {
            return Err("was written by a newer Bursar; upgrade this one");
        }
        let stamp = || {
            Some(Self {
                bookie: fields.get("bookie")?,
                cluster: fields.get("cluster")?,
                layout: fields.get("layout")?,
                store: fields.get("store")?,
                losses: fields.get("losses")?,
                floor: fields.get("floor"),
                directory: fields.get("directory")?,
                members: fields.list("members")?,
                renaming: fields.get("renaming"),
            })
        };
        stamp().ok_or(DAMAGED)
    }

    pub fn encode(&self) -> String {
        let fields: [(_, &dyn Display); _] = [
            ("format", &FORMAT),
            ("bookie", &self.bookie),
            ("cluster", &self.cluster),
            ("layout", &self.layout),
            ("store", &self.store),
            ("losses", &self.losses),
            ("floor", &small_file::list(self.floor)),
            ("directory", &self.directory),
            ("members", &small_file::list(&self.members)),
        ];
        let renaming = self.renaming.as_ref().map(|id| ("renaming", id as &dyn Display));
        small_file::encode(
            "Bursar data directory",
            &Vec::from_iter(fields.into_iter().chain(renaming)),
        )
    }
}
