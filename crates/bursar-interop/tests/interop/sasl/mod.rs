//! Kerberos, against a real KDC, and DIGEST-MD5.

mod java;
#[path = "../../../../bursar-bookie/tests/bookie/operations.rs"]
mod operations;
mod recipes;
mod secured_cluster;
mod site;
mod tickets;

use bursar_interop::{Kdc, Principal, cache_section, wait_until};
use bursar_sasl::{Jaas, SaslClient};
use bursar_transport::auth::{ClientAuth, Peer};

/// The login of a JAAS section named `BookKeeper`.
fn login(section: &str) -> SaslClient {
    SaslClient::for_bookies(&Jaas::parse("jaas.conf", section).unwrap(), "BookKeeper").unwrap()
}

/// Waits until every ticket that a principal has now would have expired, if they last `life`.
pub fn outlive_tickets(principal: &Principal, life: &str) {
    // Asked for more than the KDC grants, `kinit` would take a renewable ticket.
    let unrenewable = Kdc::shared().kinit(principal, &["-l", life]);
    let (login, bookie) =
        (login(&cache_section("BookKeeper", &unrenewable)), Peer::new("127.0.0.1", 1));
    wait_until("the ticket expires", || login.start(&bookie).is_err());
    let error = login.start(&bookie).err().unwrap().to_string();
    assert!(error.contains("expired"), "{error}");
}
