//! Makes sure that the directories, the bookie id and the cluster belong together. A bookie that
//! ran without some of its data, and did not know, would answer "absent" for entries that it
//! acknowledged.
//!
//! Directories join in three steps, each safe to repeat after a crash: a stamp that lists no
//! members, the cookie, then stamps that list them all. A directory that stands in for a missing
//! one counts as a loss, which the store then answers for. Paths may change.

pub(crate) mod directories;
mod offline;
mod stamp;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bursar_metadata::{BookieId, Cookie, LedgerMetadata, Metadata};
use bursar_protocol::LedgerId;
use bursar_runtime::Env;
use bursar_store::disk::Disk;
use futures::{StreamExt, TryStreamExt};

use self::directories::{Directory, JOURNAL, LEDGERS, as_members, write_stamps};
use self::stamp::Stamp;
use crate::{BookieConfig, StartError};

/// Longer than the session timeouts in use, after which a dead bookie is no longer registered.
const REGISTRATION_WAIT: Duration = Duration::from_secs(45);

/// A bookie's settled identity.
pub(crate) struct Identity {
    pub cookie: Cookie,
    pub directories: Vec<Directory>,
    /// The newest ledger when the store was made.
    pub floor: Option<LedgerId>,
    pub losses: u64,
}

/// Java rejects cookie fields that it does not know, so ours travel as the index directory.
fn tag(store: &str, losses: u64) -> Option<Vec<String>> {
    Some(vec![format!("{}{store}-{losses}", Cookie::STORE_TAG)])
}

fn parse_tag(cookie: &Cookie) -> Option<(&str, u64)> {
    let tag = cookie.index_dirs.as_ref()?.first()?.strip_prefix(Cookie::STORE_TAG)?;
    tag.split_once('-').and_then(|(store, losses)| Some((store, losses.parse().ok()?)))
}

pub(crate) async fn settle(
    found: Vec<Directory>,
    id: &BookieId,
    config: &BookieConfig,
    metadata: &Metadata,
    env: &Env,
    disk: &Arc<dyn Disk>,
) -> Result<Identity, StartError> {
    let paths = |dirs: &[PathBuf]| dirs.iter().map(|dir| dir.display().to_string()).collect();
    let mut cookie = Cookie {
        bookie: id.clone(),
        journal_dirs: paths(&config.journal_dirs),
        ledger_dirs: paths(&config.ledger_dirs),
        instance_id: metadata.instance_id().await?,
        index_dirs: None,
    };
    let layout = metadata.layout().await?;
    let stored = metadata.cookie(id).await?;
    let known = stored.as_ref().map(|stored| &stored.value);
    let known_tag = known.and_then(parse_tag);
    let random = || format!("{:016x}", env.random());
    let model = match stamps(&found).next() {
        Some((_, stamp)) => stamp.clone(),
        None => Stamp {
            bookie: id.to_string(),
            cluster: cookie.instance_id.clone().unwrap_or_default(),
            layout: layout.to_owned(),
            store: known_tag.map_or_else(random, |(store, _)| store.to_owned()),
            losses: 0,
            floor: metadata.newest_ledger_id().await?,
            directory: String::new(),
            members: BTreeSet::new(),
            renaming: None,
        },
    };
    check_stamps(&found, &cookie, layout, &model.store).map_err(StartError::Identity)?;
    check_cookie(&found, &cookie, &model.store, known).map_err(StartError::Identity)?;
    let known_losses = known_tag.map(|(_, losses)| losses);
    let has_lost = has_lost(&found, known_losses).map_err(StartError::Identity)?
        || known.is_none() && is_named_by_a_ledger(id, metadata).await?;
    if has_lost {
        await_unregistered(id, metadata).await?;
    }
    let losses = stamps(&found).map(|(_, stamp)| stamp.losses).chain(known_losses).max();
    let losses = losses.unwrap_or(0) + u64::from(has_lost);

    let mut claimed = found.clone();
    for directory in &mut claimed {
        let blank = || Stamp { directory: random(), members: BTreeSet::new(), ..model.clone() };
        directory.stamp.get_or_insert_with(blank);
    }
    env.run_blocking(write_stamps(disk.clone(), found, claimed.clone())).await?;
    cookie.index_dirs = tag(&model.store, losses);
    if known != Some(&cookie) {
        metadata.put_cookie(&cookie, stored.map(|stored| stored.version)).await?;
    }
    let directories = as_members(&claimed, Some(losses));
    env.run_blocking(write_stamps(disk.clone(), claimed, directories.clone())).await?;
    Ok(Identity { cookie, directories, floor: model.floor, losses })
}

/// Then the id has had an earlier life, whose cookie was deleted too soon.
async fn is_named_by_a_ledger(id: &BookieId, metadata: &Metadata) -> bursar_metadata::Result<bool> {
    let may_name = |(_, ledger): (_, bursar_metadata::Result<LedgerMetadata>)| {
        std::future::ready(ledger.map_or(true, |ledger| ledger.names(id)))
    };
    metadata.scan_ledgers().try_any(may_name).await
}

