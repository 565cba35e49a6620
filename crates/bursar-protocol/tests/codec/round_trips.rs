use bursar_protocol::{
    Bodies, EntryHeader, MAX_ID, MasterKey, Op, Reply, Request, Response, Status, Wire, entry_list,
    frame_len,
};
use fastrand::Rng;

const V2: Wire = Wire::V2 { version: 2 };

/// Spread over every length of varint.
fn id(random: &mut Rng) -> u64 {
    random.u64(..=MAX_ID) >> random.u32(..64)
}

fn maybe_id(random: &mut Rng) -> Option<u64> {
    random.bool().then(|| id(random))
}

fn requests(random: &mut Rng, mut visit: impl FnMut(Request<'_>)) {
    let (ledger, entry, last) = (id(random), id(random), maybe_id(random));
    let mut body = EntryHeader { ledger, entry, lac: None, ledger_bytes: 0 }.to_bytes().to_vec();
    body.resize(random.usize(32..300), 7);
    let (body, key) = (&body[..], MasterKey([random.u8(..); 20]));
    let (fence, flag, high_priority) = (random.bool().then_some(key), random.bool(), random.bool());
    let v3 = Wire::V3 { txn: random.u64(..) };
    let mut visit = |wire, op| visit(Request { wire, high_priority, op });

    for wire in [V2, v3] {
        let deferred_sync = wire == v3 && random.bool();
        visit(wire, Op::Add { ledger, entry, key, body, recovery: flag, deferred_sync });
        visit(wire, Op::Read { ledger, entry: last, fence });
        visit(wire, Op::Auth { plugin: "sasl", payload: bursar_protocol::Token(body) });
    }
    let (max_count, max_bytes) = (random.u32(..1000), random.u64(..1 << 40));
    visit(
        V2,
        Op::BatchRead { ledger, first: last, request_id: entry, max_count, max_bytes, fence },
    );
    let (previous_lac, timeout_ms) = (maybe_id(random), maybe_id(random));
    visit(v3, Op::LongPoll { ledger, entry: last, previous_lac, timeout_ms, piggyback: flag });
    visit(v3, Op::WriteLac { ledger, lac: Some(entry), key, body });
    visit(v3, Op::ReadLac { ledger });
    visit(v3, Op::Force { ledger });
    visit(v3, Op::ListEntries { ledger });
    visit(v3, Op::BookieInfo { total: flag, free: random.bool() });
    visit(v3, Op::StartTls);
}

fn responses(random: &mut Rng, mut visit: impl FnMut(Response<'_>)) {
    use Status::*;
    let errors = [
        NoLedger,
        NoEntry,
        BadRequest,
        Io,
        Unauthorized,
        BadVersion,
        Fenced,
        ReadOnly,
        TooManyRequests,
    ];
    let error = random.choice(errors).unwrap();
    let status = if random.bool() { Ok } else { error };
    let (ledger, entry) = (id(random), maybe_id(random));
    let body = &vec![7; random.usize(..300)][..];
    let framed = [&(body.len() as u32).to_be_bytes(), body].concat().repeat(random.usize(..3));
    let v3 = Wire::V3 { txn: random.u64(..) };
    let mut visit = |wire, status, reply| visit(Response { wire, status, reply });

    for wire in [V2, v3] {
        visit(wire, status, Reply::Add { ledger, entry: id(random) });
        visit(
            wire,
            status,
            Reply::Read { ledger, entry, body, max_lac: None, lac_updated_ms: None },
        );
        visit(wire, Ok, Reply::Auth { plugin: "sasl", payload: bursar_protocol::Token(body) });
    }
    let entries = Bodies::Framed(&framed);
    visit(V2, status, Reply::BatchRead { ledger, first: entry, request_id: id(random), entries });
    let (max_lac, lac_updated_ms) = (Some(maybe_id(random)), maybe_id(random));
    visit(v3, Unknown, Reply::Read { ledger, entry, body, max_lac, lac_updated_ms });
    visit(v3, status, Reply::WriteLac { ledger });
    visit(v3, status, Reply::ReadLac { ledger, lac_body: &framed, last_entry_body: body });
    visit(v3, status, Reply::Force { ledger });
    visit(v3, status, Reply::ListEntries { ledger, list: body });
    visit(v3, status, Reply::BookieInfo { total_bytes: entry, free_bytes: maybe_id(random) });
    visit(v3, status, Reply::StartTls);
    visit(v3, error, Reply::Bodiless { operation: random.u32(..20) });
}

/// The content of the one frame that `encode` appends to other bytes.
fn content(encode: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = vec![0xaa];
    encode(&mut out);
    assert_eq!(frame_len(&out[1..], usize::MAX), Ok(Some(out.len() - 1)));
    out.split_off(5)
}

#[test]
fn every_request_and_response_comes_back() {
    let mut random = Rng::with_seed(3);
    for _ in 0..500 {
        requests(&mut random, |mut request| {
            request.high_priority &= !matches!((request.wire, request.op), (V2, Op::Auth { .. }));
            assert_eq!(Request::decode(&content(|out| request.encode(out))), Ok(request));
        });
        responses(&mut random, |response| {
            assert_eq!(Response::decode(&content(|out| response.encode(out))), Ok(response));
        });
    }
}

#[test]
fn garbage_never_panics_and_whatever_decodes_can_be_answered() {
    let mut random = Rng::with_seed(4);
    let mut frames = vec![entry_list::encode([1, 2, 4, 5, 9])];
    for _ in 0..20 {
        requests(&mut random, |request| frames.push(content(|out| request.encode(out))));
        responses(&mut random, |response| frames.push(content(|out| response.encode(out))));
    }
    let (mut answered, mut rejected) = (0, 0);
    for _ in 0..100_000 {
        let mut frame = random.choice(&frames).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..=frame.len().min(90));
            match random.u8(..4) {
                0 => frame.truncate(at),
                1 => frame.insert(at, random.u8(..)),
                2 => frame.iter_mut().skip(at).take(10).for_each(|byte| *byte = 0xff),
                _ => frame.iter_mut().skip(at).take(1).for_each(|byte| *byte = random.u8(..16)),
            }
        }
        let _ = Response::decode(&frame);
        let _ = entry_list::decode(&frame).map(|ids| ids.take(100).count());
        let Ok(Request { wire, op, .. }) = Request::decode(&frame) else {
            rejected += 1;
            continue;
        };
        let answer = Response { wire, status: Status::BadRequest, reply: op.empty_reply() };
        let answer_frame = content(|out| answer.encode(out));
        assert_eq!(Response::decode(&answer_frame).unwrap().reply, answer.reply);
        answered += 1;
    }
    assert!(answered > 1000 && rejected > 1000, "{answered} answered, {rejected} rejected");
}
