//! The GSSAPI mechanism (RFC 4752), for authentication only.

mod exchange;
#[expect(unsafe_code, reason = "calls into the system's Kerberos library")]
mod gss;
mod keytab;
#[expect(unsafe_code, reason = "loads the system's Kerberos library")]
mod library;
mod login;
mod service;
mod ticket_cache;

pub(crate) use self::exchange::Acceptor;
pub(crate) use self::keytab::Keytab;
pub(crate) use self::login::Login;
pub(crate) use self::service::Service;
