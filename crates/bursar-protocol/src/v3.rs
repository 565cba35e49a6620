//! Version 3: a protobuf message with a header and one body.
//!
//! A body's fields are named by their numbers here, beside the values that they carry.

use crate::cursor::{id_from_wire, id_to_wire, lac_from_wire};
use crate::protobuf::Field::{self, Bytes, Int};
use crate::protobuf::{Fields, put_message};
use crate::screen::{Findings, NO_KEY, screen};
use crate::{
    DecodeError, ExplicitLac, MAX_ID, MasterKey, Op, Reply, Request, Response, Status, Wire,
};

const VERSION: u64 = 3;

const READ: u32 = 1;
const ADD: u32 = 2;
const AUTH: u32 = 5;
const WRITE_LAC: u32 = 6;
const READ_LAC: u32 = 7;
const BOOKIE_INFO: u32 = 8;
const START_TLS: u32 = 9;
const FORCE: u32 = 10;
const LIST_ENTRIES: u32 = 11;

const HEADER_FIELD: u64 = 1;
const STATUS_FIELD: u64 = 2;
/// Holds an enum, not bits, in reads and adds.
const FLAG_FIELD: u64 = 100;

const FLAG_FENCE: u64 = 1;
const FLAG_PIGGYBACK: u64 = 2;
const FLAG_RECOVERY: u64 = 1;
const DEFERRED_SYNC_BIT: u64 = 1;
const TOTAL_SPACE_BIT: u64 = 1;
const FREE_SPACE_BIT: u64 = 2;
/// Any priority above 0 is high; this is the one that Java sends.
const HIGH_PRIORITY: u64 = 100;

/// The field that holds an operation's body, in requests and responses alike.
#[inline(always)]
fn body_field(operation: u32) -> Option<u64> {
    match operation {
        READ | ADD => Some(u64::from(operation - READ) + 100),
        AUTH..=LIST_ENTRIES => Some(u64::from(operation - AUTH) + 102),
        _ => None,
    }
}

struct Envelope<'a> {
    version: u64,
    operation: u32,
    txn: u64,
    high_priority: bool,
    status: Option<u64>,
    body: Option<&'a [u8]>,
}

impl<'a> Envelope<'a> {
    #[inline(always)]
    fn parse(frame: &'a [u8]) -> Result<Self, DecodeError> {
        let message = Fields::parse(frame)?;
        let header = Fields::parse(message.required_bytes(HEADER_FIELD)?)?;
        let operation = u32::try_from(header.required_int(2)?)
            .map_err(|_| DecodeError::Invalid("an unknown operation"))?;
        Ok(Self {
            version: header.required_int(1)?,
            operation,
            txn: header.required_int(3)?,
            high_priority: header.int(4).is_some_and(|priority| priority > 0),
            status: message.int(STATUS_FIELD),
            body: body_field(operation).and_then(|field| message.bytes(field)),
        })
    }
}

#[inline(always)]
fn put_header(operation: u32, txn: u64, high_priority: bool, out: &mut Vec<u8>) {
    let priority = Field::optional(4, high_priority.then_some(HIGH_PRIORITY));
    let fields = [Int(1, VERSION), Int(2, operation.into()), Int(3, txn), priority];
    put_message(HEADER_FIELD, fields, out);
}

#[inline(always)]
fn put_body<const N: usize>(operation: u32, fields: [Field<'_>; N], out: &mut Vec<u8>) {
    put_message(body_field(operation).expect("the operation has a body"), fields, out);
}

pub(crate) fn decode_request(frame: &[u8]) -> Result<Request<'_>, DecodeError> {
    let Envelope { version, operation, txn, high_priority, body, .. } = Envelope::parse(frame)?;
    let mut findings = Findings { version_is_served: version == VERSION, key_is_whole: true };
    let op = match body {
        Some(body) => decode_op(operation, &Fields::parse(body)?, &mut findings)?,
        None => Op::Refused { status: Status::BadRequest, reply: Reply::Bodiless { operation } },
    };
    Ok(Request { wire: Wire::V3 { txn }, high_priority, op: screen(op, findings) })
}

