//! The codecs against known bytes, against themselves and against garbage.

mod digests;
mod entry_lists;
mod frames;
mod round_trips;

/// Ledger 7, entry 0, no LAC, 5 bytes so far.
const HEADER: &str = "0000000000000007 0000000000000000 ffffffffffffffff 0000000000000005";
const HELLO: &str = "68656c6c6f";
const EMPTY_PASSWORD_KEY: &str = "850bf1071c5e3d8c24235676f8816ae0cbe2f14f";

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}
