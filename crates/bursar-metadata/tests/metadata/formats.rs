//! Stored bytes. The `JAVA_` values are what BookKeeper 4.18.2 writes.

use bursar_metadata::backend::NewKey;
use bursar_metadata::conformance::{bookie, sample_ledger};
use bursar_metadata::{
    Backend, BookieAddress, BookieId, Cookie, Credentials, Error, Format, Fragment, LedgerMetadata,
    LedgerState, Quorum, Result,
};
use bursar_protocol::DigestType;

use crate::{join, memory_store};

const KEY: &str = "00/0000/L0007";
const PASSWORD: &[u8] = b"p\0\x07\"'\\\n\xc3\xa9";
const CLOSED: LedgerState = LedgerState::Closed { last_entry: Some(41), length: 4200 };

const JAVA_OPEN_1: &[u8] = b"BookieMetadataFormatVersion\t1\n2\n2\n0\n0\ta:1\tb:2\n10\tc:3\tb:2\n";
const JAVA_CLOSED_1: &[u8] =
    b"BookieMetadataFormatVersion\t1\n2\n2\n4200\n0\ta:1\tb:2\n10\tc:3\tb:2\n41\tCLOSED";
const JAVA_OPEN_2: &str = concat!(
    "BookieMetadataFormatVersion\t2\n",
    r#"quorumSize: 2
ensembleSize: 2
length: 0
lastEntryId: -1
state: OPEN
segment {
  ensembleMember: "a:1"
  ensembleMember: "b:2"
  firstEntryId: 0
}
segment {
  ensembleMember: "c:3"
  ensembleMember: "b:2"
  firstEntryId: 10
}
digestType: HMAC
password: "p\000\007\"\'\\\n\303\251"
ackQuorumSize: 1
ctime: 1700000000000
customMetadata {
  key: "app"
  value: "\001x"
}
"#
);
const JAVA_OPEN_3: &[u8] = b"BookieMetadataFormatVersion\t3\nK\x08\x02\x10\x02\x18\x00 \
    \xff\xff\xff\xff\xff\xff\xff\xff\xff\x01(\x012\x0c\n\x03a:1\n\x03b:2\x10\x002\x0c\n\x03c:3\n\
    \x03b:2\x10\n8\x02B\tp\x00\x07\"'\\\n\xc3\xa9H\x01Z\t\n\x03app\x12\x02\x01x`c";
const JAVA_CLOSED_3: &[u8] = b"BookieMetadataFormatVersion\t3\nC\x08\x02\x10\x02\x18\xe8  )(\x03\
    2\x0c\n\x03a:1\n\x03b:2\x10\x002\x0c\n\x03c:3\n\x03b:2\x10\n8\x02B\tp\x00\x07\"'\\\n\xc3\xa9\
    H\x01Z\t\n\x03app\x12\x02\x01x`c";
const JAVA_COOKIE: &str = r#"5
bookieHost: "bookie-1"
journalDir: "/j1,/j2"
ledgerDirs: "2\t/a\t/\303\251"
instanceId: "id-1"
indexDirs: "1\t/i"
"#;
const JAVA_SERVICE_INFO: &[u8] = b"2\x1d\n\x06bookie\x10\xed\x18\x1a\x04host\"\nbookie-rpc";

async fn read(stored: &[u8]) -> Result<LedgerMetadata> {
    let (metadata, backend) = join(&memory_store()).await;
    backend.create(&[NewKey::lasting(KEY, stored)]).await.unwrap();
    Ok(metadata.ledger(7).await?.unwrap().value)
}

/// The bytes that are stored after a change of state.
async fn update(stored: &[u8], state: LedgerState) -> Vec<u8> {
    let (metadata, backend) = join(&memory_store()).await;
    let version = backend.create(&[NewKey::lasting(KEY, stored)]).await.unwrap();
    let mut ledger = metadata.ledger(7).await.unwrap().unwrap().value;
    ledger.state = state;
    metadata.update_ledger(&ledger, version).await.unwrap();
    backend.get(KEY).await.unwrap().unwrap().value
}

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(ToString::to_string).collect()
}

