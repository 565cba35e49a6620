//! Changes to the identity of a bookie that is not running. Each holds the directories' locks, and
//! is safe to repeat after a crash.

use std::path::{Path, PathBuf};
use std::{fs, io};

use bursar_metadata::{BookieId, Metadata};
use bursar_store::{At, DiskError};

use super::directories::{self, CATALOG, JOURNAL, LEDGERS, STAMP_FILE, write_stamps};
use super::stamp::Stamp;
use super::{has_lost, joined, parse_tag, settle, stamps, tag, untagged_cookie};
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

    /// Stores a cookie with which the bookie starts on its empty directories as one that has lost
    /// its data, and so never denies an entry that it once had.
    pub async fn record_loss(
        &self,
        id: &BookieId,
        metadata: &Metadata,
    ) -> Result<(), ControlError> {
        let stored = metadata.cookie(id).await?;
        let mut cookie = untagged_cookie(id, &self.config, metadata).await?;
        // If the data is elsewhere after all, it still starts.
        cookie.index_dirs = match stored.as_ref().and_then(|stored| parse_tag(&stored.value)) {
            Some((store, losses)) => tag(store, losses),
            None => tag(&format!("{:016x}", self.env.random()), 0),
        };
        metadata.put_cookie(&cookie, stored.map(|stored| stored.version)).await?;
        Ok(())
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
    /// unless that was `new`. Between the two, `rename_in_ledgers` is given the old id: a bookie
    /// drops its copies of ledgers that do not name it.
    pub async fn rename<E: From<ControlError>>(
        &self,
        new: &BookieId,
        metadata: &Metadata,
        rename_in_ledgers: impl AsyncFnOnce(&BookieId) -> Result<(), E>,
    ) -> Result<Option<BookieId>, E> {
        self.check_has_run()?;
        let claim = directories::claim(self.config.clone(), self.disk.clone());
        let (_, found, _locks) = self.env.run_blocking(claim).await.map_err(ControlError::from)?;
        let Some((_, stamp)) = joined(&found).find(|(_, stamp)| stamp.bookie != new.as_str())
        else {
            return Ok(None);
        };
        if let Some((other, _)) = stamps(&found).find(|(_, other)| other.store != stamp.store) {
            let problem = format!("{} is another bookie's; check the mounts", other.root.display());
            return Err(ControlError::Refused(problem).into());
        }
        let old = stamp.bookie.parse().map_err(ControlError::from)?;
        let version = copy_cookie(stamp, &old, new, metadata).await?;
        rename_in_ledgers(&old).await?;

        let mut renamed = found.clone();
        for stamp in renamed.iter_mut().flat_map(|directory| &mut directory.stamp) {
            stamp.bookie = new.to_string();
        }
        let [found, renamed] = [found, renamed]
            .map(|all| all.into_iter().filter(|directory| directory.stamp.is_some()).collect());
        let write = write_stamps(self.disk.clone(), found, renamed);
        self.env.run_blocking(write).await.map_err(ControlError::from)?;
        metadata.delete_cookie(&old, version).await.map_err(ControlError::from)?;
        Ok(Some(old))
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

/// Returns the version of the old cookie.
async fn copy_cookie(
    stamp: &Stamp,
    old: &BookieId,
    new: &BookieId,
    metadata: &Metadata,
) -> Result<bursar_metadata::Version, ControlError> {
    let is_ours = |cookie: &_| parse_tag(cookie).is_some_and(|(store, _)| store == stamp.store);
    let Some(mut stored) = metadata.cookie(old).await?.filter(|stored| is_ours(&stored.value))
    else {
        let problem = format!("the cluster has no cookie for these directories of bookie {old}");
        return Err(ControlError::Refused(format!("{problem}; check the metadata URI")));
    };
    stored.value.bookie = new.clone();
    match metadata.cookie(new).await? {
        None => drop(metadata.put_cookie(&stored.value, None).await?),
        Some(taken) if is_ours(&taken.value) => {}
        Some(_) => {
            return Err(ControlError::Refused(format!("another bookie has the id {new} already")));
        }
    }
    Ok(stored.version)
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
    let stamp = fs::read_to_string(current(root).join(STAMP_FILE)).unwrap_or_default();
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
