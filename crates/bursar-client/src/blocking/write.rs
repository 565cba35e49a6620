use super::Hosted;
use crate::{AppendError, DigestType, EntryId, LedgerId, LedgerMetadata, Result};

wrapper!(
    #[must_use = "nothing is created until `writer` or `advanced` is called"]
    CreateLedger
);

forward! { CreateLedger:
    set quorum(ensemble: usize, write: usize, ack: usize) -> Self;
    set digest(digest: DigestType) -> Self;
    set password(password: impl AsRef<[u8]>) -> Self;
    set custom(key: impl Into<String>, value: impl AsRef<[u8]>) -> Self;
    set id(id: LedgerId) -> Self;
    set deferred_sync() -> Self;
}

impl CreateLedger {
    /// Creates the ledger.
    pub fn writer(self) -> Result<Writer> {
        self.0.consume(|create| create).transpose().map(Writer)
    }

    /// See [`crate::CreateLedger::advanced`].
    pub fn advanced(self) -> Result<AdvancedWriter> {
        self.0.consume(crate::CreateLedger::advanced).transpose().map(AdvancedWriter)
    }
}

wrapper!(Writer);

forward! { Writer:
    now id() -> LedgerId;
    now max_entry_bytes() -> usize;
    now last_confirmed() -> Option<EntryId>;
    wait append(payload: impl AsRef<[u8]>) -> Result<EntryId, AppendError>;
    wait force() -> Result<Option<EntryId>>;
}

impl Writer {
    /// See [`crate::Writer::send`].
    pub fn send(&self, payload: impl AsRef<[u8]>) -> Result<Receipt, AppendError> {
        Ok(Receipt(self.0.host(self.0.wait(self.0.inner.send(payload))?)))
    }

    /// See [`crate::Writer::close`].
    pub fn close(self) -> Result<LedgerMetadata> {
        self.0.consume(crate::Writer::close).inner
    }
}

wrapper!(AdvancedWriter);

forward! { AdvancedWriter:
    now id() -> LedgerId;
    now max_entry_bytes() -> usize;
    now last_confirmed() -> Option<EntryId>;
    wait append(entry: EntryId, payload: impl AsRef<[u8]>) -> Result<EntryId, AppendError>;
    wait force() -> Result<Option<EntryId>>;
}

impl AdvancedWriter {
    /// See [`crate::AdvancedWriter::send`].
    pub fn send(&self, entry: EntryId, payload: impl AsRef<[u8]>) -> Result<Receipt, AppendError> {
        Ok(Receipt(self.0.host(self.0.wait(self.0.inner.send(entry, payload))?)))
    }

    /// See [`crate::AdvancedWriter::close`].
    pub fn close(self) -> Result<LedgerMetadata> {
        self.0.consume(crate::AdvancedWriter::close).inner
    }
}

wrapper!(Receipt);

forward! { Receipt:
    now entry_id() -> EntryId;
}

impl Receipt {
    /// Waits for the entry's acknowledgement.
    pub fn wait(self) -> Result<EntryId, AppendError> {
        self.0.consume(|receipt| receipt).inner
    }
}
