use bursar_interop::HttpReply;
use tokio::io::AsyncWriteExt;

use crate::rig::{Rig, exchange, request, rest_of};

#[tokio::test]
async fn a_large_head_or_body_is_refused() {
    let site = Rig::new(0).await.serve().await;
    let padding = format!("X-Padding: {}", "x".repeat(40_000));
    let reply =
        exchange(site.connect().await, &request("GET", "/heartbeat", &[&padding], "")).await;
    assert_eq!(reply.status, 431);
    let path = "autorecovery/lost_bookie_recovery_delay";
    assert_eq!(site.ask("PUT", path, &" ".repeat(17_000)).await.status, 413);
}

#[tokio::test]
async fn a_request_that_stops_coming_is_given_up() {
    let site = Rig::new(0).await.serve().await;
    let whole = request("PUT", "autorecovery/lost_bookie_recovery_delay", &[], "{}");
    let (mut in_head, mut in_body) = (site.connect().await, site.connect().await);
    in_head.write_all(&whole.as_bytes()[..20]).await.unwrap();
    in_body.write_all(&whole.as_bytes()[..whole.len() - 1]).await.unwrap();
    // Once this is answered, the server has read the others.
    site.get("/heartbeat").await.text();
    tokio::time::pause();
    assert_eq!(rest_of(in_head).await, b"");
    assert_eq!(HttpReply::parse(&rest_of(in_body).await).status, 503);
}

#[tokio::test]
async fn idle_connections_make_way_for_a_probe_and_spare_an_operators() {
    let site = Rig::new(0).await.serve().await;
    let list = request("GET", "ledger/list", &[], "");
    let mut operator = site.connect().await;
    operator.write_all(list.replace("close", "keep-alive").as_bytes()).await.unwrap();
    operator.readable().await.unwrap();
    let mut idlers = Vec::new();
    for _ in 0..70 {
        idlers.push(site.connect().await);
    }
    assert_eq!(site.get("/heartbeat").await.text(), "OK\n");
    // Those that were closed never see this, and the rest answer it.
    let mut answered = 0;
    for mut idler in idlers {
        let _ = idler.write_all(request("GET", "/heartbeat", &[], "").as_bytes()).await;
        answered += usize::from(!rest_of(idler).await.is_empty());
    }
    assert_eq!(answered, 62);
    operator.write_all(list.as_bytes()).await.unwrap();
    let replies = String::from_utf8(rest_of(operator).await).unwrap();
    assert_eq!(replies.matches("HTTP/1.1 200").count(), 2);
}
