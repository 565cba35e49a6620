use bursar_protocol::DigestType::{Crc32, Crc32c, Dummy, Mac};
use bursar_protocol::{DigestError, Digester, EntryHeader, ExplicitLac, MasterKey};

use crate::{EMPTY_PASSWORD_KEY, HEADER, HELLO, hex};

const FIRST: EntryHeader = EntryHeader { ledger: 7, entry: 0, lac: None, ledger_bytes: 5 };

fn hello(digester: &Digester) -> Vec<u8> {
    let mut body = Vec::new();
    digester.write_entry(&FIRST, b"hello", &mut body);
    body
}

#[test]
fn master_keys_are_bookkeepers() {
    assert_eq!(MasterKey::from_password(b"").0[..], hex(EMPTY_PASSWORD_KEY));
    let key = MasterKey::from_password(b"pw");
    assert_eq!(key.0[..], hex("2aa226ba095b6969a64871977693b14671710d76"));
}

#[test]
fn keys_stay_out_of_debug_output() {
    assert_eq!(format!("{:?}", MasterKey::from_password(b"pw")), "MasterKey(..)");
    assert_eq!(format!("{:?}", Digester::new(Mac, b"pw")), "Digester(..)");
}

#[test]
fn entries_have_bookkeepers_bytes_under_every_digest() {
    let mac = "6af35ec50d8094dd6550da989516362f5cfc4e40";
    for (kind, digest) in
        [(Crc32c, "9e3e717b"), (Crc32, "00000000b9e72242"), (Mac, mac), (Dummy, "")]
    {
        let digester = Digester::new(kind, b"pw");
        let body = hello(&digester);
        assert_eq!(body, hex(&format!("{HEADER} {digest} {HELLO}")), "{kind:?}");
        assert_eq!(body.len(), digester.overhead() + 5);
        assert_eq!(digester.verify_entry(&body), Ok((FIRST, &b"hello"[..])));
    }
}

#[test]
fn an_explicit_lac_has_bookkeepers_bytes() {
    let (digester, lac) = (Digester::new(Crc32c, b""), ExplicitLac { ledger: 7, lac: Some(3) });
    let mut body = Vec::new();
    digester.write_lac(&lac, &mut body);
    assert_eq!(body, hex("0000000000000007 0000000000000003 9640a704"));
    assert_eq!(digester.verify_lac(&body), Ok(lac));
    body[15] ^= 1;
    assert_eq!(digester.verify_lac(&body), Err(DigestError::Mismatch));
}

#[test]
fn every_flipped_bit_and_every_cut_is_noticed() {
    for kind in [Crc32, Crc32c, Mac] {
        let digester = Digester::new(kind, b"pw");
        let body = hello(&digester);
        for bit in 0..body.len() * 8 {
            let mut damaged = body.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(digester.verify_entry(&damaged), Err(DigestError::Mismatch));
        }
        for len in 0..body.len() {
            assert!(digester.verify_entry(&body[..len]).is_err(), "{kind:?} cut to {len}");
        }
    }
}

#[test]
fn a_mac_needs_the_writers_password() {
    let body = hello(&Digester::new(Mac, b"pw"));
    assert_eq!(Digester::new(Mac, b"other").verify_entry(&body), Err(DigestError::Mismatch));
}
