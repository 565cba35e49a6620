//! What a ledger's password and digest type turn into.

use std::fmt;

use crc32c::{crc32c, crc32c_append};
use hmac::{Hmac, KeyInit, Mac};
use sha1::{Digest, Sha1};

use crate::{EntryHeader, ExplicitLac};

fn derive_key(purpose: &str, password: &[u8]) -> [u8; 20] {
    Sha1::new().chain_update(purpose).chain_update(password).finalize().into()
}

/// What a bookie knows of a ledger's password.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct MasterKey(pub [u8; 20]);

impl MasterKey {
    /// The key of ledgers that have this password, which may be empty.
    pub fn from_password(password: &[u8]) -> Self {
        Self(derive_key("ledger", password))
    }
}

impl fmt::Debug for MasterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MasterKey(..)")
    }
}

/// How a ledger's entries are checked from writer to reader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DigestType {
    /// zlib's CRC-32.
    Crc32,
    /// HMAC-SHA1, keyed by the password.
    Mac,
    /// The Castagnoli CRC.
    #[default]
    Crc32c,
    /// No check.
    Dummy,
}

/// Why a body is not what its writer wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DigestError {
    /// It is too short for its header and digest, or has a negative id.
    #[error("the header is incomplete or invalid")]
    Malformed,
    /// Its digest is not that of its bytes.
    #[error("the digest does not match")]
    Mismatch,
}

/// Writes and checks one ledger's entries.
#[derive(Clone)]
pub struct Digester(Algorithm);

#[derive(Clone)]
enum Algorithm {
    Crc32,
    Mac(Box<Hmac<Sha1>>),
    Crc32c,
    Dummy,
}

/// A digest in its first [`Digester::digest_len`] bytes, then zeros.
type Padded = [u8; 20];

impl Digester {
    /// Only [`DigestType::Mac`] uses the password.
    pub fn new(digest: DigestType, password: &[u8]) -> Self {
        Self(match digest {
            DigestType::Crc32 => Algorithm::Crc32,
            DigestType::Mac => {
                let keyed = Hmac::new_from_slice(&derive_key("mac", password));
                Algorithm::Mac(Box::new(keyed.expect("HMAC takes keys of any length")))
            }
            DigestType::Crc32c => Algorithm::Crc32c,
            DigestType::Dummy => Algorithm::Dummy,
        })
    }

    /// How much longer an entry is than its payload.
    #[inline]
    pub fn overhead(&self) -> usize {
        EntryHeader::BYTES + self.digest_len()
    }

    /// Appends a whole entry.
    #[inline]
    pub fn write_entry(&self, header: &EntryHeader, payload: &[u8], out: &mut Vec<u8>) {
        self.write(&header.to_bytes(), payload, out);
    }

    /// Checks an entry's digest, and returns its header and payload. The caller checks that the
    /// ids are the ones it asked for.
    #[inline]
    pub fn verify_entry<'a>(&self, body: &'a [u8]) -> Result<(EntryHeader, &'a [u8]), DigestError> {
        let payload = self.verify(body, EntryHeader::BYTES)?;
        Ok((EntryHeader::parse(body).ok_or(DigestError::Malformed)?, payload))
    }

    /// Appends the body of an explicit LAC.
    pub fn write_lac(&self, lac: &ExplicitLac, out: &mut Vec<u8>) {
        self.write(&lac.to_bytes(), &[], out);
    }

    /// Checks an explicit LAC's digest. The caller checks the ledger id.
    pub fn verify_lac(&self, body: &[u8]) -> Result<ExplicitLac, DigestError> {
        self.verify(body, ExplicitLac::BYTES)?;
        ExplicitLac::parse(body).ok_or(DigestError::Malformed)
    }

    #[inline]
    fn write(&self, header: &[u8], payload: &[u8], out: &mut Vec<u8>) {
        let digest = &self.digest(header, payload)[..self.digest_len()];
        out.reserve(header.len() + digest.len() + payload.len());
        out.extend_from_slice(header);
        out.extend_from_slice(digest);
        out.extend_from_slice(payload);
    }

    #[inline]
    fn verify<'a>(&self, body: &'a [u8], header_len: usize) -> Result<&'a [u8], DigestError> {
        let (header, rest) = body.split_at_checked(header_len).ok_or(DigestError::Malformed)?;
        let (found, payload) =
            rest.split_at_checked(self.digest_len()).ok_or(DigestError::Malformed)?;
        // No early exit, so that timing says nothing about a MAC.
        let expected = self.digest(header, payload);
        let difference = found.iter().zip(expected).fold(0, |bits, (a, b)| bits | (a ^ b));
        if difference == 0 { Ok(payload) } else { Err(DigestError::Mismatch) }
    }

    #[inline]
    fn digest_len(&self) -> usize {
        match self.0 {
            Algorithm::Crc32 => 8,
            Algorithm::Mac(_) => 20,
            Algorithm::Crc32c => 4,
            Algorithm::Dummy => 0,
        }
    }

    #[inline]
    fn digest(&self, header: &[u8], payload: &[u8]) -> Padded {
        let mut digest = Padded::default();
        match &self.0 {
            Algorithm::Crc32 => {
                let mut crc = crc32fast::Hasher::new();
                crc.update(header);
                crc.update(payload);
                digest[4..8].copy_from_slice(&crc.finalize().to_be_bytes());
            }
            Algorithm::Mac(keyed) => {
                let mac = Hmac::clone(keyed).chain_update(header).chain_update(payload);
                digest = mac.finalize().into_bytes().into();
            }
            Algorithm::Crc32c => {
                let crc = crc32c_append(crc32c(header), payload);
                digest[..4].copy_from_slice(&crc.to_be_bytes());
            }
            Algorithm::Dummy => {}
        }
        digest
    }
}

impl fmt::Debug for Digester {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Digester(..)")
    }
}
