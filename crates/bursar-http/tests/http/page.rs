use crate::rig::{Rig, until};

#[tokio::test]
async fn the_page_shows_trouble_and_text_stays_text() {
    let mut rig = Rig::new(0).await;
    let odd = rig.root.path().join("<b>\"disk\"&");
    rig.add_bookie("<I>", |config| config.ledger_dirs = vec![odd]).await;
    rig.add_bookie("gone", |_| ()).await;
    rig.bookies.remove(1).stop().await;
    rig.admin.metadata().mark_underreplicated(3, &["gone".parse().unwrap()]).await.unwrap();
    let site = rig.serve().await;
    let shown = [
        "<h1>&lt;I&gt;</h1>",
        "&lt;b&gt;&quot;disk&quot;&amp;</code>",
        "bookie gone is down",
        "1 ledger is under-replicated",
        r#"href="?bookie=%3CI%3E&amp;paused=true""#,
    ];
    until("all is shown", async || {
        let page = site.get("/").await.text();
        assert!(!page.contains("<I>") && !page.contains("<script"));
        shown.iter().all(|text| page.contains(text))
    })
    .await;

    let reply = site.get("/?paused").await;
    assert!(reply.header("content-security-policy").unwrap().starts_with("default-src 'none';"));
    assert!(!reply.text().contains("http-equiv"));
    let metrics = site.get("/metrics").await.text();
    assert!(metrics.contains(r#"__b__disk___usage{ledgerDir=""#), "{metrics}");
    assert!(metrics.contains(r#"/<b>\"disk\"&"} "#), "{metrics}");
}
