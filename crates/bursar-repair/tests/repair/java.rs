//! Draining a bookie that does not follow the drain mark.

use std::sync::Arc;

use bursar_metadata::backend::{Backend, NewKey};
use bursar_metadata::{BookieId, Cookie};
use bursar_repair::{Drain, Error, cancel_drain};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::rig::*;

/// What a Java bookie shows of itself: a cookie, a registration and an admin API.
struct Stand {
    id: BookieId,
    store: Arc<dyn Backend>,
    info: Vec<u8>,
    listener: TcpListener,
}

fn endpoint(host: &str, port: u16, protocol: &str) -> Vec<u8> {
    let field = |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len() as u8], bytes].concat();
    let port = [2 << 3, port as u8 | 0x80, (port >> 7) as u8 | 0x80, (port >> 14) as u8].to_vec();
    field(
        6,
        &[field(1, b"id"), port, field(3, host.as_bytes()), field(4, protocol.as_bytes())].concat(),
    )
}

impl Stand {
    async fn new(rig: &Rig, has_http: bool) -> Self {
        let (id, store): (BookieId, _) = ("java".parse().unwrap(), rig.backend().await);
        let model = rig.metadata.cookie(&rig.ids[0]).await.unwrap().unwrap().value;
        let cookie = Cookie { bookie: id.clone(), index_dirs: None, ..model };
        rig.metadata.put_cookie(&cookie, None).await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let mut info = endpoint("127.0.0.1", port, "bookie-rpc");
        info.extend(endpoint("0.0.0.0", port, "http").into_iter().filter(|_| has_http));
        let stand = Self { id, store, info, listener };
        stand.register(false).await;
        stand
    }

    async fn register(&self, read_only: bool) {
        let mut keys = ["available/java", "available/readonly/java"];
        keys.rotate_left(read_only.into());
        self.store.create(&[NewKey::lasting(keys[0], self.info.clone())]).await.unwrap();
        let _ = self.store.delete(keys[1], None).await;
    }

    async fn serve(&self, read_only: bool, status: &str) {
        let (mut stream, mut request) = (self.listener.accept().await.unwrap().0, Vec::new());
        while !request.ends_with(b"}") {
            request.push(stream.read_u8().await.unwrap());
        }
        let request = String::from_utf8(request).unwrap();
        assert!(request.starts_with("PUT /api/v1/bookie/state/readonly HTTP/1.1\r\n"), "{request}");
        assert!(request.ends_with(&format!("\r\n\r\n{{\"readOnly\":{read_only}}}")), "{request}");
        if status == "200 OK" {
            self.register(read_only).await;
        }
        stream.write_all(format!("HTTP/1.1 {status}\r\n\r\n").as_bytes()).await.unwrap();
    }

    fn drain(&self) -> Drain {
        Drain { bookies: vec![self.id.clone()], ..Drain::default() }
    }
}

#[tokio::test]
async fn a_java_bookie_is_told_to_turn_read_only_and_told_again_after_a_restart() {
    let rig = Rig::new(1).await;
    let java = Stand::new(&rig, true).await;
    let ledger = rig.unwritten(&[0], 0).await;
    let mut stored = rig.metadata.ledger(ledger).await.unwrap().unwrap();
    stored.value.fragments[0].ensemble = vec![java.id.clone()];
    rig.metadata.update_ledger(&stored.value, stored.version).await.unwrap();
    let lock = rig.metadata.try_lock_ledger(ledger, &java.id).await.unwrap().unwrap();

    let job = java.drain().start(&rig.client);
    soon(java.serve(true, "200 OK")).await;
    eventually("it is under way", async || job.progress().ledgers_blocked == 1).await;
    assert_eq!(job.progress().blockers[0].1, "another worker, \"java\", holds its lock");
    java.register(false).await;
    lock.release().await;
    soon(java.serve(true, "200 OK")).await;
    assert_eq!(finish(job).await.moves.len(), 1);

    let refused =
        async { tokio::join!(cancel_drain(&rig.client, &java.id), java.serve(false, "400 No")) };
    assert!(matches!(soon(refused).await.0, Err(Error::StillReadOnly { .. })));
    let cancel =
        async { tokio::join!(cancel_drain(&rig.client, &java.id), java.serve(false, "200 OK")) };
    assert_eq!(soon(cancel).await.0, Ok(()));
}

#[tokio::test]
async fn a_java_bookie_that_cannot_be_told_is_not_drained_until_its_operator_has_acted() {
    for (has_http, cause) in [(false, "no admin HTTP API"), (true, "400 Bad Request")] {
        let rig = Rig::new(1).await;
        let java = Stand::new(&rig, has_http).await;
        let mut job = java.drain().start(&rig.client);
        if has_http {
            soon(java.serve(true, "400 Bad Request")).await;
        }
        let Err(Error::StillWritable { advice, .. }) = soon(job.finished()).await else { panic!() };
        assert!(advice.contains(cause) && advice.contains("forceReadOnlyBookie=true"), "{advice}");

        java.register(true).await;
        assert_eq!(finish(java.drain().start(&rig.client)).await.blocked, []);
    }
}