#[inline(always)]
fn decode_op<'a>(
    operation: u32,
    body: &Fields<'a>,
    findings: &mut Findings,
) -> Result<Op<'a>, DecodeError> {
    let mut key = |bytes: &[u8]| {
        let key = bytes.try_into().map(MasterKey);
        findings.key_is_whole = key.is_ok();
        key.unwrap_or(NO_KEY)
    };
    Ok(match operation {
        ADD => Op::Add {
            ledger: body.required_int(1)?,
            entry: body.required_int(2)?,
            key: key(body.required_bytes(3)?),
            body: body.required_bytes(4)?,
            deferred_sync: body.int(5).is_some_and(|bits| bits & DEFERRED_SYNC_BIT != 0),
            recovery: body.int(FLAG_FIELD) == Some(FLAG_RECOVERY),
        },
        READ => {
            let (ledger, entry) = (body.required_int(1)?, id_from_wire(body.required_int(2)?));
            match (body.int(FLAG_FIELD), body.int(4)) {
                (Some(FLAG_FENCE), _) => {
                    Op::Read { ledger, entry, fence: Some(key(body.bytes(3).unwrap_or_default())) }
                }
                (flag, Some(previous_lac)) => Op::LongPoll {
                    ledger,
                    entry,
                    previous_lac: lac_from_wire(previous_lac),
                    timeout_ms: body.int(5).map(|ms| if ms <= MAX_ID { ms } else { 0 }),
                    piggyback: flag == Some(FLAG_PIGGYBACK),
                },
                (_, None) => Op::Read { ledger, entry, fence: None },
            }
        }
        AUTH => {
            let (plugin, payload) = body.auth()?;
            Op::Auth { plugin, payload }
        }
        WRITE_LAC => {
            // Required, though only the LAC under the digest counts.
            body.required_int(2)?;
            let explicit = body.required_bytes(4)?;
            Op::WriteLac {
                ledger: body.required_int(1)?,
                lac: ExplicitLac::parse(explicit).and_then(|explicit| explicit.lac),
                key: key(body.required_bytes(3)?),
                body: explicit,
            }
        }
        READ_LAC => Op::ReadLac { ledger: body.required_int(1)? },
        BOOKIE_INFO => {
            let bits = body.int(1).unwrap_or(0);
            Op::BookieInfo { total: bits & TOTAL_SPACE_BIT != 0, free: bits & FREE_SPACE_BIT != 0 }
        }
        START_TLS => Op::StartTls,
        FORCE => Op::Force { ledger: body.required_int(1)? },
        LIST_ENTRIES => Op::ListEntries { ledger: body.required_int(1)? },
        _ => unreachable!("operation {operation} has no body"),
    })
}

pub(crate) fn encode_request(txn: u64, request: &Request<'_>, out: &mut Vec<u8>) {
    macro_rules! put {
        ($operation:expr, $fields:expr) => {{
            put_header($operation, txn, request.high_priority, out);
            put_body($operation, $fields, out)
        }};
    }
    let flag = |is_set: bool, flag| Field::optional(FLAG_FIELD, is_set.then_some(flag));
    match request.op {
        Op::Add { ledger, entry, ref key, body, recovery, deferred_sync } => put!(
            ADD,
            [
                Int(1, ledger),
                Int(2, entry),
                Bytes(3, &key.0),
                Bytes(4, body),
                Field::optional(5, deferred_sync.then_some(DEFERRED_SYNC_BIT)),
                flag(recovery, FLAG_RECOVERY),
            ]
        ),
        Op::Read { ledger, entry, ref fence } => put!(
            READ,
            [
                Int(1, ledger),
                Int(2, id_to_wire(entry)),
                fence.as_ref().map_or(Field::Omitted, |key| Bytes(3, &key.0)),
                flag(fence.is_some(), FLAG_FENCE),
            ]
        ),
        Op::LongPoll { ledger, entry, previous_lac, timeout_ms, piggyback } => put!(
            READ,
            [
                Int(1, ledger),
                Int(2, id_to_wire(entry)),
                Int(4, id_to_wire(previous_lac)),
                Field::optional(5, timeout_ms.map(|ms| ms.min(MAX_ID))),
                flag(piggyback, FLAG_PIGGYBACK),
            ]
        ),
        Op::WriteLac { ledger, lac, ref key, body } => put!(
            WRITE_LAC,
            [Int(1, ledger), Int(2, id_to_wire(lac)), Bytes(3, &key.0), Bytes(4, body)]
        ),
        Op::ReadLac { ledger } => put!(READ_LAC, [Int(1, ledger)]),
        Op::Force { ledger } => put!(FORCE, [Int(1, ledger)]),
        Op::ListEntries { ledger } => put!(LIST_ENTRIES, [Int(1, ledger)]),
        Op::BookieInfo { total, free } => {
            let bits = u64::from(total) * TOTAL_SPACE_BIT + u64::from(free) * FREE_SPACE_BIT;
            put!(BOOKIE_INFO, [Int(1, bits)])
        }
        Op::Auth { plugin, payload } => put!(AUTH, Field::auth(plugin, payload)),
        Op::StartTls => put!(START_TLS, []),
        Op::BatchRead { .. } | Op::Refused { .. } => panic!("version 3 has no such request"),
    }
}

