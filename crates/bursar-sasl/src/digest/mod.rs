//! DIGEST-MD5 (RFC 2831), for authentication only.

mod client;
mod directives;
mod server;
#[cfg(test)]
mod tests;

use bursar_transport::auth::AuthError;
use md5::{Digest, Md5};

pub(crate) use self::client::{Client, User};
pub(crate) use self::server::{Server, Users};

/// BookKeeper's protocol and server name.
pub(crate) const BOOKIE_URI: &str = "bookkeeper/bookkeeper";
const BOOKIE_REALM: &str = "bookkeeper";
/// The nonce count: a nonce is used once.
const FIRST_USE: &str = "00000001";

pub(crate) fn nonce() -> Result<String, AuthError> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes)
        .map_err(|error| AuthError::Unavailable(format!("cannot draw a nonce: {error}")))?;
    Ok(hex::encode(bytes))
}

/// What the two ends' proofs are made of.
struct Terms<'a> {
    user: &'a str,
    realm: &'a str,
    password: &'a str,
    nonce: &'a str,
    client_nonce: &'a str,
    acting_as: Option<&'a str>,
    uri: &'a str,
}

impl Terms<'_> {
    fn client_proof(&self) -> String {
        self.proof("AUTHENTICATE")
    }

    fn server_proof(&self) -> String {
        self.proof("")
    }

    fn proof(&self, method: &str) -> String {
        let Self { nonce, client_nonce, uri, .. } = self;
        let secret = [self.user, self.realm, self.password].map(latin1_if_possible).join(&b':');
        let acting_as = self.acting_as.map_or(String::new(), |id| format!(":{id}"));
        let session = Md5::new()
            .chain_update(Md5::digest(secret))
            .chain_update(format!(":{nonce}:{client_nonce}{acting_as}"));
        let session = hex::encode(session.finalize());
        let request = hex::encode(Md5::digest(format!("{method}:{uri}")));
        let all = format!("{session}:{nonce}:{FIRST_USE}:{client_nonce}:auth:{request}");
        hex::encode(Md5::digest(all))
    }
}

/// The RFC hashes text this way, to share password files with HTTP.
fn latin1_if_possible(text: &str) -> Vec<u8> {
    text.chars().map(u8::try_from).collect::<Result<_, _>>().unwrap_or_else(|_| text.into())
}

fn refused(reason: &str) -> AuthError {
    AuthError::Refused(reason.to_owned())
}
