//! A loaded bookie, as a real Prometheus and a real browser see it.

use std::path::Path;

use bursar_client::{Client, LedgerId};
use bursar_interop::{Browser, HttpSite, Prometheus, Solo, wait_until};
use futures::TryStreamExt;
use tokio::runtime::Runtime;

const LEDGERS: u64 = 4;
const ENTRIES_PER_ROUND: u64 = 250;
const PAYLOAD_BYTES: u64 = 1000;
/// With its header and its CRC32C.
const ENTRY_BYTES: u64 = PAYLOAD_BYTES + 36;

/// The labels by which Pulsar's dashboards choose bookies, with their variables filled in.
const POD: &str = r#"cluster=~"pulsar",job=~"bookie",kubernetes_pod_name=~"bookie-0""#;

struct Loaded {
    site: HttpSite,
    client: Client,
    runtime: Runtime,
    solo: Solo,
}

impl Loaded {
    /// Its cache holds 5 MiB, and its segments 4.
    fn start() -> Self {
        let (mut solo, runtime) = (Solo::stopped(), Runtime::new().unwrap());
        let site = HttpSite::of(&mut solo.bookie);
        solo.bookie.set("memoryLimitMb", 16).set("diskUsageThreshold", 0.999);
        solo.bookie.set("autoRecoveryDaemonEnabled", true).set("bookieId", "bookie-<1>");
        solo.restart();
        site.wait_until_ready();
        let client = runtime.block_on(Client::connect(&solo.uri)).unwrap();
        Self { site, client, runtime, solo }
    }

    /// Writes `LEDGERS` ledgers side by side, a round at a time.
    fn write(&self, rounds: u64) -> Vec<LedgerId> {
        self.runtime.block_on(async {
            let mut writers = Vec::new();
            for _ in 0..LEDGERS {
                writers.push(self.client.create().quorum(1, 1, 1).await.unwrap());
            }
            for _ in 0..rounds {
                for writer in &writers {
                    for _ in 1..ENTRIES_PER_ROUND {
                        drop(writer.send([7; PAYLOAD_BYTES as usize]).await.unwrap());
                    }
                    writer.append([7; PAYLOAD_BYTES as usize]).await.unwrap();
                }
            }
            let closed = futures::future::try_join_all(writers.into_iter().map(|it| it.close()));
            closed.await.unwrap().iter().map(|ledger| ledger.id).collect()
        })
    }

    fn read(&self, ledger: LedgerId) -> u64 {
        self.runtime.block_on(async {
            let entries = self.client.open(ledger).await.unwrap().read(0..);
            entries.try_fold(0, async |count, _| Ok(count + 1)).await.unwrap()
        })
    }
}

