//! The same client for programs without an async runtime.
//!
//! Each type wraps the one of its name at the crate's root, and documents only what differs. A
//! builder ends in a call instead of `.await`, and a stream is an [`Iterator`].
//!
//! A client has threads of its own, so entries go out between calls too. They end with the last
//! object that came from the client: close writers before that. Calling or dropping these types
//! inside async code panics.
//!
//! ```
//! use bursar_client::blocking::Client;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let runtime = tokio::runtime::Runtime::new()?;
//! # let cluster = runtime.block_on(bursar_local::Cluster::start(3))?;
//! # let uri = cluster.metadata_uri();
//! let client = Client::connect(uri)?;
//! let writer = client.create().quorum(3, 3, 2).writer()?;
//! writer.append("durable when this returns")?;
//! let ledger = writer.close()?;
//!
//! for entry in client.open(ledger.id).reader()?.read(..) {
//!     assert_eq!(entry?.payload, "durable when this returns");
//! }
//! client.close();
//! # Ok(()) }
//! ```

/// Defines `$name` as a wrapper of the async type of that name.
macro_rules! wrapper {
    ($(#[$attribute:meta])* $name:ident) => {
        #[doc = concat!("The blocking [`", stringify!($name), "`](crate::", stringify!($name), ").")]
        #[derive(Debug)]
        $(#[$attribute])*
        pub struct $name(pub(super) Hosted<crate::$name>);
    };
}

/// Defines methods that call the async type's: `now` if it returns at once, `wait` if it is async,
/// and `set` for a builder's.
macro_rules! forward {
    ($name:ident: $($how:ident $method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        impl $name {
            $(forward! {
                @$how
                concat!("See [`crate::", stringify!($name), "::", stringify!($method), "`]."),
                $method($($argument: $type),*) -> $output
            })*
        }
    };
    (@now $doc:expr, $method:ident($($argument:ident: $type:ty),*) -> $output:ty) => {
        #[doc = $doc]
        pub fn $method(&self, $($argument: $type),*) -> $output {
            self.0.inner.$method($($argument),*)
        }
    };
    (@wait $doc:expr, $method:ident($($argument:ident: $type:ty),*) -> $output:ty) => {
        #[doc = $doc]
        pub fn $method(&self, $($argument: $type),*) -> $output {
            self.0.wait(self.0.inner.$method($($argument),*))
        }
    };
    (@set $doc:expr, $method:ident($($argument:ident: $type:ty),*) -> $output:ty) => {
        #[doc = $doc]
        pub fn $method(self, $($argument: $type),*) -> $output {
            Self(Hosted { inner: self.0.inner.$method($($argument),*), runtime: self.0.runtime })
        }
    };
}

mod read;
mod write;

use std::fmt;
use std::sync::Arc;

use tokio::runtime::Runtime;

pub use self::read::{Iter, ListLedgers, OpenLedger, Reader};
pub use self::write::{AdvancedWriter, CreateLedger, Receipt, Writer};
use crate::{
    BookieId, BookieInfo, ClientBuilder, EntryList, Error, LedgerId, LedgerMetadata, Registry,
    Result,
};

/// An async value, and the runtime that must outlive it.
#[derive(Clone)]
pub(crate) struct Hosted<T> {
    inner: T,
    runtime: Arc<Runtime>,
}

impl<T> Hosted<T> {
    fn wait<F: IntoFuture>(&self, work: F) -> F::Output {
        self.runtime.block_on(work.into_future())
    }

    fn host<U>(&self, inner: U) -> Hosted<U> {
        Hosted { inner, runtime: self.runtime.clone() }
    }

    /// Waits for `work`, which uses the value up.
    fn consume<F: IntoFuture>(self, work: impl FnOnce(T) -> F) -> Hosted<F::Output> {
        let inner = self.runtime.block_on(async { work(self.inner).await });
        Hosted { inner, runtime: self.runtime }
    }
}

impl<T> Hosted<Result<T>> {
    fn transpose(self) -> Result<Hosted<T>> {
        Ok(Hosted { inner: self.inner?, runtime: self.runtime })
    }
}

impl<T: fmt::Debug> fmt::Debug for Hosted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl ClientBuilder {
    /// As [`ClientBuilder::connect`], for a [blocking](self) client.
    pub fn connect_blocking(self, uri: &str) -> Result<Client> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .thread_name("bursar-client")
            .enable_all()
            .build()
            .map_err(|error| Error::NoRuntime { reason: error.to_string() })?;
        let builder = Hosted { inner: self, runtime: Arc::new(runtime) };
        builder.consume(|builder| builder.connect(uri)).transpose().map(Client)
    }
}

wrapper!(
    #[derive(Clone)]
    Client
);

impl Client {
    /// Connects with the default settings. For others, see [`ClientBuilder::connect_blocking`].
    pub fn connect(uri: &str) -> Result<Self> {
        ClientBuilder::default().connect_blocking(uri)
    }

    /// See [`crate::Client::create`].
    pub fn create(&self) -> CreateLedger {
        CreateLedger(self.0.host(self.0.inner.create()))
    }

    /// See [`crate::Client::open`].
    pub fn open(&self, id: LedgerId) -> OpenLedger {
        OpenLedger(self.0.host(self.0.inner.open(id)))
    }

    /// See [`crate::Client::list_ledgers`].
    pub fn list_ledgers(&self) -> ListLedgers {
        ListLedgers(self.0.host(self.0.inner.list_ledgers()))
    }
}

forward! { Client:
    wait delete(id: LedgerId) -> Result<bool>;
    wait ledger_metadata(id: LedgerId) -> Result<LedgerMetadata>;
    wait bookies() -> Result<Registry>;
    wait bookie_info(bookie: &BookieId) -> Result<BookieInfo>;
    wait entries_on(bookie: &BookieId, ledger: LedgerId) -> Result<EntryList>;
    now memory_in_use() -> usize;
    now metrics() -> &crate::Metrics;
    wait close() -> ();
}
