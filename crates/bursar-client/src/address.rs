use std::time::Duration;

use bursar_metadata::{BookieAddress, BookieId, Error, Metadata};
use bursar_runtime::HashMap;
use bursar_transport::Resolver;
use parking_lot::Mutex;

/// Asks the registry where a bookie is. Only while the metadata store is silent does it fall back
/// on the last answer: otherwise another bookie may have that address by now.
pub(crate) struct AddressBook {
    metadata: Metadata,
    silent_after: Duration,
    last_known: Mutex<HashMap<BookieId, BookieAddress>>,
}

impl AddressBook {
    pub(crate) fn new(metadata: Metadata, silent_after: Duration) -> Self {
        Self { metadata, silent_after, last_known: Mutex::default() }
    }

    async fn look_up(&self, id: &BookieId) -> Result<BookieAddress, Error> {
        let asking = self.metadata.bookie_address(id);
        let last_known = self.last_known.lock().get(id).cloned();
        let answer = match last_known {
            None => asking.await,
            Some(address) => match tokio::time::timeout(self.silent_after, asking).await {
                Err(_) | Ok(Err(Error::Unreachable(_))) => return Ok(address),
                Ok(answer) => answer,
            },
        };
        match &answer {
            Ok(address) => self.last_known.lock().insert(id.clone(), address.clone()),
            Err(_) => self.last_known.lock().remove(id),
        };
        answer
    }
}

impl Resolver for AddressBook {
    type Id = BookieId;

    async fn resolve(&self, id: &BookieId) -> Result<(String, u16), String> {
        match self.look_up(id).await {
            Ok(BookieAddress { host, port }) => Ok((host, port)),
            Err(Error::NotRegistered(_)) => Err("it is not registered".to_owned()),
            Err(error) => Err(error.to_string()),
        }
    }
}
