//! Creating a cluster, and making sure that answers come from it.

mod erase;

use crate::backend::{NewKey, Node};
use crate::layout::Layout;
use crate::registry::READ_ONLY;
use crate::{Error, Metadata, Result};

const INSTANCE_ID: &str = "INSTANCEID";
const LAYOUT: &str = "LAYOUT";

/// What tells one cluster from another. Old clusters have no instance id and Pulsar's have no
/// layout, so either key marks a root as a cluster's.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Cluster {
    pub layout: Layout,
    pub instance_id: Option<String>,
}

impl Metadata {
    /// Creates a cluster, unless there is one. Any number of callers may race.
    pub async fn init_cluster(&self) -> Result<()> {
        match self.check_cluster().await {
            Err(Error::NoCluster(_)) => {}
            outcome => return outcome.map(drop),
        }
        let layout = self.shared.required_layout.unwrap_or_default();
        let mut keys = vec![
            NewKey::lasting(INSTANCE_ID, self.random_uuid()),
            NewKey::lasting(LAYOUT, layout.encode()),
        ];
        self.retry(|| self.backend.create_root()).await?;
        if self.retry(|| self.backend.get(READ_ONLY)).await?.is_none() {
            keys.push(NewKey::lasting(READ_ONLY, []));
        }
        match self.retry(|| self.backend.create(&keys)).await {
            Ok(_) | Err(Error::Exists) => self.check_cluster().await.map(drop),
            Err(error) => Err(error),
        }
    }

    /// The cluster's instance id, up to date. Only very old clusters have none.
    pub async fn instance_id(&self) -> Result<Option<String>> {
        Ok(self.check_cluster().await?.instance_id.clone())
    }

    /// BookKeeper's name for how the cluster's ledgers are laid out, such as `Hierarchical`.
    pub async fn layout(&self) -> Result<&'static str> {
        Ok(self.cluster().await?.layout.name())
    }

    /// The cluster, which is looked up only once.
    pub(crate) async fn cluster(&self) -> Result<&Cluster> {
        match self.shared.cluster.get() {
            Some(cluster) => Ok(cluster),
            None => self.check_cluster().await,
        }
    }

    /// The cluster, if it is still there now.
    pub(crate) async fn check_cluster(&self) -> Result<&Cluster> {
        self.get_all_up_to_date(Vec::new()).await?;
        Ok(self.shared.cluster.get().expect("a successful read has found the cluster"))
    }

    pub(crate) async fn get_up_to_date(&self, key: impl Into<String>) -> Result<Option<Node>> {
        self.get_all_up_to_date(vec![key.into()]).await?.remove(0)
    }

    /// Reads `keys` and, in the same request, the marks of the cluster. The marks come last, so
    /// that a root that vanishes midway cannot make a key seem deleted.
    pub(crate) async fn get_all_up_to_date(
        &self,
        mut keys: Vec<String>,
    ) -> Result<Vec<Result<Option<Node>>>> {
        keys.extend([INSTANCE_ID, LAYOUT].map(str::to_owned));
        let mut nodes = self.retry(|| self.backend.get_up_to_date(&keys)).await?;
        let mut next_mark = || nodes.pop().expect("the backend answers for every key");
        let (layout, instance_id) = (next_mark()?, next_mark()?);
        self.recognise(layout, instance_id)?;
        Ok(nodes)
    }

    fn recognise(&self, layout: Option<Node>, instance_id: Option<Node>) -> Result<()> {
        let location = self.location();
        if layout.is_none() && instance_id.is_none() {
            return Err(Error::NoCluster(location.to_owned()));
        }
        let required = self.shared.required_layout;
        let layout = layout.map(|node| Layout::decode(&node.value)).transpose()?;
        // Only Pulsar leaves it out. Taking the URI's word would make every ledger seem deleted.
        let layout = layout.unwrap_or_default();
        if required.is_some_and(|required| required != layout) {
            return Err(Error::Invalid(format!(
                "the cluster at {location} has the {} layout; use a plain zk:// URI to follow it",
                layout.name()
            )));
        }
        let instance_id = instance_id.map(|node| String::from_utf8_lossy(&node.value).into_owned());
        let found = Cluster { layout, instance_id };
        match self.shared.cluster.set(found) {
            Err(found) if self.shared.cluster.get() != Some(&found) => {
                Err(Error::ClusterReplaced(location.to_owned()))
            }
            _ => Ok(()),
        }
    }

    fn random_uuid(&self) -> String {
        let (high, low) = (self.shared.env.random(), self.shared.env.random());
        format!(
            "{:08x}-{:04x}-4{:03x}-{:04x}-{:012x}",
            high >> 32,
            (high >> 16) & 0xffff,
            high & 0xfff,
            0x8000 | (low >> 50),
            low & 0xffff_ffff_ffff
        )
    }
}
