use bursar_protocol::{
    Bodies, DecodeError, MasterKey, Op, Reply, Request, Response, Status, Wire, frame_len,
};

use crate::{EMPTY_PASSWORD_KEY as KEY, HEADER, HELLO, hex};

const V2: Wire = Wire::V2 { version: 2 };
const V3: Wire = Wire::V3 { txn: 1 };
const MINUS_ONE: &str = "ffffffffffffffffff01";

#[track_caller]
fn request_is(wire: Wire, op: Op<'_>, frame: &str) {
    let (request, frame) = (Request { wire, high_priority: false, op }, hex(frame));
    let mut encoded = Vec::new();
    request.encode(&mut encoded);
    assert_eq!(encoded, frame);
    assert_eq!(Request::decode(&frame[4..]), Ok(request));
}

#[track_caller]
fn response_is(wire: Wire, status: Status, reply: Reply<'_>, frame: &str) {
    let (response, frame) = (Response { wire, status, reply }, hex(frame));
    let mut encoded = Vec::new();
    response.encode(&mut encoded);
    assert_eq!(encoded, frame);
    assert_eq!(Response::decode(&frame[4..]), Ok(response));
}

/// The answer that a request, given without its prefix, is refused with.
#[track_caller]
fn refusal(frame: &str) -> (Status, Reply<'static>) {
    match Request::decode(&hex(frame)).unwrap().op {
        Op::Refused { status, reply } => (status, reply),
        op => panic!("{op:?} was let through"),
    }
}

fn empty_read(ledger: u64, entry: Option<u64>) -> Reply<'static> {
    Op::Read { ledger, entry, fence: None }.empty_reply()
}

#[test]
fn adds_have_bookkeepers_bytes() {
    let entry = format!("{HEADER} 9e3e717b {HELLO}");
    let (key, body) = (MasterKey::from_password(b""), &hex(&entry));
    let add = |recovery| Op::Add { ledger: 7, entry: 0, key, body, recovery, deferred_sync: false };
    request_is(V2, add(false), &format!("00000041 02010000 {KEY} {entry}"));
    request_is(V2, add(true), &format!("00000041 02010002 {KEY} {entry}"));
    request_is(Wire::V2 { version: 0 }, add(false), &format!("00000041 00000001 {KEY} {entry}"));
    let frame = format!("00000053 0a06080310021801 aa0648 0807 1000 1a14{KEY} 2229{entry} a00601");
    request_is(V3, add(true), &frame);

    let added = Reply::Add { ledger: 7, entry: 0 };
    let frame = "00000018 02010000 00000068 0000000000000007 0000000000000000";
    response_is(V2, Status::Fenced, added, frame);
    response_is(V3, Status::Ok, added, "00000013 0a06080310021801 1000 aa0606 0800 1007 1800");
}

#[test]
fn reads_have_bookkeepers_bytes() {
    let read = |fence| Op::Read { ledger: 7, entry: None, fence };
    request_is(V3, read(None), &format!("00000018 0a06080310011801 a2060d 0807 10{MINUS_ONE}"));
    let frame = format!("00000028 02020001 0000000000000007 ffffffffffffffff {KEY}");
    request_is(V2, read(Some(MasterKey::from_password(b""))), &frame);

    let frame = format!("0000001e 0a06080310011801 109303 a20610 089303 1007 18{MINUS_ONE}");
    response_is(V3, Status::NoEntry, empty_read(7, None), &frame);
}

#[test]
fn batch_reads_have_bookkeepers_bytes() {
    let (ledger, first, request_id) = (7, Some(1), 2);
    let ids = "0000000000000007 0000000000000001 0000000000000002";
    let read = Op::BatchRead { ledger, first, request_id, max_count: 3, max_bytes: 0, fence: None };
    request_is(V2, read, &format!("00000028 02070000 {ids} 00000003 7fffffffffffffff"));

    let framed = format!("00000005 {HELLO} 00000001 21");
    let bytes = hex(&framed);
    let entries = Bodies::Framed(&bytes);
    assert_eq!(entries.iter().collect::<Vec<_>>(), [&b"hello"[..], b"!"]);
    let reply = Reply::BatchRead { ledger, first, request_id, entries };
    let frame = format!("0000002e 02070000 00000000 {ids} {framed}");
    response_is(V2, Status::Ok, reply, &frame);

    let entries = Bodies::Separate(&["hello".into(), "!".into()]);
    let reply = Reply::BatchRead { ledger, first, request_id, entries };
    let mut encoded = Vec::new();
    Response { wire: V2, status: Status::Ok, reply }.encode(&mut encoded);
    assert_eq!(encoded, hex(&frame));
    assert_eq!(Response::decode(&encoded[4..encoded.len() - 1]), Err(DecodeError::Truncated));
}

