//! How bookies are named and reached.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use prost::Message;

use crate::{Error, Result};

/// A bookie's name: often `host:port`, but not an address. Clones are cheap.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BookieId(Arc<str>);

impl BookieId {
    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The address that the id spells, if it spells one.
    pub(crate) fn as_address(&self) -> Option<BookieAddress> {
        let (host, port) = self.0.rsplit_once(':').filter(|(host, _)| !host.is_empty())?;
        Some(BookieAddress::new(host, port.parse().ok()?))
    }
}

impl FromStr for BookieId {
    type Err = Error;

    fn from_str(id: &str) -> Result<Self> {
        // Java's set of characters: a single id outside it fails a Java client's whole listing.
        let allowed =
            |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b':'..=b'_');
        if id.bytes().all(allowed)
            && !matches!(id, "" | "." | "..")
            && !id.eq_ignore_ascii_case("readonly")
        {
            Ok(Self(id.into()))
        } else {
            Err(Error::Invalid(format!(
                "{id:?} is not a bookie id; use letters, digits, '.', '-', '_' and ':', \
                 and not the name \"readonly\""
            )))
        }
    }
}

impl fmt::Display for BookieId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for BookieId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Where a bookie listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BookieAddress {
    /// A host name or an IP address.
    pub host: String,
    /// The TCP port.
    pub port: u16,
}

pub(crate) const BOOKIE_PROTOCOL: &str = "bookie-rpc";

/// BookKeeper's `BookieServiceInfo`, the value of a registration.
#[derive(Message)]
struct ServiceInfo {
    #[prost(message, repeated, tag = "6")]
    endpoints: Vec<Endpoint>,
}

/// A service that a bookie's registration announces.
#[derive(Message)]
pub struct Endpoint {
    /// Its name.
    #[prost(string, required, tag = "1")]
    pub id: String,
    /// Its TCP port.
    #[prost(int32, required, tag = "2")]
    pub port: i32,
    /// A host name or an IP address.
    #[prost(string, required, tag = "3")]
    pub host: String,
    /// Such as `bookie-rpc` or `http`.
    #[prost(string, required, tag = "4")]
    pub protocol: String,
    /// The kinds of authentication that it takes.
    #[prost(string, repeated, tag = "5")]
    pub auth: Vec<String>,
    /// Such as `tls`.
    #[prost(string, repeated, tag = "6")]
    pub extensions: Vec<String>,
}

impl Endpoint {
    pub(crate) fn all_in(service_info: &[u8]) -> Result<Vec<Self>, String> {
        Ok(ServiceInfo::decode(service_info).map_err(|error| error.to_string())?.endpoints)
    }
}

impl BookieAddress {
    /// Java writes IPv6 addresses in brackets, which resolvers do not take.
    fn new(host: &str, port: u16) -> Self {
        Self { host: host.trim_start_matches('[').trim_end_matches(']').to_owned(), port }
    }

    pub(crate) fn to_service_info(&self) -> Vec<u8> {
        let endpoint = Endpoint {
            id: "bookie".to_owned(),
            port: self.port.into(),
            host: self.host.clone(),
            protocol: BOOKIE_PROTOCOL.to_owned(),
            ..Endpoint::default()
        };
        ServiceInfo { endpoints: vec![endpoint] }.encode_to_vec()
    }

    /// `None` if the registration names no address, as those of old bookies do not.
    pub(crate) fn from_service_info(bytes: &[u8], protocol: &str) -> Result<Option<Self>, String> {
        let endpoints = Endpoint::all_in(bytes)?;
        let Some(endpoint) = endpoints.iter().find(|end| end.protocol == protocol) else {
            return Ok(None);
        };
        let port = endpoint.port.try_into().map_err(|_| "its port is out of range")?;
        Ok(Some(Self::new(&endpoint.host, port)))
    }
}

impl fmt::Display for BookieAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
