//! [`LedgerMetadata`] to and from the bytes that BookKeeper stores.

use bursar_protocol::{DigestType, LedgerId};
use prost::Message;

use super::record::{CLOSED, Custom, IN_RECOVERY, OPEN, Record, Segment};
use super::{Credentials, Format, Fragment, LedgerMetadata, LedgerState, Quorum};
use crate::backend::Node;
use crate::{Error, Result};

const HEADER: &str = "BookieMetadataFormatVersion\t";

/// ZooKeeper drops the connection of a client that sends or fetches much more.
const MAX_BYTES: usize = 1_000_000;

impl LedgerMetadata {
    /// The bytes that the store holds, which include the password.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let invalid = |reason| Error::Invalid(format!("cannot store the ledger: {reason}"));
        let record = self.to_record().map_err(invalid)?;
        let (version, body) = match self.format {
            Format::V1 => (1, record.to_lines().into_bytes()),
            Format::V2 => (2, record.to_text().into_bytes()),
            Format::V3 => (3, record.encode_length_delimited_to_vec()),
        };
        if body.len() > MAX_BYTES {
            return Err(invalid(format!(
                "its metadata takes {} bytes; keep it within {MAX_BYTES}",
                body.len()
            )));
        }
        Ok([format!("{HEADER}{version}\n").into_bytes(), body].concat())
    }

    pub(crate) fn decode(id: LedgerId, node: &Node) -> Result<Self> {
        parse(&node.value)
            .and_then(|(format, record)| Self::from_record(id, format, record, node.created_millis))
            .map_err(|reason| Error::corrupt(format!("the metadata of ledger {id}"), reason))
    }

    fn to_record(&self) -> Result<Record, String> {
        self.check()?;
        if self.format == Format::V1
            && (self.quorum.ack != self.quorum.write || !self.custom.is_empty())
        {
            return Err("format 1 has no custom metadata or separate ack quorum".to_owned());
        }
        let (state, last_entry, length) = match self.state {
            LedgerState::Open => (OPEN, None, 0),
            LedgerState::InRecovery => (IN_RECOVERY, None, 0),
            LedgerState::Closed { last_entry, length } => (CLOSED, last_entry, length),
        };
        let segment = |fragment: &Fragment| {
            Ok(Segment {
                members: fragment.ensemble.iter().map(ToString::to_string).collect(),
                first_entry: Some(convert("first entry", fragment.first_entry)?),
            })
        };
        let custom = self.custom.clone().into_iter().map(|(key, value)| Custom { key, value });
        Ok(Record {
            write_quorum: Some(convert("write quorum", self.quorum.write)?),
            ensemble_size: Some(convert("ensemble size", self.quorum.ensemble)?),
            length: Some(convert("length", length)?),
            last_entry: Some(last_entry.map_or(Ok(-1), |entry| convert("last entry", entry))?),
            state: Some(state),
            segments: self.fragments.iter().map(segment).collect::<Result<_, String>>()?,
            digest: self.credentials.as_ref().map(|credentials| match credentials.digest {
                DigestType::Crc32 => 1,
                DigestType::Mac => 2,
                DigestType::Crc32c => 3,
                DigestType::Dummy => 4,
            }),
            password: self.credentials.as_ref().map(|credentials| credentials.password.clone()),
            ack_quorum: Some(convert("ack quorum", self.quorum.ack)?),
            created_millis: self.stores_creation_time.then_some(self.created_millis as i64),
            custom: custom.collect(),
            creation_token: Some(self.creation_token),
        })
    }

    fn from_record(
        id: LedgerId,
        format: Format,
        record: Record,
        key_created_millis: u64,
    ) -> Result<Self, String> {
        let state = match record.state {
            Some(OPEN) => LedgerState::Open,
            Some(IN_RECOVERY) => LedgerState::InRecovery,
            Some(CLOSED) => LedgerState::Closed {
                last_entry: match record.last_entry() {
                    -1 => None,
                    entry => Some(convert("last entry", entry)?),
                },
                length: required("length", record.length)?,
            },
            _ => return Err("its state is missing or unknown".to_owned()),
        };
        let quorum = Quorum {
            ensemble: required("ensemble size", record.ensemble_size)?,
            write: required("write quorum", record.write_quorum)?,
            ack: required("ack quorum", record.ack_quorum.or(record.write_quorum))?,
        };
        let fragment = |segment: &Segment| {
            let members = segment.members.iter().map(|member| member.parse());
            Ok(Fragment {
                first_entry: required("first entry", segment.first_entry)?,
                ensemble: members.collect::<Result<_>>().map_err(|_| "it has a bad bookie id")?,
            })
        };
        let credentials = |password| {
            let digest = match record.digest {
                None | Some(1) => DigestType::Crc32,
                Some(2) => DigestType::Mac,
                Some(3) => DigestType::Crc32c,
                Some(4) => DigestType::Dummy,
                Some(_) => return Err("its digest type is unknown"),
            };
            Ok(Credentials { digest, password })
        };
        let metadata = Self {
            id,
            state,
            quorum,
            fragments: record.segments.iter().map(fragment).collect::<Result<_, String>>()?,
            credentials: record.password.map(credentials).transpose()?,
            custom: record.custom.into_iter().map(|custom| (custom.key, custom.value)).collect(),
            format,
            created_millis: record.created_millis.map_or(key_created_millis, |time| time as u64),
            stores_creation_time: record.created_millis.is_some(),
            creation_token: record.creation_token.unwrap_or(0),
        };
        metadata.check()?;
        Ok(metadata)
    }
}

fn parse(bytes: &[u8]) -> Result<(Format, Record), String> {
    match bytes.strip_prefix(HEADER.as_bytes()).ok_or("it lacks the format header")? {
        [b'1', b'\n', body @ ..] => Ok((Format::V1, Record::from_lines(body)?)),
        [b'2', b'\n', body @ ..] => Ok((Format::V2, Record::from_text(body)?)),
        [b'3', b'\n', body @ ..] => {
            let record =
                Record::decode_length_delimited(body).map_err(|error| error.to_string())?;
            Ok((Format::V3, record))
        }
        _ => Err("its format is not 1, 2 or 3".to_owned()),
    }
}

fn convert<T: TryFrom<U>, U>(name: &str, number: U) -> Result<T, String> {
    T::try_from(number).map_err(|_| format!("its {name} is out of range"))
}

fn required<T: TryFrom<U>, U>(name: &str, number: Option<U>) -> Result<T, String> {
    convert(name, number.ok_or_else(|| format!("its {name} is missing"))?)
}