#[tokio::test]
async fn javas_ledgers_are_read_and_updated_byte_for_byte() {
    let java_closed_2 = JAVA_OPEN_2.replace(
        "length: 0\nlastEntryId: -1\nstate: OPEN",
        "length: 4200\nlastEntryId: 41\nstate: CLOSED",
    );
    let fragments = [(0, ["a:1", "b:2"]), (10, ["c:3", "b:2"])]
        .map(|(first_entry, ids)| Fragment { first_entry, ensemble: ids.map(bookie).to_vec() });
    for (format, open, closed) in [
        (Format::V1, JAVA_OPEN_1, JAVA_CLOSED_1),
        (Format::V2, JAVA_OPEN_2.as_bytes(), java_closed_2.as_bytes()),
        (Format::V3, JAVA_OPEN_3, JAVA_CLOSED_3),
    ] {
        let ledger = read(closed).await.unwrap();
        assert_eq!((ledger.id, ledger.format, ledger.state), (7, format, CLOSED));
        assert_eq!(ledger.fragments, fragments);
        assert_eq!([9, 10].map(|entry| ledger.fragment_of(entry).clone()), fragments);
        // Only the second stores a time. The others have the key's.
        assert_eq!(ledger.created_millis == 1_700_000_000_000, format == Format::V2);
        assert!(ledger.created_millis > 0);
        if format == Format::V1 {
            assert_eq!((ledger.quorum, ledger.credentials), (Quorum::new(2, 2, 2).unwrap(), None));
        } else {
            let credentials = Credentials { digest: DigestType::Mac, password: PASSWORD.to_vec() };
            assert_eq!(ledger.quorum, Quorum::new(2, 2, 1).unwrap());
            assert_eq!(ledger.credentials, Some(credentials));
            assert_eq!(ledger.custom, [("app".to_owned(), b"\x01x".to_vec())].into());
        }

        assert_eq!(update(open, LedgerState::Open).await, open);
        assert_eq!(update(open, CLOSED).await, closed);
        for state in [LedgerState::InRecovery, LedgerState::Closed { last_entry: None, length: 0 }]
        {
            assert_eq!(read(&update(open, state).await).await.unwrap().state, state);
        }
    }
    assert!(update(JAVA_OPEN_1, LedgerState::InRecovery).await.ends_with(b"\n-102\tCLOSED"));
}

#[tokio::test]
async fn every_byte_and_digest_survives_the_text_format() {
    let (metadata, _) = join(&memory_store()).await;
    for digest in [DigestType::Crc32, DigestType::Mac, DigestType::Crc32c, DigestType::Dummy] {
        let mut ledger = sample_ledger();
        ledger.format = Format::V2;
        ledger.credentials = Some(Credentials { digest, password: (0..=255).collect() });
        ledger.custom.insert("\u{1}7é".to_owned(), Vec::new());
        let created = metadata.create_ledger(ledger).await.unwrap();
        assert_eq!(metadata.ledger(created.value.id).await, Ok(Some(created)));
    }
}

#[tokio::test]
async fn the_text_format_may_be_spelled_in_any_way_that_java_accepts() {
    let text = r#"
        state: OPEN; state : 3 # the last one counts
        ensembleSize:1,quorumSize: 0x1 length: 010 future < x: 1.5 >
        segment: < firstEntryId: 0 ensembleMember: 'a' ":1" >
        password: "\a\v\?\x7\x41\1\62\u00e9"
    "#;
    let ledger = read(format!("BookieMetadataFormatVersion\t2\n{text}").as_bytes()).await.unwrap();
    assert_eq!(ledger.state, LedgerState::Closed { last_entry: Some(0), length: 8 });
    assert_eq!(ledger.quorum, Quorum::new(1, 1, 1).unwrap());
    assert_eq!(ledger.last_fragment().ensemble, [bookie("a:1")]);
    let password = b"\x07\x0b?\x07A\x012\xc3\xa9".to_vec();
    assert_eq!(ledger.credentials, Some(Credentials { digest: DigestType::Crc32, password }));
}

#[tokio::test]
async fn metadata_that_java_would_refuse_is_corrupt() {
    let deep = "a {".repeat(100_000);
    for (from, to) in [
        ("Version\t2", "Version\t4"),
        ("quorumSize: 2", "quorumSize: 3"),
        ("quorumSize: 2", "quorumSize: -2"),
        ("quorumSize: 2", "quorumSize 2"),
        ("ensembleSize: 2", ""),
        ("state: OPEN", "state: AJAR"),
        ("firstEntryId: 10", "firstEntryId: 0"),
        ("firstEntryId: 10", ""),
        ("ensembleMember: \"c:3\"", ""),
        ("c:3", "c/3"),
        ("HMAC", "9"),
        ("\\007", "\\q"),
        ("ackQuorumSize", &deep),
    ] {
        let outcome = read(JAVA_OPEN_2.replace(from, to).as_bytes()).await;
        assert!(matches!(outcome, Err(Error::Corrupt { .. })), "{from}: {outcome:?}");
    }
}

#[tokio::test]
async fn damaged_bytes_give_an_error_or_a_ledger_that_can_be_stored_again() {
    for intact in [JAVA_CLOSED_1, JAVA_OPEN_2.as_bytes(), JAVA_CLOSED_3] {
        for at in 0..intact.len() {
            let flipped = [1, 0x80]
                .map(|bit| [&intact[..at], &[intact[at] ^ bit], &intact[at + 1..]].concat());
            for damaged in [&intact[..at], &flipped[0], &flipped[1]] {
                match read(damaged).await {
                    Ok(_) => assert_eq!(
                        read(&update(damaged, CLOSED).await).await.unwrap().state,
                        CLOSED
                    ),
                    Err(error) => assert!(matches!(error, Error::Corrupt { .. }), "{error}"),
                }
            }
        }
    }
}

