use std::fmt;
use std::sync::Arc;

use bursar_runtime::Env;
use parking_lot::Mutex;
use rustls::sign::CertifiedKey;

use crate::files::{Contents, KeyContents};
use crate::stores::Chain;
use crate::{KeyFiles, SetupError, StoreFile};

type Build<T> = dyn Fn(Chain, Option<CertifiedKey>) -> Result<T, SetupError> + Send + Sync;
type Reading = Result<(Option<Contents>, Option<KeyContents>), SetupError>;

/// A value made from key and trust files, and made again when their contents change. While they
/// are missing, cut short or do not go together, the last good value stays.
pub(crate) struct Renewing<T>(Arc<Shared<T>>);

struct Shared<T> {
    source: Source<T>,
    /// Locked while the files are read.
    last_read: Mutex<Reading>,
    /// The last that could be made.
    value: Mutex<Arc<T>>,
}

struct Source<T> {
    trust: Option<StoreFile>,
    keys: Option<KeyFiles>,
    build: Box<Build<T>>,
}

impl<T> Source<T> {
    fn read(&self) -> Reading {
        let trust = self.trust.as_ref().map(StoreFile::read).transpose()?;
        Ok((trust, self.keys.as_ref().map(KeyFiles::read).transpose()?))
    }

    fn make(&self, reading: &Reading) -> Result<Arc<T>, SetupError> {
        let (trust, keys) = reading.as_ref().map_err(SetupError::clone)?;
        let trusted = trust.as_ref().map(Contents::trusted).transpose()?;
        let identity = keys.as_ref().map(KeyContents::identity).transpose()?;
        (self.build)(trusted.unwrap_or_default(), identity).map(Arc::new)
    }
}

impl<T: Send + Sync + 'static> Renewing<T> {
    pub fn new(
        trust: Option<StoreFile>,
        keys: Option<KeyFiles>,
        build: impl Fn(Chain, Option<CertifiedKey>) -> Result<T, SetupError> + Send + Sync + 'static,
    ) -> Result<Self, SetupError> {
        let source = Source { trust, keys, build: Box::new(build) };
        let reading = source.read();
        let value = source.make(&reading)?;
        Ok(Self(Arc::new(Shared { source, last_read: reading.into(), value: value.into() })))
    }

    /// Looks at the files, and gives the same `Arc` as before unless they were renewed. Reading
    /// them costs far less than the handshake that follows.
    pub async fn current(&self, env: &Env) -> Arc<T> {
        let shared = self.0.clone();
        env.run_blocking(async move { shared.refresh() }).await
    }
}

impl<T> Shared<T> {
    fn refresh(&self) -> Arc<T> {
        // Files on a hung mount must hold up one thread, not one for each connection.
        let Some(mut last_read) = self.last_read.try_lock() else {
            return self.value.lock().clone();
        };
        let reading = self.source.read();
        if reading != *last_read {
            match self.source.make(&reading) {
                Ok(renewed) => {
                    tracing::info!("took up renewed TLS files");
                    *self.value.lock() = renewed;
                }
                Err(error) => tracing::warn!(%error, "keeping the TLS files that were read before"),
            }
            *last_read = reading;
        }
        self.value.lock().clone()
    }
}

impl<T> Clone for Renewing<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Renewing<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Source { trust, keys, .. } = &self.0.source;
        f.debug_struct("Renewing").field("trust", trust).field("keys", keys).finish()
    }
}
