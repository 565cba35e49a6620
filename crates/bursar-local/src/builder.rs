use std::path::PathBuf;

use bursar_bookie::BookieConfig;
use bursar_metadata::{ConnectOptions, Metadata};
use bursar_runtime::Env;

use crate::directory::Directory;
use crate::healer::Healer;
use crate::member::{Life, Member};
use crate::{AutorecoveryConfig, Cluster, Error};

const DEFAULT_BOOKIES: usize = 3;
/// As many as can share one bookie's default memory cap.
pub(crate) const MAX_BOOKIES: usize = 16;
/// Keeps a test's disk use small, and lets it reach sealed segments with little data.
const TEMPORARY_SEGMENT_BYTES: u64 = 1 << 20;

/// Describes a [`Cluster`] to start.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    bookies: Option<usize>,
    directory: Option<PathBuf>,
    metadata_uri: Option<String>,
    autorecovery: Option<AutorecoveryConfig>,
}

impl Builder {
    /// How many bookies to run, from 1 to 16. They share a memory cap of 256 MiB. The default is
    /// as many as the directory has, or else 3.
    pub fn bookies(self, count: usize) -> Self {
        Self { bookies: Some(count), ..self }
    }

    /// Keeps the data in `path`, and takes up what is there. The default is a temporary directory
    /// that goes when the cluster does.
    pub fn directory(self, path: impl Into<PathBuf>) -> Self {
        Self { directory: Some(path.into()), ..self }
    }

    /// Keeps the metadata at `uri`, and creates a cluster there if there is none. The directory
    /// remembers it. The default is an SQLite file in the directory.
    pub fn metadata(self, uri: impl Into<String>) -> Self {
        Self { metadata_uri: Some(uri.into()), ..self }
    }

    /// Runs autorecovery beside the bookies, so that a killed one's copies are restored on the
    /// others. By default nothing does that.
    pub fn autorecovery(self, config: AutorecoveryConfig) -> Self {
        Self { autorecovery: Some(config), ..self }
    }

    /// Returns once every bookie is registered and serving.
    pub async fn start(self) -> Result<Cluster, Error> {
        if let Some(count) = self.bookies.filter(|count| !(1..=MAX_BOOKIES).contains(count)) {
            return Err(Error::BookieCount(count));
        }
        let directory = match &self.directory {
            Some(path) => Directory::lasting(path)?,
            None => Directory::temporary()?,
        };
        let saved = directory.saved()?;
        let (mut ids, held) = (saved.bookies.clone(), saved.bookies.len());
        let count = self.bookies.unwrap_or(if held == 0 { DEFAULT_BOOKIES } else { held });
        if count < held {
            return Err(Error::FewerBookies { dir: directory.path().to_owned(), held });
        }

        let uri = self.metadata_uri.as_ref().unwrap_or(&saved.metadata_uri);
        let mut cluster = Cluster::new(directory, uri.clone(), count)?;
        // Bookies that exist belong to a cluster, which a new one could not stand in for.
        cluster.run(prepare_metadata(uri.clone(), held == 0)).await?;
        let is_elsewhere = *uri != saved.metadata_uri;
        if is_elsewhere && held == 0 {
            cluster.directory.save_metadata_uri(uri)?;
        }
        if held < count {
            cluster.directory.add_bookies(&mut ids, count)?;
        }
        if self.directory.is_some() {
            cluster.directory.sync()?;
        }

        for id in ids {
            let dir = cluster.directory.path().join(id.as_str());
            let mut config = BookieConfig::new(dir.join("journal"), dir.join("ledgers"));
            config.id = Some(id.clone());
            config.memory_bytes /= count;
            if self.directory.is_none() {
                config.segment_bytes = TEMPORARY_SEGMENT_BYTES;
                // A test needs a few megabytes, however small a share of the disk that is.
                (config.full_above, config.writable_below) = (1.0, 1.0);
            }
            cluster.members.push(Member { id, config, life: Life::Absent });
        }
        cluster.start_members(0..count).await?;
        // Only now have the bookies shown that this is their cluster under another address.
        if is_elsewhere && held > 0 {
            cluster.directory.save_metadata_uri(uri)?;
        }
        // Last, or it would take the bookies that were still starting for lost.
        if let Some(config) = self.autorecovery {
            let start = Healer::start(config, uri.clone(), cluster.members[0].id.clone());
            cluster.healer = Some(cluster.run(start).await?);
        }
        Ok(cluster)
    }
}

async fn prepare_metadata(uri: String, create: bool) -> Result<(), Error> {
    let options = ConnectOptions { create, ..ConnectOptions::default() };
    Metadata::connect(&uri, options, &Env::system()).await?.close().await;
    Ok(())
}