#[tokio::test]
async fn a_ledger_that_could_not_be_read_back_is_refused_before_it_takes_an_id() {
    let (metadata, _) = join(&memory_store()).await;
    let spoilers: [fn(&mut LedgerMetadata); 6] = [
        |ledger| ledger.quorum.ack = 4,
        |ledger| ledger.fragments.clear(),
        |ledger| ledger.fragments.push(ledger.last_fragment().clone()),
        |ledger| ledger.format = Format::V1,
        |ledger| ledger.state = LedgerState::Closed { last_entry: Some(u64::MAX), length: 0 },
        |ledger| drop(ledger.custom.insert("big".to_owned(), vec![0; 1 << 20])),
    ];
    for spoil in spoilers {
        let mut ledger = sample_ledger();
        spoil(&mut ledger);
        assert!(matches!(metadata.create_ledger(ledger).await, Err(Error::Invalid(_))));
    }
    assert_eq!(metadata.newest_ledger_id().await, Ok(None));
}

#[test]
fn debug_output_hides_the_password() {
    let credentials = sample_ledger().credentials.unwrap();
    assert_eq!(format!("{credentials:?}"), "Credentials { digest: Crc32c, .. }");
}

#[test]
fn cookies_are_javas_byte_for_byte() {
    let cookie = Cookie {
        bookie: bookie("bookie-1"),
        journal_dirs: strings(&["/j1", "/j2"]),
        ledger_dirs: strings(&["/a", "/é"]),
        instance_id: Some("id-1".to_owned()),
        index_dirs: Some(strings(&["/i"])),
    };
    assert_eq!(cookie.encode(), JAVA_COOKIE.as_bytes());
    assert_eq!(Cookie::decode(JAVA_COOKIE.as_bytes()), Ok(cookie.clone()));

    let old = Cookie { instance_id: None, index_dirs: None, ..cookie };
    assert_eq!(Cookie::decode(&old.encode()), Ok(old.clone()));
    assert_eq!(Cookie::decode("3\nbookie-1\n/j1,/j2\n2\t/a\t/é\n".as_bytes()), Ok(old));
    for bad in ["", "2\na\nb\nc\n", "5\nbookieHost: \"a\"\n", "5\nbookieHost: \"a"] {
        assert!(matches!(Cookie::decode(bad.as_bytes()), Err(Error::Corrupt { .. })), "{bad}");
    }
}

#[tokio::test]
async fn registrations_are_javas_byte_for_byte() {
    let (metadata, backend) = join(&memory_store()).await;
    let address = |host: &str| BookieAddress { host: host.to_owned(), port: 3181 };
    let session = metadata.session().await.unwrap();
    metadata.register_bookie(session, &bookie("one"), &address("host"), false, &[]).await.unwrap();
    assert_eq!(backend.get("available/one").await.unwrap().unwrap().value, JAVA_SERVICE_INFO);

    // Old bookies register with no value.
    backend.create(&[NewKey::lasting("available/[::1]:3181", [])]).await.unwrap();
    assert_eq!(metadata.bookie_address(&bookie("[::1]:3181")).await, Ok(address("::1")));
}

#[test]
fn bookie_ids_keep_to_javas_characters() {
    for good in ["a", "10.0.0.1:3181", "Rack_1-b", "[::1]:3181"] {
        assert_eq!(bookie(good).to_string(), good);
    }
    for bad in ["", "ReadOnly", "a/b", "a b", "é", "a,b", ".."] {
        assert!(bad.parse::<BookieId>().is_err(), "{bad}");
    }
}

#[tokio::test]
async fn an_unknown_layout_is_refused_and_a_missing_one_is_hierarchical() {
    let store = memory_store();
    let backend = store.backend();
    backend.create(&[NewKey::lasting("INSTANCEID", "pulsar")]).await.unwrap();
    let (metadata, _) = join(&store).await;
    metadata.create_ledger(sample_ledger()).await.unwrap();
    assert_eq!(backend.children("").await.unwrap(), ["00", "INSTANCEID", "idgen"]);

    let layout = "2\norg.apache.bookkeeper.meta.MSLedgerManagerFactory:1";
    backend.create(&[NewKey::lasting("LAYOUT", layout)]).await.unwrap();
    let error = metadata.ledger(1).await.unwrap_err();
    assert!(error.to_string().contains("MSLedgerManagerFactory"), "{error}");
}
