use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, mem};

use bursar_transport::auth::{AuthError, Exchange, Step};
use subtle::ConstantTimeEq;

use super::directives::{Directives, quote};
use super::{BOOKIE_REALM, BOOKIE_URI, Terms, refused};
use crate::Error;
use crate::allowed::AllowedIds;
use crate::jaas::Section;

/// Passwords by user name.
pub(crate) struct Users(BTreeMap<String, String>);

impl Users {
    pub(crate) fn of(section: &Section) -> Result<Self, Error> {
        let mut users = BTreeMap::new();
        for key in section.keys() {
            if let Some(name) = key.strip_prefix("user_") {
                users.extend(section.text(key)?.map(|password| (name.to_owned(), password)));
            }
        }
        if users.is_empty() {
            return Err(section.error("add user_<name>=\"<password>\", or use Krb5LoginModule"));
        }
        Ok(Self(users))
    }
}

impl fmt::Debug for Users {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

pub(crate) struct Server {
    users: Arc<Users>,
    allowed: AllowedIds,
    nonce: String,
    awaited: Awaited,
}

enum Awaited {
    Start,
    Response,
    Nothing,
}

impl Server {
    pub(crate) fn new(users: Arc<Users>, allowed: AllowedIds, nonce: String) -> Self {
        Self { users, allowed, nonce, awaited: Awaited::Start }
    }

    /// The proof is checked against our own realm, nonce and URI, whatever the client repeats.
    fn verify(&self, response: &Directives) -> Result<String, AuthError> {
        let user = response.require("username")?;
        let password = self.users.0.get(user);
        let terms = Terms {
            user,
            realm: BOOKIE_REALM,
            // A stranger gets the same work and the same answer as a wrong password.
            password: password.map_or("", String::as_str),
            nonce: &self.nonce,
            client_nonce: response.require("cnonce")?,
            acting_as: response.get("authzid"),
            uri: BOOKIE_URI,
        };
        let proof = response.require("response")?.as_bytes();
        if !bool::from(proof.ct_eq(terms.client_proof().as_bytes())) || password.is_none() {
            return Err(refused("wrong user name or password"));
        }
        self.allowed.admit(user, terms.acting_as)?;
        Ok(format!("rspauth={}", terms.server_proof()))
    }
}

impl Exchange for Server {
    fn step(&mut self, token: &[u8]) -> Result<Step, AuthError> {
        match mem::replace(&mut self.awaited, Awaited::Nothing) {
            Awaited::Start if token.is_empty() => {
                self.awaited = Awaited::Response;
                let [realm, nonce] = [BOOKIE_REALM, &self.nonce].map(quote);
                let challenge = format!(
                    "realm={realm},nonce={nonce},qop=\"auth\",charset=utf-8,algorithm=md5-sess"
                );
                Ok(Step::Continue(challenge.into()))
            }
            Awaited::Start => Err(refused("the bookie takes DIGEST-MD5 passwords, not Kerberos")),
            Awaited::Response => {
                Ok(Step::Done(Some(self.verify(&Directives::parse(token)?)?.into())))
            }
            Awaited::Nothing => Err(refused("the DIGEST-MD5 exchange is over")),
        }
    }
}
