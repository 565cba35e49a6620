//! Where tickets come from, and what is said when there are none.

use std::{fs, thread};

use bursar_interop::{Kdc, Principal, cache_section};
use bursar_sasl::{Jaas, SaslBookie, SaslClient};
use bursar_transport::auth::{AuthError, BookieAuth, ClientAuth, Peer, Step};

use super::{login, outlive_tickets};

fn bookie_with(keys: &Principal, allowed: &str) -> Result<SaslBookie, bursar_sasl::Error> {
    SaslBookie::new(&Jaas::parse("jaas.conf", &keys.section("Bookie"))?, "Bookie", allowed)
}

fn bookie(allowed: &str) -> SaslBookie {
    bookie_with(&Kdc::shared().bookie, allowed).unwrap()
}

fn by_keytab(principal: &Principal) -> SaslClient {
    login(&principal.section("BookKeeper"))
}

/// Carries tokens until the bookie at `host` is satisfied, and returns the client's.
fn meet(client: &SaslClient, bookie: &SaslBookie, host: &str) -> Result<Vec<Vec<u8>>, AuthError> {
    let peer = Peer::new(host, 1);
    let (mut client, mut bookie) = (client.start(&peer)?, bookie.start(&peer)?.unwrap());
    let (mut sent, mut challenge) = (Vec::new(), Vec::new());
    loop {
        let (Step::Continue(token) | Step::Done(Some(token))) = client.step(&challenge)? else {
            panic!("the client has stopped before the bookie");
        };
        let step = bookie.step(&token)?;
        sent.push(token);
        match step {
            Step::Continue(token) => challenge = token,
            Step::Done(_) => return Ok(sent),
        }
    }
}

fn log_in(client: &SaslClient, bookie: &SaslBookie) -> Result<(), AuthError> {
    meet(client, bookie, "127.0.0.1").map(drop)
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, AuthError>, cause: &str) {
    match outcome.map(drop) {
        Err(AuthError::Refused(reason)) if reason.contains(cause) && !reason.contains('\n') => {}
        outcome => panic!("expected a refusal that says {cause:?}, not {outcome:?}"),
    }
}

#[test]
fn principals_in_one_process_keep_apart_and_each_logs_in_once() {
    let kdc = Kdc::shared();
    let principals = ["alice", "bob"].map(|name| kdc.add(name));
    let (clients, only_alice) = (principals.each_ref().map(by_keytab), bookie("alice@EXAMPLE.COM"));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..10 {
                    assert_eq!(log_in(&clients[0], &only_alice), Ok(()));
                    let refusal = "\"bob@EXAMPLE.COM\" is not allowed";
                    assert_refused(log_in(&clients[1], &only_alice), refusal);
                }
            });
        }
    });
    assert_eq!(principals.map(|principal| kdc.logins(&principal)), [1, 1]);
}

#[test]
fn keytabs_and_renewable_caches_outlast_their_tickets() {
    let (kdc, bookie) = (Kdc::shared(), bookie(".*"));
    let principal = kdc.add_short_lived("lasting", "12s");
    let caches = [&["-r", "1h"], &["-l", "12s"]].map(|flags| kdc.kinit(&principal, flags));
    let [renewable, unrenewable] = caches.map(|cache| login(&cache_section("BookKeeper", &cache)));
    let keytab = by_keytab(&principal);
    for client in [&keytab, &renewable, &unrenewable] {
        assert_eq!(log_in(client, &bookie), Ok(()));
    }

    outlive_tickets(&principal, "12s");
    assert_eq!(log_in(&keytab, &bookie), Ok(()));
    assert_eq!(log_in(&renewable, &bookie), Ok(()));
    assert_refused(log_in(&unrenewable, &bookie), "run kinit");
}

#[test]
fn rotated_keys_apply_without_a_restart() {
    let kdc = Kdc::shared();
    let (server, user) = (kdc.add("bookkeeper/bk7.example.com"), kdc.add("rotating"));
    let (bookie, client) = (bookie_with(&server, ".*").unwrap(), by_keytab(&user));
    let (new_server, new_user) = (kdc.rekey(&server), kdc.rekey(&user));
    let attempt = || meet(&client, &bookie, "BK7.Example.com.");

    assert_refused(attempt(), "cannot log in as rotating@EXAMPLE.COM with the keytab");
    fs::rename(new_user.keytab, &user.keytab).unwrap();
    assert_refused(attempt(), "the bookie cannot accept the Kerberos token");
    fs::rename(new_server.keytab, &server.keytab).unwrap();
    attempt().unwrap();
}

#[test]
fn each_failure_names_its_cause() {
    let (kdc, bookie) = (Kdc::shared(), bookie(".*"));
    let user = kdc.add("unlucky");
    let client = by_keytab(&user);
    let misnamed = Principal { name: "somebody@EXAMPLE.COM".into(), ..user.clone() };
    let no_cache = login(&cache_section("BookKeeper", &user.keytab.with_extension("none")));
    let password = login("BookKeeper { DigestLoginModule required username=a password=b; };");
    let elsewhere = client.clone().service_principal("zookeeper/localhost");
    for (client, cause) in [
        (by_keytab(&misnamed), "No key table entry found for somebody@EXAMPLE.COM"),
        (no_cache, "has no usable ticket, so run kinit"),
        (client.clone().service_name("bk"), "bk/127.0.0.1@EXAMPLE.COM not found in Kerberos"),
        (elsewhere, "zookeeper/localhost@EXAMPLE.COM"),
        (password, "takes Kerberos tickets"),
    ] {
        assert_refused(log_in(&client, &bookie), cause);
    }
    let error = bookie_with(&misnamed, ".*").unwrap_err().to_string();
    assert!(error.contains("No key table entry found for somebody@"), "{error}");

    let stranded = kdc.add(&format!("stranded@{}", Kdc::REALM_THAT_IS_DOWN));
    let outcome = log_in(&by_keytab(&stranded), &bookie);
    let Err(AuthError::Unavailable(reason)) = outcome else { panic!("{outcome:?}") };
    assert!(reason.contains("Cannot contact any KDC"), "{reason}");
}

#[test]
fn a_used_or_damaged_token_is_refused() {
    let (client, bookie) = (by_keytab(&Kdc::shared().add("recorded")), bookie(".*"));
    let used = meet(&client, &bookie, "127.0.0.1").unwrap().remove(0);
    let offer = |token: &[u8]| bookie.start(&Peer::default())?.unwrap().step(token);
    assert_refused(offer(&used), "replay");
    for damaged in [&used[..used.len() / 2], &used[1..], b"username=\"recorded\""] {
        assert_refused(offer(damaged), "cannot accept the Kerberos token");
    }
}
