use bursar_protocol::{DigestType, Digester, EntryHeader, LedgerId, MasterKey, Op, Status};
use bursar_runtime::Env;
use bursar_transport::{Connection, Options, Version};

use crate::Bookie;
use crate::wait::PATIENCE;

/// Stores entries of an open CRC32C ledger on these bookies, as a writer would that died before it
/// heard a single acknowledgement: none of them carries a last add confirmed.
pub async fn store_unconfirmed(
    bookies: &[Bookie],
    ledger: LedgerId,
    password: &str,
    payloads: &[Vec<u8>],
) {
    let key = MasterKey::from_password(password.as_bytes());
    let digester = Digester::new(DigestType::Crc32c, password.as_bytes());
    let options = Options { request_timeout: PATIENCE, ..Options::default() };
    for address in bookies.iter().map(Bookie::address) {
        let host = address.ip().to_string();
        let bookie =
            Connection::new(&Env::system(), &host, address.port(), Version::V2, options.clone());
        let mut ledger_bytes = 0;
        let add = |(entry, payload): (u64, &Vec<u8>)| {
            ledger_bytes += payload.len() as u64;
            let (header, mut body) =
                (EntryHeader { ledger, entry, lac: None, ledger_bytes }, vec![]);
            digester.write_entry(&header, payload, &mut body);
            let (body, recovery, deferred_sync) = (&body[..], false, false);
            bookie.call(Op::Add { ledger, entry, key, body, recovery, deferred_sync }, false)
        };
        for reply in (0..).zip(payloads).map(add).collect::<Vec<_>>() {
            assert_eq!(reply.await.expect("the bookie answers").response().status, Status::Ok);
        }
    }
}
