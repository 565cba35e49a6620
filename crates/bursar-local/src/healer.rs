use bursar_client::Client;
use bursar_metadata::{BookieId, ConnectOptions, Metadata};
use bursar_repair::{Autorecovery, AutorecoveryConfig, Monitor};
use bursar_runtime::Env;

use crate::Error;

/// A cluster's autorecovery, with a session of its own that outlives any bookie.
pub(crate) struct Healer {
    client: Client,
    daemon: Autorecovery,
}

impl Healer {
    pub async fn start(
        config: AutorecoveryConfig,
        uri: String,
        id: BookieId,
    ) -> Result<Self, Error> {
        let env = Env::system();
        let metadata = Metadata::connect(&uri, ConnectOptions::default(), &env).await?;
        let client = Client::builder().with_metadata(metadata, env);
        Ok(Self { daemon: Autorecovery::start(config, &client, id), client })
    }

    pub fn monitor(&self) -> Monitor {
        self.daemon.monitor()
    }

    pub async fn stop(self) {
        self.daemon.stop().await;
        self.client.close().await;
    }
}
