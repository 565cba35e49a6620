//! Real servers for the interop suite and the benchmark: ZooKeeper, bookies of both kinds, and
//! Apache BookKeeper's Java client and shell.
//!
//! Every server is a process on a free loopback port. Dropping a fixture kills its process and
//! deletes its data, and prints the end of its log if the test is failing. Fixtures block, panic
//! when they cannot do their job, and need Linux and the set-up that `interop/run` does.

mod access;
mod bookie;
mod browser;
mod catalog;
mod cluster;
mod driver;
mod http;
mod java_client;
mod jvm;
mod kdc;
mod keytool;
mod peer;
mod port;
mod process;
mod prometheus;
mod sandbox;
mod secured_zookeeper;
mod session;
mod solo;
mod tool;
mod unconfirmed;
mod usage;
mod volume;
mod wait;
mod zookeeper;

pub use access::{Specimen, assert_every_call_is_denied, assert_round_trip};
pub use bookie::{Bookie, Kind};
pub use browser::Browser;
pub use catalog::StoredLedger;
pub use cluster::Cluster;
pub use driver::JavaError;
pub use http::{HttpReply, HttpSite};
pub use java_client::writing::Extras;
pub use java_client::{Appended, Fragment, JavaClient, JavaLedger, JavaMetadata, Protocol, Quorum};
pub use kdc::{Kdc, Principal, cache_section};
pub use keytool::{Keytool, tls_settings};
pub use peer::{Answer, Peer, Sample};
pub use process::{Exit, Log};
pub use prometheus::Prometheus;
pub use secured_zookeeper::{SecuredZooKeeper, digest_section, key_store};
pub use session::Session;
pub use solo::Solo;
pub use tool::{Report, Tool};
pub use unconfirmed::store_unconfirmed;
pub use usage::{Usage, drop_page_cache};
pub use volume::Volume;
pub use wait::wait_until;
pub use zookeeper::ZooKeeper;
