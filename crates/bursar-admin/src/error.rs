/// The result of an operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. Each message is one line that says what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The client failed, as when a ledger does not exist.
    #[error(transparent)]
    Client(#[from] bursar_client::Error),
    /// The metadata store failed.
    #[error(transparent)]
    Metadata(#[from] bursar_metadata::Error),
    /// The cluster's state does not allow it. Nothing was changed.
    #[error("{0}")]
    Refused(String),
    /// It was tried, and did not end as it should.
    #[error("{0}")]
    Failed(String),
}

impl From<bursar_client::AppendError> for Error {
    fn from(error: bursar_client::AppendError) -> Self {
        Self::Client(error.into())
    }
}
