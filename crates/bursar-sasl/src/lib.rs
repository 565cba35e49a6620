//! Kerberos and DIGEST-MD5 authentication, set up from JAAS files.
//!
//! As in BookKeeper and ZooKeeper, the mechanism is not negotiated: an end whose JAAS section
//! names `Krb5LoginModule` speaks GSSAPI, and any other DIGEST-MD5. Neither protects the traffic
//! that follows; TLS does that.
//!
//! Kerberos goes through MIT's `libgssapi_krb5.so.2`, which is loaded when first needed and reads
//! `/etc/krb5.conf`, or the file that `KRB5_CONFIG` names. Each login keeps its own tickets, so
//! one process may act as several principals.
//!
//! ```no_run
//! use bursar_sasl::{Jaas, SaslClient};
//!
//! let jaas = Jaas::read("/etc/bookkeeper/jaas.conf")?;
//! let to_bookies = SaslClient::for_bookies(&jaas, "BookKeeper")?;
//! let to_zookeeper = SaslClient::for_zookeeper(&jaas, "Client")?;
//! # Ok::<(), bursar_sasl::Error>(())
//! ```

mod allowed;
mod bookie;
mod client;
mod digest;
mod jaas;
mod kerberos;

pub use bookie::SaslBookie;
pub use client::SaslClient;
pub use jaas::Jaas;

/// The name that BookKeeper's SASL plug-in sends with each token.
const PLUGIN: &str = "sasl";

/// Why a login cannot be set up, in one line that holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);
