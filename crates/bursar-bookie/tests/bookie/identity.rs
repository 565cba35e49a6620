use std::fs;

use bursar_bookie::BookieConfig;
use bursar_metadata::Backend;
use bursar_protocol::{LedgerId, Status};

use crate::rig::{Peer, Site, V2, read};

/// A stopped bookie that holds one entry.
async fn used_site() -> (Site, LedgerId) {
    let site = Site::new().await;
    let (bookie, ledger) = (site.start().await, site.ledger().await);
    assert_eq!(Peer::connect(&bookie).await.add(ledger, 0, 10).await, Status::Ok);
    bookie.stop().await;
    (site, ledger)
}

async fn assert_serves(site: &Site, config: BookieConfig, ledger: LedgerId) {
    let bookie = site.start_with(config).await.unwrap();
    assert_eq!(Peer::connect(&bookie).await.call(V2, read(ledger, 0)).await.status(), Status::Ok);
    bookie.stop().await;
}

async fn assert_refused(site: &Site, config: BookieConfig, words: &[&str]) {
    let message = site.start_with(config).await.err().expect("it started").to_string();
    assert!(
        words.iter().all(|word| message.contains(word)) && !message.contains('\n'),
        "{message}"
    );
}

#[tokio::test]
async fn another_id_or_cluster_is_refused_and_nothing_is_lost() {
    let (site, ledger) = used_site().await;
    let renamed = BookieConfig { id: Some("two".parse().unwrap()), ..site.config.clone() };
    assert_refused(&site, renamed, &["bookie one", "not two"]).await;

    let other = Site::new().await;
    let ours = site.metadata.instance_id().await.unwrap().unwrap();
    let theirs = other.metadata.instance_id().await.unwrap().unwrap();
    assert_refused(&other, site.config.clone(), &[&ours, &theirs]).await;
    assert_serves(&site, site.config.clone(), ledger).await;
}

#[tokio::test]
async fn a_moved_directory_is_followed() {
    let (site, ledger) = used_site().await;
    fs::rename(site.path("journal"), site.path("moved")).unwrap();
    let moved = BookieConfig { journal_dirs: vec![site.path("moved")], ..site.config.clone() };
    assert_serves(&site, moved, ledger).await;
}

#[tokio::test]
async fn directories_may_be_added_and_reordered_but_not_swapped_in_role() {
    let (site, ledger) = used_site().await;
    let mut config = site.config.clone();
    std::mem::swap(&mut config.journal_dirs, &mut config.ledger_dirs);
    assert_refused(&site, config, &["not configured as such"]).await;

    let mut config = site.config.clone();
    config.journal_dirs.insert(0, site.path("ledgers"));
    config.ledger_dirs.insert(0, site.path("more"));
    assert_serves(&site, config.clone(), ledger).await;
    config.ledger_dirs.reverse();
    assert_serves(&site, config, ledger).await;
    assert_refused(&site, site.config.clone(), &["not configured as such"]).await;
}

#[tokio::test]
async fn a_known_id_on_other_directories_is_refused() {
    let (site, _) = used_site().await;
    let blank = BookieConfig {
        journal_dirs: vec![site.path("new")],
        ledger_dirs: vec![site.path("new")],
        ..site.config.clone()
    };
    assert_refused(&site, blank, &["knows bookie one with other data"]).await;
}

#[tokio::test]
async fn a_decommissioned_bookie_stays_out() {
    let (site, _) = used_site().await;
    let id = site.config.id.clone().unwrap();
    let cookie = site.metadata.cookie(&id).await.unwrap().unwrap();
    site.metadata.delete_cookie(&id, cookie.version).await.unwrap();
    assert_refused(&site, site.config.clone(), &["decommissioned"]).await;
}

#[tokio::test]
async fn a_bookkeeper_directory_is_left_untouched() {
    let site = Site::new().await;
    let current = site.path("ledgers/current");
    fs::create_dir_all(&current).unwrap();
    fs::write(current.join("VERSION"), "5\nbookieHost: \"one\"\n").unwrap();
    assert_refused(&site, site.config.clone(), &["Apache BookKeeper", "empty directories"]).await;
    assert_eq!(fs::read_dir(&current).unwrap().count(), 1);
    assert!(!site.path("journal").exists());
}

#[tokio::test]
async fn a_damaged_stamp_is_refused() {
    let (site, _) = used_site().await;
    let path = site.path("ledgers/current/VERSION");
    fs::write(&path, fs::read_to_string(&path).unwrap().replace("losses: 0", "losses: 1")).unwrap();
    assert_refused(&site, site.config.clone(), &["damaged current/VERSION"]).await;
}

#[tokio::test]
async fn a_killed_bookie_takes_over_its_own_registration() {
    let site = Site::new().await;
    let first = site.start().await;
    first.registered().await;
    assert_refused(&site, site.config.clone(), &["in use by another bookie"]).await;
    first.kill().await;

    let second = site.start().await;
    second.registered().await;
    assert_eq!(site.metadata.bookie_address(second.id()).await.unwrap().port, second.port());
    second.stop().await;
    assert_eq!(site.metadata.writable_bookies().await.unwrap(), []);
}

#[tokio::test]
async fn a_cluster_whose_layout_has_changed_is_refused() {
    let (site, _) = used_site().await;
    let backend = site.store.backend();
    let version = backend.get("LAYOUT").await.unwrap().unwrap().version;
    let flat = b"2\norg.apache.bookkeeper.meta.FlatLedgerManagerFactory:1";
    backend.put("LAYOUT", flat, version).await.unwrap();
    assert_refused(&site, site.config.clone(), &["Hierarchical layout, not Flat"]).await;
}
