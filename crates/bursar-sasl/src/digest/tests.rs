use bursar_transport::auth::{BookieAuth, ClientAuth, Exchange, Peer, Step};

use super::directives::Directives;
use super::*;
use crate::{Jaas, SaslBookie, SaslClient};

const BOOKIE: &str = r#"user_bookkeeper="right" user_guest="right" "user_bookkeeper,\"é\\"="密码""#;

fn ends(name: &str, password: &str) -> (Box<dyn Exchange>, Box<dyn Exchange>) {
    let text = format!("A {{ M required username={name:?} password={password:?} {BOOKIE}; }};");
    let (jaas, peer) = (Jaas::parse("jaas.conf", &text).unwrap(), Peer::new("localhost", 1));
    let bookie = SaslBookie::new(&jaas, "A", SaslBookie::DEFAULT_ALLOWED_IDS).unwrap();
    let client = SaslClient::for_bookies(&jaas, "A").unwrap();
    (client.start(&peer).unwrap(), bookie.start(&peer).unwrap().unwrap())
}

fn next(end: &mut dyn Exchange, token: &[u8]) -> Vec<u8> {
    let Ok(Step::Continue(token)) = end.step(token) else { panic!("the exchange is over") };
    token
}

fn response(client: &mut dyn Exchange, bookie: &mut dyn Exchange) -> Vec<u8> {
    let challenge = next(bookie, &next(client, &[]));
    next(client, &challenge)
}

fn log_in(name: &str, password: &str) -> Result<Step, AuthError> {
    let (mut client, mut bookie) = ends(name, password);
    let response = response(&mut *client, &mut *bookie);
    let Step::Done(Some(proof)) = bookie.step(&response)? else { panic!("no proof") };
    client.step(&proof)
}

/// The inputs and digests are those of the IMAP example in section 4 of RFC 2831.
#[test]
fn the_client_gives_the_digests_of_the_worked_example() {
    let answered = || {
        let user = User { name: "chris".into(), password: "secret".into() };
        let mut client = Client::new(user, "imap/elwood.innosoft.com", "OA6MHXh6VqTrRk".into());
        assert_eq!(next(&mut client, &[]), []);
        let challenge = br#"realm="elwood.innosoft.com", Nonce = "OA6MG9tEQGm2hh",,qop="auth""#;
        let response = Directives::parse(&next(&mut client, challenge)).unwrap();
        assert_eq!(response.get("response"), Some("d388dad90d4bbd760a152321f2143af7"));
        client
    };
    assert_eq!(answered().step(b"rspauth=ea40f60335c427b5527b84dbabcdfffd"), Ok(Step::Done(None)));
    for impostor in ["rspauth=ea40f60335c427b5527b84dbabcdfffe", "rspauth=", ""] {
        assert!(answered().step(impostor.as_bytes()).is_err(), "{impostor}");
    }
}

#[test]
fn only_an_allowed_user_with_the_right_password_gets_in() {
    assert_eq!(log_in("bookkeeper", "right"), Ok(Step::Done(None)));
    assert_eq!(log_in("bookkeeper,\"é\\", "密码"), Ok(Step::Done(None)));
    for (name, password) in [("bookkeeper", "wrong"), ("bookkeeper2", ""), ("guest", "wrong")] {
        assert_eq!(log_in(name, password), Err(refused("wrong user name or password")));
    }
    let error = log_in("guest", "right").unwrap_err().to_string();
    assert_eq!(error, "\"guest\" is not allowed by the bookie's saslJaasClientAllowedIds");
}

#[test]
fn a_response_is_good_for_one_try_on_its_own_connection() {
    let (mut client, mut bookie) = ends("bookkeeper", "right");
    let recorded = response(&mut *client, &mut *bookie);
    let (_, mut other) = ends("bookkeeper", "right");
    next(&mut *other, &[]);
    assert_eq!(other.step(&recorded), Err(refused("wrong user name or password")));

    assert!(bookie.step(b"username=bookkeeper,cnonce=1,response=0").is_err());
    assert!(bookie.step(&recorded).is_err());
}

#[test]
fn a_malformed_token_is_refused() {
    let long = format!("username=bookkeeper,response=0,cnonce={}", "1".repeat(4096));
    for token in [&b"\x60\x82\xff"[..], b"username", b"username=\"a", b"a=\"\\", long.as_bytes()] {
        let (_, mut bookie) = ends("bookkeeper", "right");
        next(&mut *bookie, &[]);
        let error = bookie.step(token).unwrap_err().to_string();
        assert!(error.contains("does not speak DIGEST-MD5"), "{error}");
    }
}