#[test]
fn prometheus_answers_the_queries_of_pulsars_bookie_dashboards() {
    const ROUNDS: u64 = 24;
    let loaded = Loaded::start();
    let prometheus = Prometheus::scraping(loaded.site.port());
    let all = |query: &str| prometheus.query(&query.replace('$', POD));
    let one = |query: &str| match all(query)[..] {
        [value] => value,
        ref values => panic!("{query} gave {values:?}"),
    };
    let by_pod = |query: &str| one(&format!("sum({query}) by (kubernetes_pod_name)"));
    let reaches = |series: &str, total: u64| {
        wait_until(&format!("{series} is {total}"), || all(series) == [total as f64]);
    };
    reaches("bookie_WRITE_BYTES{$}", 0);

    let began = tokio::time::Instant::now();
    let ledgers = loaded.write(ROUNDS);
    let (added, read) = (LEDGERS * ROUNDS * ENTRIES_PER_ROUND, loaded.read(ledgers[0]));
    let load_ms = began.elapsed().as_secs_f64() * 1000.0;

    // Totals are exactly the load.
    reaches("bookie_WRITE_BYTES{$}", added * ENTRY_BYTES);
    reaches(r#"bookkeeper_server_ADD_ENTRY_count{$,success="true"}"#, added);
    reaches(r#"bookie_journal_JOURNAL_ADD_ENTRY_count{$,success="true"}"#, added);
    reaches("sum(bookie_entries_count{$}) by (kubernetes_pod_name)", added);
    assert_eq!(by_pod("bookie_ledgers_count{$}"), LEDGERS as f64);
    assert_eq!(one("bookie_ACTIVE_LEDGER_TOTAL"), LEDGERS as f64);
    let client = loaded.client.metrics();
    assert_eq!(client.appends.succeeded.total().count(), added);
    assert_eq!(client.appended_bytes.get(), added * PAYLOAD_BYTES);
    // A client may ask for an entry twice.
    let served = client.read_entries.get();
    assert!((read..2 * read).contains(&served), "{served} of {read}");
    reaches(r#"bookkeeper_server_READ_ENTRY_count{$,success="true"}"#, served);
    assert_eq!(one("bookie_READ_BYTES{$}"), (served * ENTRY_BYTES) as f64);
    // The fixture's own probe was a miss.
    let looked_up = one("bookie_read_cache_hits{$} + bookie_read_cache_misses{$}");
    assert_eq!(looked_up, one("sum(bookkeeper_server_READ_ENTRY_count{$})"));

    // Rates agree with it, and with each other.
    let entry_bytes = one(r#"sum(rate(bookie_WRITE_BYTES{$}[5m]))
        / sum(rate(bookkeeper_server_ADD_ENTRY_count{$}[5m]))"#);
    assert!((entry_bytes / ENTRY_BYTES as f64 - 1.0).abs() < 0.05, "{entry_bytes}");
    for name in ["ADD_ENTRY", "READ_ENTRY", "READ_ENTRY_REQUEST"] {
        let rate = |labels| format!("sum(rate(bookkeeper_server_{name}_count{{{labels}}}[5m]))");
        assert_eq!(one(&format!("{} / {}", rate(r#"$,success="true""#), rate("$"))), 1.0);
    }
    for counter in [
        "bookie_WRITE_BYTES{$}",
        "bookie_READ_BYTES{$}",
        "bookie_read_cache_hits{$}",
        "bookie_read_cache_misses{$}",
        r#"bookie_journal_JOURNAL_SYNC_count{$,success="true"}"#,
        r#"bookie_journal_JOURNAL_ADD_ENTRY_count{$,success="true"}"#,
    ] {
        // A counter may rise between only two scrapes, and the subquery must take a step there.
        let peak = format!("max_over_time(irate({counter}[30s])[2m:20ms])");
        wait_until(&format!("{counter} has a rate"), || by_pod(&peak) > 0.0);
    }
    let syncs = by_pod(r#"bookie_journal_JOURNAL_SYNC_count{$,success="true"}"#);
    assert!(((LEDGERS * ROUNDS) as f64..added as f64).contains(&syncs), "{syncs} syncs");
    let from_disk = one("sum(bookie_readahead_batch_count_sum) / sum(bookie_read_entry_count)");
    assert!((0.25..4.0).contains(&from_disk), "{from_disk} entries from disk for each one read");

    // Latencies are in milliseconds: within the load's own time, and the client's.
    for summary in [
        "bookkeeper_server_ADD_ENTRY",
        "bookkeeper_server_READ_ENTRY",
        "bookkeeper_server_READ_ENTRY_REQUEST",
        "bookie_journal_JOURNAL_ADD_ENTRY",
        "bookie_journal_JOURNAL_SYNC",
    ] {
        let quantiles = ["0.5", "0.99", "0.999", "1.0"].map(|quantile| {
            by_pod(&format!(
                r#"max_over_time({summary}{{$,success="true",quantile="{quantile}"}}[5m])"#
            ))
        });
        assert!(quantiles.is_sorted() && quantiles[0] > 0.0, "{summary}: {quantiles:?}");
        assert!(quantiles[3] < load_ms, "{summary}: {quantiles:?} in {load_ms} ms");
    }
    let client_ms = client.appends.succeeded.total().sum() as f64 / 1000.0;
    let bookie_ms = one(r#"bookkeeper_server_ADD_ENTRY_sum{$,success="true"}"#);
    assert!((client_ms / 100.0..client_ms).contains(&bookie_ms), "{bookie_ms} of {client_ms}");

    // Levels.
    assert_eq!(
        one("100 * count(bookie_SERVER_STATUS{$} == 1) / count(bookie_SERVER_STATUS{$})"),
        100.0
    );
    assert_eq!(all("count(bookie_SERVER_STATUS{$} == 0)"), [0.0; 0]);
    assert_eq!(by_pod("bookie_ledger_writable_dirs{$}"), 1.0);
    for cache in ["bookie_write_cache_size{$}", "bookie_read_cache_size{$}"] {
        assert!((1.0..(16 << 20) as f64).contains(&by_pod(cache)), "{cache}");
    }
    for idle in [
        "bookie_journal_JOURNAL_QUEUE_SIZE{$}",
        "bookie_journal_JOURNAL_FORCE_WRITE_QUEUE_SIZE{$}",
        "bookkeeper_server_ADD_ENTRY_IN_PROGRESS{$}",
        "bookkeeper_server_ADD_ENTRY_BLOCKED{$}",
        "bookkeeper_server_READ_ENTRY_IN_PROGRESS{$}",
        "bookkeeper_server_READ_ENTRY_BLOCKED{$}",
        "bookie_DELETED_LEDGER_TOTAL{$}",
    ] {
        reaches(idle, 0);
    }
    let ledger_dir = loaded.solo.bookie.data_directory().join("ledgers");
    let in_name = ledger_dir.to_str().unwrap().replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    assert!((0.001..100.0).contains(&by_pod(&format!("bookie_ledger_dir_{in_name}_usage{{$}}"))));
    let segments = one("bookie_ACTIVE_ENTRY_LOG_TOTAL");
    assert!((5.0..12.0).contains(&segments), "{segments} segments of 4 MiB hold 25 MB");

    // Three quarters of it are deleted, and most of that space comes back.
    for ledger in &ledgers[1..] {
        loaded.runtime.block_on(loaded.client.delete(*ledger)).unwrap();
    }
    loaded.site.ask("PUT", "/api/v1/bookie/gc").json();
    reaches("sum(bookie_DELETED_LEDGER_TOTAL{$}) by (kubernetes_pod_name)", LEDGERS - 1);
    reaches("bookie_entries_count{$}", added / LEDGERS);
    let freed =
        "bookie_RECLAIMED_COMPACTION_SPACE_BYTES{$} + bookie_RECLAIMED_DELETION_SPACE_BYTES{$}";
    wait_until("space is freed", || one(freed) > (added * ENTRY_BYTES / 2) as f64);
    assert!(one(freed) < (added * ENTRY_BYTES) as f64);
    assert!(by_pod("bookie_MAJOR_COMPACTION_TOTAL{$} + bookie_MINOR_COMPACTION_COUNT{$}") >= 1.0);
}

#[test]
fn chromium_draws_the_status_page_in_both_schemes_and_at_phone_width() {
    let (loaded, mut browser) = (Loaded::start(), Browser::start());
    let home = format!("http://127.0.0.1:{}/", loaded.site.port());
    wait_until("some seconds of traffic are plotted", || {
        loaded.read(loaded.write(1)[0]);
        let page = loaded.site.ask("GET", "/").text();
        let mut lines =
            page.split(r#"class="line""#).skip(1).flat_map(|rest| rest.split('>').next());
        lines.all(|path| path.matches(['M', 'L']).count() >= 3)
    });

    let screenshots = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let mut colours = Vec::new();
    for (width, scheme) in [(1280, "light"), (1280, "dark"), (360, "light"), (360, "dark")] {
        browser.emulate(width, scheme);
        browser.open(&format!("{home}?paused"));
        browser.screenshot(&screenshots.join(format!("status-{width}-{scheme}.png")));
        assert_eq!(browser.complaints(), [""; 0]);
        for (url, status) in browser.replies() {
            assert!(url.starts_with(&home) && status == 200, "{url}: {status}");
        }
        assert_eq!(browser.page_size().0, f64::from(width), "it must not scroll sideways");
        let plots = browser.sizes(".plot svg");
        assert!(
            plots.len() == 4 && plots.iter().all(|&(x, y)| x > 200.0 && y > 100.0),
            "{plots:?}"
        );
        let lines = browser.sizes(".plot g");
        assert!(lines.len() == 8 && lines.iter().all(|&(x, _)| x > 0.0), "{lines:?}");
        assert_eq!(browser.sizes("#disks .bar").len(), 2);
        colours.push([browser.style("body", "color"), browser.style("body", "background-color")]);
    }
    let brightness = |colour: &str| -> u32 {
        colour.split(|it: char| !it.is_ascii_digit()).flat_map(str::parse::<u32>).sum::<u32>() / 3
    };
    let [light, dark] = [0, 1].map(|scheme| colours[scheme].each_ref().map(|it| brightness(it)));
    assert!(light[0] + 150 < light[1] && dark[1] + 150 < dark[0], "{colours:?}");

    assert_eq!(browser.markup("h1"), ["<h1>bookie-&lt;1&gt;</h1>"]);
    assert_eq!(browser.markup("script"), [""; 0]);
    assert!(browser.markup("#bookies tbody tr")[0].contains("writable"));
    assert!(browser.markup("#repair")[0].contains("<dt>Auditor</dt><dd>bookie-&lt;1&gt;</dd>"));
    browser.open(&home);
    browser.wait_for_loads(2);
}
