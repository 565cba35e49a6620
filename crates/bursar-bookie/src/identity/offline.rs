//! Changes to the identity of a bookie that is not running. Each holds the directories' locks, and
//! is safe to repeat after a crash.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use bursar_metadata::{BookieId, Cookie, Metadata};
use bursar_store::{At, DiskError};

use super::directories::{self, CATALOG, Directory, JOURNAL, LEDGERS, STAMP_FILE, write_stamps};
use super::stamp::Stamp;
use super::{has_lost, parse_tag, settle, stamps};
use crate::control::current;
use crate::{Control, ControlError, StartError};

/// How the other names in `current` start.
const OUR_FILES: [&str; 6] =
    [STAMP_FILE, "SESSIONS", "NEWEST_LEDGER", "READ_ONLY", "ACCEPT_LOSS", "RETIRE"];

impl From<StartError> for ControlError {
    fn from(error: StartError) -> Self {
        match error {
            StartError::DirectoryInUse(root) => in_use(&root),
            error => Self::Refused(error.to_string()),
        }
    }
}

impl From<bursar_metadata::Error> for ControlError {
    fn from(error: bursar_metadata::Error) -> Self {
        Self::Refused(error.to_string())
    }
}

fn in_use(root: &Path) -> ControlError {
    ControlError::Refused(format!("a bookie is running on {}; stop it first", root.display()))
}

impl Control {
    /// The configured directories in which a bookie of either kind has left files. Blocks.
    pub fn occupied(&self) -> Result<Vec<PathBuf>, ControlError> {
        let mut occupied = Vec::new();
        for root in self.roots().into_iter().chain(self.config.index_dir.clone()) {
            if !names_in(&root)?.is_empty() && !occupied.contains(&root) {
                occupied.push(root);
            }
        }
        Ok(occupied)
    }

