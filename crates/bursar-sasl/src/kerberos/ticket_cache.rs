//! Tickets that somebody else has obtained, usually with `kinit`.

use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{io, thread};

use bursar_transport::auth::AuthError;

use super::gss::{Credential, Usage, during};
use super::login::Ticket;
use crate::Error;
use crate::jaas::Section;

const LONGEST_WAIT_SECONDS: u32 = 30;

#[derive(Clone, Debug)]
pub(super) struct TicketCache {
    /// `None` is the user's default.
    name: Option<String>,
    principal: Option<String>,
}

/// Renewal goes on until this is dropped.
#[derive(Debug)]
pub(super) struct Renewal {
    _alive: Sender<()>,
}

impl TicketCache {
    pub(super) fn of(module: &Section) -> Result<Option<Self>, Error> {
        if !module.is_on("useTicketCache")? {
            return Ok(None);
        }
        Ok(Some(Self { name: module.text("ticketCache")?, principal: module.text("principal")? }))
    }

    pub(super) fn ticket(&self) -> Result<Ticket, AuthError> {
        let store = self.name.as_deref().map(|name| (c"ccache", name));
        Credential::acquire(Usage::Initiate, self.principal.as_deref(), store.as_slice())
            .and_then(|credential| Ticket::new(credential, None))
            .map_err(during(format!("{} has no usable ticket, so run kinit", self.description())))
    }

    fn description(&self) -> String {
        match &self.name {
            Some(name) => format!("the ticket cache {name}"),
            None => "the default ticket cache".to_owned(),
        }
    }

    /// An expired ticket cannot be renewed, so this cannot wait until a connection needs one.
    pub(super) fn keep_renewed(&self) -> io::Result<Renewal> {
        let (cache, (alive, dropped)) = (self.clone(), mpsc::channel());
        thread::Builder::new()
            .name("kerberos".into())
            .spawn(move || cache.renew_until(&dropped))?;
        Ok(Renewal { _alive: alive })
    }

    /// Tries each time that the ticket's remaining life has halved.
    fn renew_until(&self, dropped: &Receiver<()>) {
        let seconds_left = || self.ticket().map_or(0, |ticket| ticket.seconds_left());
        let mut most = 0;
        loop {
            let mut left = seconds_left();
            most = most.max(left);
            if left > 0 && left <= most / 2 {
                if let Err(cause) = self.renew() {
                    let cache = self.description();
                    tracing::warn!("cannot renew {cache}, so run kinit within {left} s: {cause}");
                }
                left = seconds_left();
                most = left;
            }
            let seconds = if left == 0 { LONGEST_WAIT_SECONDS } else { left / 4 };
            let wait = Duration::from_secs(seconds.clamp(1, LONGEST_WAIT_SECONDS).into());
            if dropped.recv_timeout(wait) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    }

    fn renew(&self) -> Result<(), String> {
        let mut kinit = Command::new("kinit");
        kinit.arg("-R").args(self.name.iter().flat_map(|name| ["-c", name]));
        kinit.arg("--").args(&self.principal).stdin(Stdio::null());
        match kinit.output() {
            Ok(output) if output.status.success() => Ok(()),
            Ok(output) => Err(String::from_utf8_lossy(&output.stderr).trim().replace('\n', "; ")),
            Err(error) => Err(format!("cannot run kinit: {error}")),
        }
    }
}
