//! What a stranger might ask of a bookie. The interop suite uses this file too.

use bursar_protocol::{
    DigestType, Digester, EntryHeader, ExplicitLac, LedgerId, MasterKey, Op, Request, Wire,
};

/// A frame for every operation, in each wire version that has it.
pub fn every_operation(ledger: LedgerId, key: MasterKey) -> Vec<Vec<u8>> {
    let (digester, mut body, mut lac) = (Digester::new(DigestType::Dummy, b""), vec![], vec![]);
    let header = EntryHeader { ledger, entry: 0, lac: None, ledger_bytes: 5 };
    digester.write_entry(&header, b"entry", &mut body);
    digester.write_lac(&ExplicitLac { ledger, lac: Some(0) }, &mut lac);
    let common = [
        Op::Add { ledger, entry: 0, key, body: &body, recovery: false, deferred_sync: false },
        Op::Read { ledger, entry: Some(0), fence: None },
        Op::Read { ledger, entry: None, fence: Some(key) },
    ];
    let (first, previous_lac) = (Some(0), None);
    let batch =
        Op::BatchRead { ledger, first, request_id: 1, max_count: 9, max_bytes: 0, fence: None };
    let v3_only = [
        Op::LongPoll { ledger, entry: None, previous_lac, timeout_ms: None, piggyback: true },
        Op::WriteLac { ledger, lac: Some(0), key, body: &lac },
        Op::ReadLac { ledger },
        Op::Force { ledger },
        Op::ListEntries { ledger },
        Op::BookieInfo { total: true, free: true },
    ];
    let on_v2 = common.into_iter().chain([batch]).map(|op| (Wire::V2 { version: 2 }, op));
    let on_v3 = common.into_iter().chain(v3_only).map(|op| (Wire::V3 { txn: 1 }, op));
    let encode = |(wire, op)| {
        let mut frame = Vec::new();
        Request { wire, high_priority: false, op }.encode(&mut frame);
        frame
    };
    on_v2.chain(on_v3).map(encode).collect()
}
