//! Version 2: a four-byte header, then fixed fields.

use crate::cursor::{Cursor, id_from_wire, id_to_wire};
use crate::protobuf::{Field, Fields};
use crate::screen::{Findings, NO_KEY, screen};
use crate::{Bodies, DecodeError, MAX_ID, MasterKey, Op, Reply, Request, Response, Status, Wire};

const NEWEST_VERSION: u8 = 2;

const ADD: u8 = 1;
const READ: u8 = 2;
const AUTH: u8 = 3;
const BATCH_READ: u8 = 7;

const FENCE: u16 = 1;
const RECOVERY: u16 = 2;
const HIGH_PRIORITY: u16 = 4;

const UNKNOWN_OPCODE: DecodeError = DecodeError::Invalid("an unknown operation");

struct Header {
    version: u8,
    opcode: u8,
    flags: u16,
}

// Version 0 has its opcode in the last byte, and no flags.
impl Header {
    #[inline(always)]
    fn read(frame: &mut Cursor<'_>) -> Result<Self, DecodeError> {
        Ok(match frame.array()? {
            [0, _, _, opcode] => Self { version: 0, opcode, flags: 0 },
            [version, opcode, high, low] => {
                Self { version, opcode, flags: u16::from_be_bytes([high, low]) }
            }
        })
    }

    #[inline(always)]
    fn put(self, out: &mut Vec<u8>) {
        let [high, low] = self.flags.to_be_bytes();
        out.extend_from_slice(&match self.version {
            0 => [0, 0, 0, self.opcode],
            version => [version, self.opcode, high, low],
        });
    }
}

#[inline]
pub(crate) fn decode_request(frame: &[u8]) -> Result<Request<'_>, DecodeError> {
    let mut rest = Cursor(frame);
    let Header { version, opcode, flags } = Header::read(&mut rest)?;
    let mut key_is_whole = true;
    let mut fence = |rest: &mut Cursor<'_>| match (flags & FENCE, version) {
        (0, _) => Ok(None),
        // Before version 2 a fence had no key, so nothing can authorise it.
        (_, ..NEWEST_VERSION) => {
            key_is_whole = false;
            Ok(Some(NO_KEY))
        }
        _ => rest.array().map(|key| Some(MasterKey(key))),
    };
    let op = match opcode {
        ADD => {
            let key = MasterKey(rest.array()?);
            let body = rest.0;
            let (ledger, entry) = (rest.u64()?, rest.u64()?);
            let recovery = flags & RECOVERY != 0;
            Op::Add { ledger, entry, key, body, recovery, deferred_sync: false }
        }
        READ => Op::Read {
            ledger: rest.u64()?,
            entry: id_from_wire(rest.u64()?),
            fence: fence(&mut rest)?,
        },
        BATCH_READ => Op::BatchRead {
            ledger: rest.u64()?,
            first: id_from_wire(rest.u64()?),
            request_id: rest.u64()?,
            max_count: rest.u32()?.cast_signed().max(0).cast_unsigned(),
            max_bytes: Some(rest.u64()?).filter(|&bytes| bytes < MAX_ID).unwrap_or(0),
            fence: fence(&mut rest)?,
        },
        AUTH => {
            let (plugin, payload) = Fields::parse(rest.0)?.auth()?;
            Op::Auth { plugin, payload }
        }
        _ => return Err(UNKNOWN_OPCODE),
    };
    // The reply to authentication has no status to refuse it with.
    let version_is_served = version <= NEWEST_VERSION || opcode == AUTH;
    Ok(Request {
        wire: Wire::V2 { version },
        high_priority: flags & HIGH_PRIORITY != 0,
        op: screen(op, Findings { version_is_served, key_is_whole }),
    })
}

