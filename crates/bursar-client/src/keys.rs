use bursar_metadata::LedgerMetadata;
use bursar_protocol::{DigestType, Digester, EntryHeader, EntryId, LedgerId, MasterKey};

use crate::fault::Fault;
use crate::{Error, Result};

/// What a ledger's password unlocks.
#[derive(Clone, Debug)]
pub(crate) struct Keys {
    pub(crate) ledger: LedgerId,
    pub(crate) master: MasterKey,
    pub(crate) digester: Digester,
}

impl Keys {
    pub(crate) fn new(metadata: &LedgerMetadata, password: &[u8]) -> Result<Self> {
        Self::assuming(metadata, password, None)
    }

    /// `digest` is for the oldest metadata, which names none.
    pub(crate) fn assuming(
        metadata: &LedgerMetadata,
        password: &[u8],
        digest: Option<DigestType>,
    ) -> Result<Self> {
        let ledger = metadata.id;
        let digest = match &metadata.credentials {
            Some(credentials) if credentials.password == password => credentials.digest,
            Some(_) => return Err(Error::WrongPassword { ledger }),
            // BookKeeper's default.
            None => digest.unwrap_or(DigestType::Crc32),
        };
        let (master, digester) =
            (MasterKey::from_password(password), Digester::new(digest, password));
        Ok(Self { ledger, master, digester })
    }

    /// The header and payload of a sound entry of this ledger: `entry`, or any if that is `None`.
    pub(crate) fn verify<'a>(
        &self,
        body: &'a [u8],
        entry: Option<EntryId>,
    ) -> Result<(EntryHeader, &'a [u8]), Fault> {
        let is_wanted = |header: &EntryHeader| {
            header.ledger == self.ledger && entry.is_none_or(|entry| entry == header.entry)
        };
        let verified = self.digester.verify_entry(body).ok();
        verified.filter(|(header, _)| is_wanted(header)).ok_or(Fault::BadCopy)
    }
}
