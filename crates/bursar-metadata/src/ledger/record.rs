//! The fields of a ledger's stored metadata, in binary (format 3) and as text (format 2).

use prost::Message;

use crate::text::{Fields, Printer};

pub(super) const OPEN: i32 = 1;
pub(super) const IN_RECOVERY: i32 = 2;
pub(super) const CLOSED: i32 = 3;

/// Enum names, in the order of their numbers from 1.
const STATES: &[&str] = &["OPEN", "IN_RECOVERY", "CLOSED"];
const DIGESTS: &[&str] = &["CRC32", "HMAC", "CRC32C", "DUMMY"];

/// Required fields are optional here, because prost would not notice that one is missing.
#[derive(Message)]
#[prost(skip_debug)]
pub(super) struct Record {
    #[prost(int32, optional, tag = "1")]
    pub write_quorum: Option<i32>,
    #[prost(int32, optional, tag = "2")]
    pub ensemble_size: Option<i32>,
    #[prost(int64, optional, tag = "3")]
    pub length: Option<i64>,
    #[prost(int64, optional, tag = "4")]
    pub last_entry: Option<i64>,
    #[prost(int32, optional, tag = "5")]
    pub state: Option<i32>,
    #[prost(message, repeated, tag = "6")]
    pub segments: Vec<Segment>,
    #[prost(int32, optional, tag = "7")]
    pub digest: Option<i32>,
    #[prost(bytes = "vec", optional, tag = "8")]
    pub password: Option<Vec<u8>>,
    #[prost(int32, optional, tag = "9")]
    pub ack_quorum: Option<i32>,
    #[prost(int64, optional, tag = "10")]
    pub created_millis: Option<i64>,
    #[prost(message, repeated, tag = "11")]
    pub custom: Vec<Custom>,
    #[prost(int64, optional, tag = "12")]
    pub creation_token: Option<i64>,
}

#[derive(Message)]
pub(super) struct Segment {
    #[prost(string, repeated, tag = "1")]
    pub members: Vec<String>,
    #[prost(int64, optional, tag = "2")]
    pub first_entry: Option<i64>,
}

#[derive(Message)]
pub(super) struct Custom {
    #[prost(string, required, tag = "1")]
    pub key: String,
    #[prost(bytes = "vec", required, tag = "2")]
    pub value: Vec<u8>,
}

impl Record {
    pub(super) fn to_text(&self) -> String {
        let name = |names: &[&'static str], number: i32| names[number as usize - 1];
        let mut text = Printer::default();
        text.word("quorumSize", self.write_quorum);
        text.word("ensembleSize", self.ensemble_size);
        text.word("length", self.length);
        text.word("lastEntryId", self.last_entry);
        text.word("state", self.state.map(|state| name(STATES, state)));
        for segment in &self.segments {
            text.message("segment", |text| {
                text.quoted("ensembleMember", &segment.members);
                text.word("firstEntryId", segment.first_entry);
            });
        }
        text.word("digestType", self.digest.map(|digest| name(DIGESTS, digest)));
        text.quoted("password", &self.password);
        text.word("ackQuorumSize", self.ack_quorum);
        text.word("ctime", self.created_millis);
        for custom in &self.custom {
            text.message("customMetadata", |text| {
                text.quoted("key", [&custom.key]);
                text.quoted("value", [&custom.value]);
            });
        }
        text.finish()
    }

    pub(super) fn from_text(text: &[u8]) -> Result<Self, String> {
        let fields = Fields::parse(text)?;
        let segment = |fields: &Fields| {
            Ok(Segment {
                members: fields.strings("ensembleMember")?,
                first_entry: fields.integer("firstEntryId")?,
            })
        };
        let custom = |fields: &Fields| {
            Ok(Custom {
                key: fields.string("key")?.unwrap_or_default(),
                value: fields.bytes("value")?.unwrap_or_default(),
            })
        };
        Ok(Self {
            write_quorum: fields.integer("quorumSize")?,
            ensemble_size: fields.integer("ensembleSize")?,
            length: fields.integer("length")?,
            last_entry: fields.integer("lastEntryId")?,
            state: fields.choice("state", STATES)?,
            segments: fields.messages("segment", segment)?,
            digest: fields.choice("digestType", DIGESTS)?,
            password: fields.bytes("password")?,
            ack_quorum: fields.integer("ackQuorumSize")?,
            created_millis: fields.integer("ctime")?,
            custom: fields.messages("customMetadata", custom)?,
            creation_token: None,
        })
    }
}