#[inline]
pub(crate) fn encode_request(version: u8, request: &Request<'_>, out: &mut Vec<u8>) {
    let priority = if request.high_priority { HIGH_PRIORITY } else { 0 };
    let header = |opcode, flag, is_set| Header {
        version,
        opcode,
        flags: priority | if is_set { flag } else { 0 },
    };
    let put_fence = |fence: Option<MasterKey>, out: &mut Vec<u8>| {
        if let Some(key) = fence {
            out.extend_from_slice(&key.0);
        }
    };
    match request.op {
        Op::Add { key, body, recovery, .. } => {
            header(ADD, RECOVERY, recovery).put(out);
            out.extend_from_slice(&key.0);
            out.extend_from_slice(body);
        }
        Op::Read { ledger, entry, fence } => {
            header(READ, FENCE, fence.is_some()).put(out);
            put_u64s([ledger, id_to_wire(entry)], out);
            put_fence(fence, out);
        }
        Op::BatchRead { ledger, first, request_id, max_count, max_bytes, fence } => {
            header(BATCH_READ, FENCE, fence.is_some()).put(out);
            put_u64s([ledger, id_to_wire(first), request_id], out);
            out.extend_from_slice(&max_count.min(i32::MAX as u32).to_be_bytes());
            // Java's bookie takes a size of 0 literally, and would send one entry.
            put_u64s([if max_bytes == 0 { MAX_ID } else { max_bytes.min(MAX_ID) }], out);
            put_fence(fence, out);
        }
        Op::Auth { plugin, payload } => {
            header(AUTH, 0, false).put(out);
            Field::auth(plugin, payload).into_iter().for_each(|field| field.put(out));
        }
        _ => panic!("version 2 has no such request"),
    }
}

#[inline]
pub(crate) fn decode_response(frame: &[u8]) -> Result<Response<'_>, DecodeError> {
    let mut rest = Cursor(frame);
    let Header { version, opcode, .. } = Header::read(&mut rest)?;
    let status = if opcode == AUTH { Status::Ok } else { Status::from_v2_code(rest.u32()?)? };
    let reply = match opcode {
        ADD => Reply::Add { ledger: rest.u64()?, entry: rest.u64()? },
        READ => Reply::Read {
            ledger: rest.u64()?,
            entry: id_from_wire(rest.u64()?),
            body: rest.0,
            max_lac: None,
            lac_updated_ms: None,
        },
        BATCH_READ => {
            let (ledger, first, request_id) = (rest.u64()?, id_from_wire(rest.u64()?), rest.u64()?);
            let entries = Bodies::Framed(rest.0);
            while !rest.0.is_empty() {
                rest.sized()?;
            }
            Reply::BatchRead { ledger, first, request_id, entries }
        }
        AUTH => {
            let (plugin, payload) = Fields::parse(rest.0)?.auth()?;
            Reply::Auth { plugin, payload }
        }
        _ => return Err(UNKNOWN_OPCODE),
    };
    Ok(Response { wire: Wire::V2 { version }, status, reply })
}

#[inline]
pub(crate) fn encode_response(version: u8, response: &Response<'_>, out: &mut Vec<u8>) {
    let put_start = |opcode, ledger, entry, out: &mut Vec<u8>| {
        Header { version, opcode, flags: 0 }.put(out);
        out.extend_from_slice(&response.status.v2_code().to_be_bytes());
        put_u64s([ledger, entry], out);
    };
    match response.reply {
        Reply::Add { ledger, entry } => put_start(ADD, ledger, entry, out),
        Reply::Read { ledger, entry, body, .. } => {
            put_start(READ, ledger, id_to_wire(entry), out);
            out.extend_from_slice(body);
        }
        Reply::BatchRead { ledger, first, request_id, entries } => {
            put_start(BATCH_READ, ledger, id_to_wire(first), out);
            put_u64s([request_id], out);
            for body in entries.iter() {
                out.extend_from_slice(&(body.len() as u32).to_be_bytes());
                out.extend_from_slice(body);
            }
        }
        Reply::Auth { plugin, payload } => {
            Header { version, opcode: AUTH, flags: 0 }.put(out);
            Field::auth(plugin, payload).into_iter().for_each(|field| field.put(out));
        }
        _ => panic!("version 2 has no such reply"),
    }
}

#[inline(always)]
fn put_u64s<const N: usize>(values: [u64; N], out: &mut Vec<u8>) {
    out.extend_from_slice(values.map(u64::to_be_bytes).as_flattened());
}