fn stamps(all: &[Directory]) -> impl Iterator<Item = (&Directory, &Stamp)> {
    all.iter().filter_map(|directory| Some((directory, directory.stamp.as_ref()?)))
}

/// The stamps of directories that may hold data.
fn joined(all: &[Directory]) -> impl Iterator<Item = (&Directory, &Stamp)> {
    stamps(all).filter(|(_, stamp)| !stamp.members.is_empty())
}

fn check_stamps(all: &[Directory], ours: &Cookie, layout: &str, store: &str) -> Result<(), String> {
    let (id, cluster) = (ours.bookie.as_str(), ours.instance_id.as_deref().unwrap_or_default());
    let mut seen = BTreeSet::new();
    for (directory, stamp) in stamps(all) {
        let problem = if let Some(new) = &stamp.renaming {
            // Under either id, it would drop the ledgers that have the other.
            format!("is half renamed to {new}; run `bursar shell updatecookie -b` again")
        } else if stamp.bookie != id {
            let owner = &stamp.bookie;
            format!(
                "belongs to bookie {owner}, not {id}; set bookieId={owner}, use other directories, \
                 or rename it with `bursar shell updatecookie -b`"
            )
        } else if stamp.cluster != cluster {
            let owner = &stamp.cluster;
            format!("belongs to cluster '{owner}', not '{cluster}'; check the metadata URI")
        } else if stamp.layout != layout {
            let was = &stamp.layout;
            format!(
                "knows its cluster in the {was} layout, not {layout}; restore the cluster's LAYOUT"
            )
        } else if stamp.store != store {
            let owner = &stamp.store;
            format!(
                "belongs to store {owner}, and the other directories to {store}; check the mounts"
            )
        } else if !seen.insert(&stamp.directory) {
            "is a copy of another of the directories; remove it from the settings".to_owned()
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
    store: &str,
    known: Option<&Cookie>,
) -> Result<(), String> {
    let (id, has_data) = (&ours.bookie, joined(all).next().is_some());
    let Some(known) = known else {
        let problem = "has data but no cookie in the cluster, so it was decommissioned";
        return if has_data {
            Err(format!("bookie {id} {problem}; start it on empty directories"))
        } else {
            Ok(())
        };
    };
    let dirs = |cookie: &Cookie| {
        format!("{} and {}", cookie.journal_dirs.join(","), cookie.ledger_dirs.join(","))
    };
    // Empty directories under other paths are more likely a mistake than a wiped disk.
    let is_ours = parse_tag(known).is_some_and(|(known, _)| known == store)
        && (stamps(all).next().is_some() || dirs(known) == dirs(ours));
    if is_ours {
        return Ok(());
    }
    Err(format!(
        "the cluster knows bookie {id} with other data, in {}, not that in {}; mount those \
         directories, choose another bookieId, or decommission the old bookie first",
        dirs(known),
        dirs(ours),
    ))
}

/// Whether the bookie has run on data that is not here now. An error if a directory is missing
/// and no other has been given in its place.
fn has_lost(all: &[Directory], known_losses: Option<u64>) -> Result<bool, String> {
    let present: BTreeSet<_> = all.iter().flat_map(Directory::members).collect();
    let mut has_lost = false;
    for (witness, stamp) in joined(all) {
        for role in [JOURNAL, LEDGERS] {
            let missing =
                stamp.members.difference(&present).filter(|member| member.starts_with(role));
            let missing: Vec<_> = missing.collect();
            let is_new = |directory: &&Directory| {
                directory.data_roles().any(|other| other == role)
                    && !directory.members().any(|member| stamp.members.contains(&member))
            };
            // A directory that has only changed its role still holds the data of its old one.
            let is_recast =
                |member: &&String| stamps(all).any(|(_, stamp)| member.ends_with(&stamp.directory));
            if missing.len() > all.iter().filter(is_new).count() || missing.iter().any(is_recast) {
                return Err(format!(
                    "{} lists a directory, {}, that is not configured as such; bring it back, or \
                     if it is lost, configure an empty one in its place",
                    witness.root.display(),
                    missing[0],
                ));
            }
            has_lost |= !missing.is_empty();
        }
        has_lost |= Some(stamp.losses) < known_losses;
    }
    // A first start that crashed after storing its cookie has lost nothing, but cannot tell.
    Ok(has_lost || known_losses.is_some() && joined(all).next().is_none())
}

/// Another bookie with this id would go on answering for data that we are about to write off.
async fn await_unregistered(id: &BookieId, metadata: &Metadata) -> Result<(), StartError> {
    tracing::warn!(bookie = %id, "a directory has been lost or replaced");
    let mut gone = metadata.watch_bookies().filter(|registry| {
        let is_gone = registry.as_ref().is_ok_and(|registry| {
            !registry.writable.contains(id) && !registry.read_only.contains(id)
        });
        std::future::ready(is_gone)
    });
    match tokio::time::timeout(REGISTRATION_WAIT, gone.next()).await {
        Ok(Some(_)) => Ok(()),
        _ => Err(StartError::Identity(format!(
            "bookie {id} is running elsewhere with other data; stop it, or choose another bookieId"
        ))),
    }
}
