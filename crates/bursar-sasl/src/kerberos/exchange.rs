//! The two ends' turns: they set up a context, and then agree on no security layer.

use std::mem;
use std::sync::Arc;

use bursar_transport::auth::{AuthError, Exchange, Step};

use super::gss::{Context, Credential, Name, during};
use super::keytab::Keytab;
use super::login::Ticket;
use crate::allowed::AllowedIds;

/// The first byte of each token that sets up a context.
const GSS_TOKEN: u8 = 0x60;
const NO_LAYER: u8 = 1;
/// The layer, and the largest message that it takes.
const TERMS: [u8; 4] = [NO_LAYER, 0, 0, 0];

fn refused<T>(reason: &str) -> Result<T, AuthError> {
    Err(AuthError::Refused(reason.to_owned()))
}

pub(crate) struct Initiator {
    context: Context,
    target: Name,
    server: String,
    ticket: Arc<Ticket>,
    awaited: FromServer,
}

enum FromServer {
    /// With our first token.
    Start(Vec<u8>),
    Proof,
    Offer,
    Nothing,
}

impl Initiator {
    pub(super) fn new(ticket: Arc<Ticket>, server: String) -> Result<Self, AuthError> {
        let (mut context, target) = (Context::new()?, Name::new(&server)?);
        let (first, _) = context
            .initiate(&ticket.credential, &target, &[])
            .map_err(during(format!("{} cannot get a ticket for {server}", ticket.principal)))?;
        Ok(Self { context, target, server, ticket, awaited: FromServer::Start(first) })
    }

    fn take_turn(&mut self, token: &[u8]) -> Result<Step, AuthError> {
        match mem::replace(&mut self.awaited, FromServer::Nothing) {
            FromServer::Start(first) => {
                self.awaited = FromServer::Proof;
                Ok(Step::Continue(first))
            }
            FromServer::Proof if token.first() != Some(&GSS_TOKEN) => {
                refused("it does not speak Kerberos; check both JAAS sections")
            }
            FromServer::Proof => {
                let (reply, is_proved) =
                    self.context.initiate(&self.ticket.credential, &self.target, token)?;
                self.awaited = if is_proved { FromServer::Offer } else { FromServer::Proof };
                Ok(Step::Continue(reply))
            }
            FromServer::Offer => match self.context.verify(token)?[..] {
                [layers, _, _, _] if layers & NO_LAYER != 0 => {
                    Ok(Step::Done(Some(self.context.sign(&TERMS)?)))
                }
                _ => refused("it demands a SASL security layer; use TLS in its place"),
            },
            FromServer::Nothing => refused("the exchange is over"),
        }
    }
}

impl Exchange for Initiator {
    fn step(&mut self, token: &[u8]) -> Result<Step, AuthError> {
        self.take_turn(token).map_err(during(format!("Kerberos failed with {}", self.server)))
    }
}

pub(crate) struct Acceptor {
    context: Context,
    keys: Credential,
    allowed: AllowedIds,
    awaited: FromClient,
}

enum FromClient {
    Ticket,
    /// The empty token that acknowledges our proof to this principal.
    Receipt(String),
    Choice(String),
    Nothing,
}

impl Acceptor {
    pub(crate) fn new(keytab: &Keytab, allowed: AllowedIds) -> Result<Self, AuthError> {
        // That is no fault of the client's, and the file may be in the middle of being replaced.
        let keys = keytab.keys().map_err(|error| AuthError::Unavailable(error.to_string()))?;
        Ok(Self { context: Context::new()?, keys, allowed, awaited: FromClient::Ticket })
    }

    fn offer(&mut self, client: String) -> Result<Step, AuthError> {
        let offer = self.context.sign(&TERMS)?;
        self.awaited = FromClient::Choice(client);
        Ok(Step::Continue(offer))
    }
}

impl Exchange for Acceptor {
    fn step(&mut self, token: &[u8]) -> Result<Step, AuthError> {
        let unaccepted = during("the bookie cannot accept the Kerberos token".to_owned());
        match mem::replace(&mut self.awaited, FromClient::Nothing) {
            FromClient::Ticket if token.is_empty() => {
                refused("the bookie takes Kerberos tickets, not DIGEST-MD5 passwords")
            }
            FromClient::Ticket => {
                let (proof, client) = self.context.accept(&self.keys, token).map_err(unaccepted)?;
                let Some(client) = client else {
                    self.awaited = FromClient::Ticket;
                    return Ok(Step::Continue(proof));
                };
                // Now, since a client does not wait for an answer to its last token.
                self.allowed.admit(&client, None)?;
                // Java's client asks for no proof.
                if proof.is_empty() {
                    return self.offer(client);
                }
                self.awaited = FromClient::Receipt(client);
                Ok(Step::Continue(proof))
            }
            FromClient::Receipt(client) => self.offer(client),
            FromClient::Choice(client) => {
                match &self.context.verify(token).map_err(unaccepted)?[..] {
                    [NO_LAYER, _, _, _, acting_as @ ..] => {
                        let acting_as =
                            (!acting_as.is_empty()).then(|| String::from_utf8_lossy(acting_as));
                        self.allowed.admit(&client, acting_as.as_deref())?;
                        Ok(Step::Done(None))
                    }
                    _ => refused("the bookie has no SASL security layer; use TLS in its place"),
                }
            }
            FromClient::Nothing => refused("the Kerberos exchange is over"),
        }
    }
}
