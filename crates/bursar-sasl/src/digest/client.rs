use std::{fmt, mem};

use bursar_transport::auth::{AuthError, Exchange, Step};
use subtle::ConstantTimeEq;

use super::directives::{Directives, quote};
use super::{FIRST_USE, Terms, refused};
use crate::Error;
use crate::jaas::Section;

#[derive(Clone)]
pub(crate) struct User {
    pub(super) name: String,
    pub(super) password: String,
}

impl User {
    pub(crate) fn of(section: &Section) -> Result<Self, Error> {
        match (section.text("username")?, section.text("password")?) {
            (Some(name), Some(password)) => Ok(Self { name, password }),
            _ => Err(section.error("set username and password, or use Krb5LoginModule")),
        }
    }
}

impl fmt::Debug for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("User").field(&self.name).finish()
    }
}

pub(crate) struct Client {
    user: User,
    uri: &'static str,
    nonce: String,
    awaited: Awaited,
}

enum Awaited {
    Start,
    Challenge,
    Proof(String),
    Nothing,
}

impl Client {
    pub(crate) fn new(user: User, uri: &'static str, nonce: String) -> Self {
        Self { user, uri, nonce, awaited: Awaited::Start }
    }

    fn respond(&mut self, challenge: &Directives) -> Result<String, AuthError> {
        if challenge
            .get("qop")
            .is_some_and(|offered| offered.split(',').all(|q| q.trim() != "auth"))
        {
            return Err(refused("the server demands a SASL security layer; use TLS in its place"));
        }
        let terms = Terms {
            user: &self.user.name,
            realm: challenge.get("realm").unwrap_or_default(),
            password: &self.user.password,
            nonce: challenge.require("nonce")?,
            client_nonce: &self.nonce,
            acting_as: None,
            uri: self.uri,
        };
        self.awaited = Awaited::Proof(terms.server_proof());
        let [user, realm, nonce, client_nonce, uri] =
            [terms.user, terms.realm, terms.nonce, terms.client_nonce, terms.uri].map(quote);
        Ok(format!(
            "charset=utf-8,username={user},realm={realm},nonce={nonce},nc={FIRST_USE},\
             cnonce={client_nonce},digest-uri={uri},response={},qop=auth",
            terms.client_proof()
        ))
    }
}

impl Exchange for Client {
    fn step(&mut self, token: &[u8]) -> Result<Step, AuthError> {
        match mem::replace(&mut self.awaited, Awaited::Nothing) {
            Awaited::Start => {
                self.awaited = Awaited::Challenge;
                Ok(Step::Continue(Vec::new()))
            }
            Awaited::Challenge => {
                Ok(Step::Continue(self.respond(&Directives::parse(token)?)?.into()))
            }
            Awaited::Proof(proof) => {
                let reply = Directives::parse(token)?;
                if reply.require("rspauth")?.as_bytes().ct_eq(proof.as_bytes()).into() {
                    Ok(Step::Done(None))
                } else {
                    Err(refused("the server did not prove that it knows the password"))
                }
            }
            Awaited::Nothing => Err(refused("the DIGEST-MD5 exchange is over")),
        }
    }
}
