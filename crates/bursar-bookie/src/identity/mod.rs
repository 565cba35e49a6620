//! Makes sure that the directories, the bookie id and the cluster belong together. A bookie that
//! ran without some of its data would answer "absent" for entries that it acknowledged.
//!
//! New directories join in three steps, each safe to repeat after a crash: a stamp that lists no
//! members, the cookie, then stamps that list them all. Paths are no part of the identity.

pub(crate) mod directories;
mod stamp;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use bursar_metadata::{BookieId, Cookie, Metadata, Versioned};
use bursar_protocol::LedgerId;
use bursar_runtime::Env;
use bursar_store::disk::Disk;

use self::directories::{CATALOG, Directories, Directory, write_stamps};
use self::stamp::Stamp;
use crate::{BookieConfig, StartError};

/// A bookie's settled identity.
pub(crate) struct Identity {
    pub cookie: Cookie,
    /// The newest ledger when the store was made.
    pub floor: Option<LedgerId>,
}

pub(crate) async fn settle(
    directories: &Directories,
    id: &BookieId,
    config: &BookieConfig,
    metadata: &Metadata,
    env: &Env,
    disk: &Arc<dyn Disk>,
) -> Result<Identity, StartError> {
    let all = &directories.all;
    let instance_id = metadata.instance_id().await?;
    let stored = metadata.cookie(id).await?;
    let cluster = instance_id.clone().unwrap_or_default();
    let random = || format!("{:016x}", env.random());
    let model = match all.iter().find_map(|directory| directory.stamp.clone()) {
        Some(stamp) => stamp,
        None => Stamp {
            bookie: id.to_string(),
            cluster: cluster.clone(),
            store: random(),
            floor: metadata.newest_ledger_id().await?,
            directory: String::new(),
            members: BTreeSet::new(),
        },
    };
    let paths = |dirs: &[PathBuf]| dirs.iter().map(|dir| dir.display().to_string()).collect();
    let cookie = Cookie {
        bookie: id.clone(),
        journal_dirs: paths(&config.journal_dirs),
        ledger_dirs: paths(&config.ledger_dirs),
        instance_id,
        // Java rejects fields that it does not know, so the store's id travels in this one.
        index_dirs: Some(vec![format!("bursar-store-{}", model.store)]),
    };
    check_stamps(all, id, &cluster, &model.store).map_err(StartError::Identity)?;
    check_cookie(all, &cookie, stored.as_ref()).map_err(StartError::Identity)?;

    let stamp_of = |directory: &Directory| {
        let blank = || Stamp { directory: random(), members: BTreeSet::new(), ..model.clone() };
        (directory.clone(), directory.stamp.clone().unwrap_or_else(blank))
    };
    let mut stamped: Vec<_> = all.iter().map(stamp_of).collect();
    let write_changed = |stamped: &[(Directory, Stamp)]| {
        let changed = stamped.iter().filter(|(found, stamp)| found.stamp.as_ref() != Some(stamp));
        env.run_blocking(write_stamps(disk.clone(), changed.cloned().collect()))
    };
    write_changed(&stamped).await?;
    if stored.as_ref().is_none_or(|stored| stored.value != cookie) {
        metadata.put_cookie(&cookie, stored.map(|stored| stored.version)).await?;
    }
    let members = members(stamped.iter().map(|(directory, stamp)| (directory, stamp)));
    stamped.iter_mut().for_each(|(_, stamp)| stamp.members.clone_from(&members));
    write_changed(&stamped).await?;
    Ok(Identity { cookie, floor: model.floor })
}

/// The catalog is no member, since it can be rebuilt.
fn members<'a>(stamped: impl Iterator<Item = (&'a Directory, &'a Stamp)>) -> BTreeSet<String> {
    let members = stamped.flat_map(|(directory, stamp)| {
        let roles = directory.roles.iter().filter(|role| **role != CATALOG);
        roles.map(|role| format!("{role}-{}", stamp.directory))
    });
    members.collect()
}

fn stamped(all: &[Directory]) -> impl Iterator<Item = (&Directory, &Stamp)> {
    all.iter().filter_map(|directory| Some((directory, directory.stamp.as_ref()?)))
}

fn check_stamps(
    all: &[Directory],
    id: &BookieId,
    cluster: &str,
    store: &str,
) -> Result<(), String> {
    let present = members(stamped(all));
    let mut seen = BTreeSet::new();
    for (directory, stamp) in stamped(all) {
        let problem = if stamp.bookie != id.to_string() {
            let owner = &stamp.bookie;
            format!(
                "belongs to bookie {owner}, not {id}; set bookieId={owner}, or use other directories"
            )
        } else if stamp.cluster != cluster {
            let owner = &stamp.cluster;
            format!("belongs to cluster '{owner}', not '{cluster}'; check the metadata URI")
        } else if stamp.store != store {
            let owner = &stamp.store;
            format!(
                "belongs to store {owner}, and the other directories to {store}; check the mounts"
            )
        } else if !seen.insert(&stamp.directory) {
            "is a copy of another of the directories; remove it from the settings".to_owned()
        } else if let Some(missing) = stamp.members.difference(&present).next() {
            format!("lists a directory, {missing}, that is empty or not configured; bring it back")
        } else {
            continue;
        };
        return Err(format!("{} {problem}", directory.root.display()));
    }
    Ok(())
}

fn check_cookie(
    all: &[Directory],
    ours: &Cookie,
    stored: Option<&Versioned<Cookie>>,
) -> Result<(), String> {
    let id = &ours.bookie;
    match stored.map(|stored| &stored.value) {
        None if stamped(all).any(|(_, stamp)| !stamp.members.is_empty()) => Err(format!(
            "bookie {id} has data but no cookie in the cluster, so it was decommissioned; \
             start it on empty directories"
        )),
        Some(stored) if stored.index_dirs != ours.index_dirs => Err(format!(
            "the cluster knows bookie {id} with other data, in {} and {}; mount those directories, \
             choose another bookieId, or decommission the old bookie first",
            stored.journal_dirs.join(","),
            stored.ledger_dirs.join(","),
        )),
        _ => Ok(()),
    }
}
