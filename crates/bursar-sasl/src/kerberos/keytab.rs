//! A principal's keys on disk. The file is read for each use, so keys may be rotated under us.

use std::fs::File;

use bursar_transport::auth::AuthError;

use super::gss::{Credential, PrivateCache, Usage, during};
use super::login::Ticket;
use crate::Error;
use crate::jaas::Section;

#[derive(Debug)]
pub(crate) struct Keytab {
    path: String,
    principal: String,
}

impl Keytab {
    pub(super) fn of(module: &Section) -> Result<Option<Self>, Error> {
        if !module.is_on("useKeyTab")? {
            return Ok(None);
        }
        let (Some(path), Some(principal)) = (module.text("keyTab")?, module.text("principal")?)
        else {
            return Err(module.error("useKeyTab=true needs keyTab and principal"));
        };
        let path = path.strip_prefix("file:").or(path.strip_prefix("FILE:")).unwrap_or(&path);
        // The library would say only that it has no credentials.
        File::open(path)
            .map_err(|error| module.error(format!("cannot read the keytab {path}: {error}")))?;
        Ok(Some(Self { path: path.to_owned(), principal }))
    }

    /// Also checks that the file has the principal's key.
    pub(crate) fn for_accepting(module: &Section) -> Result<Self, Error> {
        let keytab =
            Self::of(module)?.ok_or_else(|| module.error("a bookie needs useKeyTab=true"))?;
        keytab.keys().map_err(|error| module.error(error))?;
        Ok(keytab)
    }

    pub(super) fn keys(&self) -> Result<Credential, AuthError> {
        let Self { path, principal } = self;
        Credential::acquire(Usage::Accept, Some(principal), &[(c"keytab", &format!("FILE:{path}"))])
            .map_err(during(format!("cannot use the keytab {path}")))
    }

    /// Asks the KDC for a new ticket-granting ticket.
    pub(super) fn log_in(&self) -> Result<Ticket, AuthError> {
        let (Self { path, principal }, cache) = (self, PrivateCache::new());
        // Likewise, the library would not say that the key is missing.
        self.keys()?;
        let store = [(c"client_keytab", &*format!("FILE:{path}")), (c"ccache", cache.name())];
        Credential::acquire(Usage::Initiate, Some(principal), &store)
            .and_then(|credential| Ticket::new(credential, Some(cache)))
            .map_err(during(format!("cannot log in as {principal} with the keytab {path}")))
    }
}