    /// Whether a Bursar bookie is running on any of them.
    pub async fn is_running(&self) -> Result<bool, ControlError> {
        for root in self.occupied()? {
            if self.is_still_used(&root).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Deletes all that the bookie has stored, if `agree` does, given the directories that hold any.
    /// Refuses if it is running, or if any of them is not Bursar's. Blocks.
    pub async fn format<E: From<ControlError>>(
        &self,
        agree: impl FnOnce(&[PathBuf]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (roots, mut locks) = (self.occupied()?, Vec::new());
        for root in &roots {
            check_is_ours(root)?;
            locks.push(match self.disk.lock_dir(root).await {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(in_use(root)),
                lock => lock.at(root).map_err(ControlError::from),
            }?);
        }
        if !roots.is_empty() {
            agree(&roots)?;
        }
        Ok(wipe(&roots).map_err(ControlError::from)?)
    }

    /// The bookie id and the cluster's instance id in each directory that Bursar has stamped, without
    /// repeats. Blocks.
    pub fn owners(&self) -> Result<BTreeSet<(String, String)>, ControlError> {
        let stamps =
            self.occupied()?.into_iter().flat_map(|root| Stamp::decode(&stamp_text(&root)));
        Ok(stamps.map(|stamp| (stamp.bookie, stamp.cluster)).collect())
    }

    /// Has new, empty directories join now instead of at the next start, and returns them. Unlike a
    /// start, it refuses to take one in the place of a directory that is missing.
    pub async fn expand(
        &self,
        id: &BookieId,
        metadata: &Metadata,
    ) -> Result<Vec<PathBuf>, ControlError> {
        self.check_has_run()?;
        let claim = directories::claim(self.config.clone(), self.disk.clone());
        let (config, found, _locks) = self.env.run_blocking(claim).await?;
        let stored = metadata.cookie(id).await?;
        let losses = stored.as_ref().and_then(|stored| parse_tag(&stored.value)).map(|tag| tag.1);
        if has_lost(&found, losses).map_err(ControlError::Refused)? {
            let problem = "a directory that the bookie had is missing or empty; mount it, or if it \
                           is lost, start the bookie";
            return Err(ControlError::Refused(problem.into()));
        }
        let new = found.iter().filter(|directory| directory.stamp.is_none());
        let new = new.map(|directory| directory.root.clone()).collect();
        settle(found, id, &config, metadata, &self.env, &self.disk).await?;
        Ok(new)
    }

    /// Gives the bookie's directories and cookie to the id `new`, and returns the id that they had,
    /// unless that was `new`. Midway, `rename_in_ledgers` is given the old id. A bookie drops its
    /// copies of ledgers that do not name it, so it cannot start until this has finished, in either
    /// direction.
    pub async fn rename<E: From<ControlError>>(
        &self,
        new: &BookieId,
        metadata: &Metadata,
        rename_in_ledgers: impl AsyncFnOnce(&BookieId) -> Result<(), E>,
    ) -> Result<Option<BookieId>, E> {
        self.check_has_run()?;
        let claim = directories::claim(self.config.clone(), self.disk.clone());
        let (_, mut found, _locks) =
            self.env.run_blocking(claim).await.map_err(ControlError::from)?;
        found.retain(|directory| directory.stamp.is_some());
        let Some((old, store)) = former_id(&found, new)? else { return Ok(None) };
        let missing = missing_cookie(&store, &old, new, metadata).await?;
        let mark = |stamp: &mut Stamp| {
            stamp.renaming.get_or_insert(new.to_string());
        };
        let marked = self.restamp(found, mark).await?;
        if let Some(cookie) = missing {
            metadata.put_cookie(&cookie, None).await.map_err(ControlError::from)?;
        }
        rename_in_ledgers(&old).await?;

        let stored = metadata.cookie(&old).await.map_err(ControlError::from)?;
        if let Some(stored) = stored.filter(|stored| is_of(&store, &stored.value)) {
            metadata.delete_cookie(&old, stored.version).await.map_err(ControlError::from)?;
        }
        self.restamp(marked, |stamp| (stamp.bookie, stamp.renaming) = (new.to_string(), None))
            .await?;
        Ok(Some(old))
    }

    async fn restamp(
        &self,
        before: Vec<Directory>,
        edit: impl Fn(&mut Stamp),
    ) -> Result<Vec<Directory>, ControlError> {
        let mut after = before.clone();
        after.iter_mut().flat_map(|directory| &mut directory.stamp).for_each(edit);
        self.env.run_blocking(write_stamps(self.disk.clone(), before, after.clone())).await?;
        Ok(after)
    }

    /// Fails unless a bookie has run on the directories. Blocks.
    pub fn check_has_run(&self) -> Result<(), ControlError> {
        if self.occupied()?.is_empty() {
            let root = self.config.journal_dirs[0].display();
            return Err(ControlError::Refused(format!(
                "no bookie has run in {root}; check --conf"
            )));
        }
        Ok(())
    }
}

/// The id other than `new` that the stamps have, if any, with their store's id.
fn former_id(
    all: &[Directory],
    new: &BookieId,
) -> Result<Option<(BookieId, String)>, ControlError> {
    let mut found = BTreeSet::new();
    for (_, stamp) in stamps(all) {
        found.extend(stamp.renaming.iter().chain([&stamp.bookie]).map(|id| (id, &stamp.store)));
    }
    let stores = BTreeSet::from_iter(found.iter().map(|(_, store)| *store)).len();
    found.retain(|(id, _)| *id != new.as_str());
    if stores > 1 || found.len() > 1 {
        let ids = Vec::from_iter(found.iter().map(|(id, _)| id.as_str())).join(" and ");
        let problem = format!("the directories are those of {ids}; check the mounts and the id");
        return Err(ControlError::Refused(problem));
    }
    found.pop_first().map(|(id, store)| Ok((id.parse()?, store.clone()))).transpose()
}

fn is_of(store: &str, cookie: &Cookie) -> bool {
    parse_tag(cookie).is_some_and(|(tagged, _)| tagged == store)
}

/// The cookie to store for `new`, unless it has the store's already.
async fn missing_cookie(
    store: &str,
    old: &BookieId,
    new: &BookieId,
    metadata: &Metadata,
) -> Result<Option<Cookie>, ControlError> {
    let problem = match (metadata.cookie(new).await?, metadata.cookie(old).await?) {
        (Some(taken), _) if is_of(store, &taken.value) => return Ok(None),
        (Some(_), _) => format!("another bookie has the id {new} already"),
        (None, Some(stored)) if is_of(store, &stored.value) => {
            return Ok(Some(Cookie { bookie: new.clone(), ..stored.value }));
        }
        (None, _) => format!("the cluster has no cookie for this data of {old}; check the URI"),
    };
    Err(ControlError::Refused(problem))
}

fn stamp_text(root: &Path) -> String {
    fs::read_to_string(current(root).join(STAMP_FILE)).unwrap_or_default()
}

fn names_in(root: &Path) -> Result<Vec<String>, DiskError> {
    let dir = current(root);
    let entries = match dir.read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.at(&dir)?,
    };
    entries.map(|entry| Ok(entry.at(&dir)?.file_name().to_string_lossy().into())).collect()
}

/// Goes by the names too, since a wipe that was cut short leaves no stamp.
fn check_is_ours(root: &Path) -> Result<(), ControlError> {
    let is_our_name = |name: &String| {
        [JOURNAL, LEDGERS, CATALOG].contains(&name.as_str())
            || OUR_FILES.iter().any(|start| name.starts_with(start))
    };
    let stamp = stamp_text(root);
    if Stamp::decode(&stamp).is_ok()
        || !Stamp::is_bookkeepers(&stamp) && names_in(root)?.iter().all(is_our_name)
    {
        return Ok(());
    }
    Err(ControlError::Refused(format!(
        "{} holds data of Apache BookKeeper's or another program's; empty it yourself if you mean to",
        root.display()
    )))
}

/// Every stamp goes first: no bookie starts on files without one, so none can start on a part.
fn wipe(roots: &[PathBuf]) -> Result<(), DiskError> {
    let sync = |dir: &Path| fs::File::open(dir).and_then(|dir| dir.sync_all()).at(dir);
    for dir in roots.iter().map(|root| current(root)) {
        let stamp = dir.join(STAMP_FILE);
        if stamp.exists() {
            fs::remove_file(&stamp).at(&stamp)?;
        }
        sync(&dir)?;
    }
    for root in roots {
        fs::remove_dir_all(current(root)).at(root)?;
        sync(root)?;
    }
    Ok(())
}