pub(crate) fn decode_response(frame: &[u8]) -> Result<Response<'_>, DecodeError> {
    let Envelope { operation, txn, status, body, .. } = Envelope::parse(frame)?;
    let mut status = Status::from_v3_code(status.ok_or(DecodeError::Invalid("no status"))?)?;
    let reply = match body {
        Some(body) => {
            let body = Fields::parse(body)?;
            if !matches!(operation, AUTH | START_TLS) {
                let inner = Status::from_v3_code(body.required_int(1)?)?;
                status = if status == Status::Ok { inner } else { status };
            }
            decode_reply(operation, &body)?
        }
        None if status == Status::Ok => return Err(DecodeError::Invalid("success but no body")),
        None => Reply::Bodiless { operation },
    };
    Ok(Response { wire: Wire::V3 { txn }, status, reply })
}

#[inline(always)]
fn decode_reply<'a>(operation: u32, body: &Fields<'a>) -> Result<Reply<'a>, DecodeError> {
    let ledger = || body.required_int(2);
    let bytes = |number| body.bytes(number).unwrap_or_default();
    Ok(match operation {
        ADD => Reply::Add { ledger: ledger()?, entry: body.required_int(3)? },
        READ => Reply::Read {
            ledger: ledger()?,
            entry: id_from_wire(body.required_int(3)?),
            body: bytes(4),
            max_lac: body.int(5).map(lac_from_wire),
            lac_updated_ms: body.int(6),
        },
        AUTH => {
            let (plugin, payload) = body.auth()?;
            Reply::Auth { plugin, payload }
        }
        WRITE_LAC => Reply::WriteLac { ledger: ledger()? },
        READ_LAC => {
            Reply::ReadLac { ledger: ledger()?, lac_body: bytes(3), last_entry_body: bytes(4) }
        }
        BOOKIE_INFO => Reply::BookieInfo { total_bytes: body.int(2), free_bytes: body.int(3) },
        START_TLS => Reply::StartTls,
        FORCE => Reply::Force { ledger: ledger()? },
        LIST_ENTRIES => Reply::ListEntries { ledger: ledger()?, list: bytes(3) },
        _ => unreachable!("operation {operation} has no body"),
    })
}

pub(crate) fn encode_response(txn: u64, response: &Response<'_>, out: &mut Vec<u8>) {
    let code = response.status.v3_code();
    macro_rules! put {
        ($operation:expr $(, $fields:expr)?) => {{
            put_header($operation, txn, false, out);
            Int(STATUS_FIELD, code).put(out);
            $(put_body($operation, $fields, out))?
        }};
    }
    let status = Int(1, code);
    match response.reply {
        Reply::Add { ledger, entry } => put!(ADD, [status, Int(2, ledger), Int(3, entry)]),
        Reply::Read { ledger, entry, body, max_lac, lac_updated_ms } => put!(
            READ,
            [
                status,
                Int(2, ledger),
                Int(3, id_to_wire(entry)),
                Field::unless_empty(4, body),
                Field::optional(5, max_lac.map(id_to_wire)),
                Field::optional(6, lac_updated_ms),
            ]
        ),
        Reply::WriteLac { ledger } => put!(WRITE_LAC, [status, Int(2, ledger)]),
        Reply::ReadLac { ledger, lac_body, last_entry_body } => put!(
            READ_LAC,
            [
                status,
                Int(2, ledger),
                Field::unless_empty(3, lac_body),
                Field::unless_empty(4, last_entry_body),
            ]
        ),
        Reply::Force { ledger } => put!(FORCE, [status, Int(2, ledger)]),
        Reply::ListEntries { ledger, list } => {
            put!(LIST_ENTRIES, [status, Int(2, ledger), Field::unless_empty(3, list)])
        }
        Reply::BookieInfo { total_bytes, free_bytes } => put!(
            BOOKIE_INFO,
            [status, Field::optional(2, total_bytes), Field::optional(3, free_bytes)]
        ),
        Reply::Auth { plugin, payload } => put!(AUTH, Field::auth(plugin, payload)),
        Reply::StartTls => put!(START_TLS, []),
        Reply::Bodiless { operation } => put!(operation),
        Reply::BatchRead { .. } => panic!("version 3 has no such reply"),
    }
}
