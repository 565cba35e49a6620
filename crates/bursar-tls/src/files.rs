//! Where keys, certificates and passwords are kept.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::SetupError;

const MAX_FILE_BYTES: u64 = 4 << 20;

/// A PEM, PKCS12 or JKS file. Its contents tell which.
#[derive(Clone, Debug)]
pub struct StoreFile {
    /// Where it is.
    pub path: PathBuf,
    /// What opens it.
    pub password: Password,
}

/// The password of a store, or of an encrypted PEM key.
#[derive(Clone, Default)]
pub enum Password {
    /// It has none.
    #[default]
    None,
    /// It is this file's text, less any byte order mark and surrounding white space.
    File(PathBuf),
    /// It is this.
    Text(String),
}

/// A private key and its certificate chain.
#[derive(Clone, Debug)]
pub struct KeyFiles {
    /// Holds the key, and the chain unless that is in `certificate`.
    pub store: StoreFile,
    /// The chain of a PEM key, with its own certificate first.
    pub certificate: Option<PathBuf>,
}

impl StoreFile {
    /// A file without a password.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), password: Password::None }
    }

    pub(crate) fn read(&self) -> Result<Contents, SetupError> {
        let password = match &self.password {
            Password::None => String::new(),
            Password::File(path) => text(&read(path)?).trim().to_owned(),
            Password::Text(text) => text.clone(),
        };
        Ok(Contents { path: self.path.clone(), bytes: read(&self.path)?, password })
    }
}

impl KeyFiles {
    /// An unencrypted PEM key and its chain.
    pub fn pem(key: impl Into<PathBuf>, certificate: impl Into<PathBuf>) -> Self {
        Self { store: StoreFile::new(key), certificate: Some(certificate.into()) }
    }

    pub(crate) fn read(&self) -> Result<KeyContents, SetupError> {
        let certificate = self.certificate.as_ref().map(|path| StoreFile::new(path).read());
        Ok(KeyContents { store: self.store.read()?, certificate: certificate.transpose()? })
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::File(path) => f.debug_tuple("File").field(path).finish(),
            Self::Text(_) => f.write_str("Text(..)"),
        }
    }
}

/// A [`StoreFile`] as it was read.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Contents {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub password: String,
}

/// [`KeyFiles`] as they were read.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct KeyContents {
    pub store: Contents,
    pub certificate: Option<Contents>,
}

fn read(path: &Path) -> Result<Vec<u8>, SetupError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| SetupError::in_file(path, format!("cannot be read: {error}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(SetupError::in_file(path, "is over 4 MiB, too large for keys or a password"));
    }
    Ok(bytes)
}

/// UTF-8, or what a byte order mark says.
pub(crate) fn text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}
