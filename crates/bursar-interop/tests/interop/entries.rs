//! Payloads to write, and the checks on what comes back.

use bursar_interop::{JavaClient, JavaError, JavaLedger};
use bursar_protocol::DigestType;

pub const PASSWORD: &str = "sésame";

pub const DIGESTS: [DigestType; 4] =
    [DigestType::Crc32, DigestType::Crc32c, DigestType::Mac, DigestType::Dummy];

/// Around a disk block, a socket buffer and a mebibyte, then 5 MB and nearly a whole frame.
pub const SIZES: [usize; 12] =
    [0, 1, 100, 4095, 4096, 4097, 65_536, 1 << 20, 0, 5_000_000, (5 << 20) - 256, 7];

/// Random payloads of the given sizes. A ledger's id makes a good seed: no two then look alike.
pub fn sized(seed: u64, sizes: impl IntoIterator<Item = usize>) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let payload = |size| {
        let mut payload = vec![0; size];
        random.fill(&mut payload);
        payload
    };
    sizes.into_iter().map(payload).collect()
}

/// Random payloads of mixed sizes under 2,000 bytes, the first of them empty.
pub fn small(seed: u64, count: usize) -> Vec<Vec<u8>> {
    sized(seed, (0..count).map(|entry| entry * 131 % 2000))
}

/// Compares byte for byte, without printing megabytes.
#[track_caller]
pub fn assert_same(read: &[Vec<u8>], written: &[Vec<u8>]) {
    let first_difference = read.iter().zip(written).position(|(read, written)| read != written);
    assert_eq!(first_difference, None, "the entry at this position differs");
    assert_eq!(read.len(), written.len(), "entries read and written");
}

/// The number of entries and their total bytes.
pub fn extent(payloads: &[Vec<u8>]) -> (u64, u64) {
    (payloads.len() as u64, payloads.iter().map(|payload| payload.len() as u64).sum())
}

/// Asserts that the Java client finds the ledger closed, with exactly these entries.
#[track_caller]
pub fn assert_java_reads(client: &JavaClient, id: u64, written: &[Vec<u8>]) {
    assert_eq!(client.metadata(id).closed_at, Some(extent(written)));
    let read = client.open(id, PASSWORD).unwrap().read(0..written.len() as u64).unwrap();
    assert_same(&read, written);
}

/// Asserts that the writer can add nothing more, because the bookies say that it is fenced.
#[track_caller]
pub fn assert_java_fenced(writer: &JavaLedger<'_>) {
    let late = writer.try_append(&[b"too late".to_vec()]);
    assert_eq!(late.acknowledged, 0);
    assert_is_fenced_error(&late.error.unwrap());
}

/// The Java writer closes its handle on the first "fenced" reply, and later adds are told "closed".
/// If that reply came from a slow replica of an acknowledged entry, it may instead try to replace
/// that bookie, and find no spare.
#[track_caller]
pub fn assert_is_fenced_error(JavaError(error): &JavaError) {
    let expected =
        ["BKLedgerFencedException", "BKLedgerClosedException", "BKNotEnoughBookiesException"];
    assert!(expected.contains(&error.as_str()), "{error}");
}
