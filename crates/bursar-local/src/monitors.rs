use bursar_bookie::Monitor;

use crate::Cluster;

impl Cluster {
    /// Each running bookie's metrics and state. A bookie that is restarted needs a new one.
    pub fn monitors(&self) -> Vec<Monitor> {
        let bookies = self.members.iter().filter_map(|member| member.life.bookie());
        bookies.map(|bookie| bookie.monitor()).collect()
    }
}