#[test]
fn the_other_operations_have_bookkeepers_numbers() {
    let auth = Op::Auth { plugin: "a", payload: bursar_protocol::Token(b"") };
    request_is(V2, auth, "00000009 02030000 0a0161 1200");
    request_is(V3, auth, "00000010 0a06080310051801 b20605 0a0161 1200");
    request_is(V3, Op::ReadLac { ledger: 7 }, "0000000d 0a06080310071801 c20602 0807");
    let info = Op::BookieInfo { total: false, free: true };
    request_is(V3, info, "0000000d 0a06080310081801 ca0602 0802");
    request_is(V3, Op::StartTls, "0000000b 0a06080310091801 d20600");
    request_is(V3, Op::Force { ledger: 7 }, "0000000d 0a060803100a1801 da0602 0807");
    request_is(V3, Op::ListEntries { ledger: 7 }, "0000000d 0a060803100b1801 e20602 0807");
}

#[test]
fn the_frame_limit_counts_the_prefix() {
    assert_eq!(frame_len(&[0, 0, 0], 100), Ok(None));
    assert_eq!(frame_len(&[0, 0, 0, 96], 100), Ok(Some(100)));
    assert_eq!(
        frame_len(&[0, 0, 0, 97], 100),
        Err(DecodeError::TooLarge { bytes: 101, limit: 100 })
    );
    assert!(frame_len(&[0xff; 4], 100).is_err());
    assert!(frame_len(&[0; 4], 100).is_err());
}

#[test]
fn unknown_fields_are_skipped_and_order_is_free() {
    let context = "c20c06 0a0161 120162";
    let fixed = "39 0000000000000000 45 00000000";
    let frame = hex(&format!("a20614 1003 {fixed} 0807 4801 {context} 0a06180110010803"));
    let op = Op::Read { ledger: 7, entry: Some(3), fence: None };
    assert_eq!(Request::decode(&frame), Ok(Request { wire: V3, high_priority: false, op }));
}

#[test]
fn a_missing_required_field_is_an_error() {
    for frame in
        ["a20604 0807 1003", "0a0408031001 a20604 0807 1003", "0a06080310011801 a206020807"]
    {
        assert!(Request::decode(&hex(frame)).is_err(), "{frame}");
    }
    for frame in [
        "0a06080310021801 aa0606 0800 1007 1800",
        "0a06080310021801 1000 aa0604 0800 1007",
        "0a06080310021801 1000",
    ] {
        assert!(Response::decode(&hex(frame)).is_err(), "{frame}");
    }
}

#[test]
fn an_inner_error_is_not_hidden_by_outer_success() {
    let frame = hex("0a06080310021801 1000 aa0607 08f803 1007 1800");
    assert_eq!(Response::decode(&frame).unwrap().status, Status::Fenced);
}

#[test]
fn unknown_is_sent_as_an_io_error_on_version_2() {
    let mut frame = Vec::new();
    Response { wire: V2, status: Status::Unknown, reply: empty_read(7, None) }.encode(&mut frame);
    assert_eq!(Response::decode(&frame[4..]).unwrap().status, Status::Io);
    frame[11] = 107;
    assert_eq!(Response::decode(&frame[4..]).unwrap().status, Status::Unknown);
}

#[test]
fn unserved_versions_and_operations_are_refused() {
    let bad_version = (Status::BadVersion, empty_read(7, Some(3)));
    assert_eq!(refusal("03020000 0000000000000007 0000000000000003"), bad_version);
    assert_eq!(refusal("0a06080210011801 a20604 0807 1003"), bad_version);
    assert_eq!(
        refusal("0a060803100c1801"),
        (Status::BadRequest, Reply::Bodiless { operation: 12 })
    );
    assert!(Request::decode(&hex("02040000 0000000000000007")).is_err());
}

#[test]
fn a_fence_without_a_whole_key_is_unauthorized() {
    let unauthorized = (Status::Unauthorized, empty_read(7, Some(3)));
    assert_eq!(refusal("01020001 0000000000000007 0000000000000003"), unauthorized);
    assert_eq!(refusal("0a06080310011801 a20607 0807 1003 a00601"), unauthorized);
    assert_eq!(refusal("0a06080310011801 a2060a 0807 1003 1a0100 a00601"), unauthorized);
}

#[test]
fn negative_ids_and_unsound_bodies_are_refused_with_their_ids_echoed() {
    let bad = |reply| (Status::BadRequest, reply);
    let below_minus_one = "02020000 0000000000000007 fffffffffffffffe";
    assert_eq!(refusal(below_minus_one), bad(empty_read(7, Some(u64::MAX - 1))));
    let no_ledger = "02020000 ffffffffffffffff 0000000000000000";
    assert_eq!(refusal(no_ledger), bad(empty_read(u64::MAX, Some(0))));
    let short = format!("02010000 {KEY} 0000000000000007 0000000000000001");
    assert_eq!(refusal(&short), bad(Reply::Add { ledger: 7, entry: 1 }));
    let other_ledger = format!("0a06080310021801 aa063c 0808 1000 1a14{KEY} 2220{HEADER}");
    assert_eq!(refusal(&other_ledger), bad(Reply::Add { ledger: 8, entry: 0 }));
}

#[test]
fn debug_output_leaves_out_authentication_tokens() {
    let auth = Op::Auth { plugin: "sasl", payload: bursar_protocol::Token(b"secret") };
    assert_eq!(format!("{auth:?}"), r#"Auth { plugin: "sasl", payload: Token(..) }"#);
}
