//! A client's supply of tickets.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bursar_transport::auth::AuthError;
use parking_lot::Mutex;

use super::exchange::Initiator;
use super::gss::{Credential, PrivateCache};
use super::keytab::Keytab;
use super::library::library;
use super::service::Service;
use super::ticket_cache::{Renewal, TicketCache};
use crate::Error;
use crate::jaas::Section;

/// How long a connection waits for its turn at the KDC. Without a limit, retries against a silent
/// KDC would take up every pooled thread.
const LONGEST_QUEUEING: Duration = Duration::from_secs(5);

/// A ticket-granting ticket that was valid when it was found.
pub(super) struct Ticket {
    pub credential: Credential,
    pub principal: String,
    _cache: Option<PrivateCache>,
}

impl Ticket {
    pub(super) fn new(
        credential: Credential,
        cache: Option<PrivateCache>,
    ) -> Result<Self, AuthError> {
        match credential.inquire()? {
            (_, 0) => Err(AuthError::Refused("the ticket has expired".to_owned())),
            (principal, _) => Ok(Self { credential, principal, _cache: cache }),
        }
    }

    pub(super) fn seconds_left(&self) -> u32 {
        self.credential.inquire().map_or(0, |(_, seconds)| seconds)
    }
}

pub(crate) struct Login {
    source: Source,
    /// Locked also while a service ticket is fetched.
    held: Mutex<Option<Held>>,
}

#[derive(Debug)]
enum Source {
    /// As in Java, a cache comes first if it has a ticket.
    Keytab(Keytab, Option<TicketCache>),
    Cache {
        cache: TicketCache,
        _renewal: Renewal,
    },
}

/// The keytab's latest ticket.
struct Held {
    ticket: Arc<Ticket>,
    replace_at_seconds_left: u32,
}

impl Login {
    pub(crate) fn new(module: &Section) -> Result<Self, Error> {
        let (keytab, cache) = (Keytab::of(module)?, TicketCache::of(module)?);
        let source = match (keytab, cache) {
            (Some(keytab), cache) => Source::Keytab(keytab, cache),
            (None, Some(cache)) => {
                let renewal = cache.keep_renewed().map_err(|error| module.error(error))?;
                Source::Cache { cache, _renewal: renewal }
            }
            (None, None) => return Err(module.error("set useKeyTab=true or useTicketCache=true")),
        };
        library().map_err(Error)?;
        Ok(Self { source, held: Mutex::new(None) })
    }

    /// Gets a ticket for the server at `host`, from the KDC if need be.
    pub(crate) fn approach(&self, service: &Service, host: &str) -> Result<Initiator, AuthError> {
        let mut held = self.held.try_lock_for(LONGEST_QUEUEING).ok_or_else(|| {
            AuthError::Unavailable("the KDC or DNS has yet to answer an earlier request".to_owned())
        })?;
        let ticket = match &self.source {
            Source::Cache { cache, .. } => Arc::new(cache.ticket()?),
            Source::Keytab(keytab, cache) => match cache.as_ref().map(TicketCache::ticket) {
                Some(Ok(ticket)) => Arc::new(ticket),
                _ => refresh(&mut held, keytab)?,
            },
        };
        let server = service.principal_at(host, &ticket.principal);
        Initiator::new(ticket, server)
    }
}

/// Logs in again each time that the ticket's remaining life has halved. While that fails, the old
/// ticket serves out its time.
fn refresh(held: &mut Option<Held>, keytab: &Keytab) -> Result<Arc<Ticket>, AuthError> {
    let old = held.as_ref().map(|held| (held, held.ticket.seconds_left()));
    let ticket = match old {
        Some((old, left)) if left > old.replace_at_seconds_left => return Ok(old.ticket.clone()),
        Some((old, left @ 1..)) => keytab.log_in().map(Arc::new).unwrap_or_else(|error| {
            tracing::warn!("{error}; the last ticket is good for {left} s more");
            old.ticket.clone()
        }),
        _ => Arc::new(keytab.log_in()?),
    };
    let replace_at_seconds_left = ticket.seconds_left() / 2;
    *held = Some(Held { ticket: ticket.clone(), replace_at_seconds_left });
    Ok(ticket)
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}
