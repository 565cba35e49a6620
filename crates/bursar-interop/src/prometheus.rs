use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::port::Port;
use crate::process::{Log, Process};
use crate::{HttpReply, sandbox};

const PROGRAM: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/interop-prometheus/usr/bin/prometheus");

/// A Prometheus that scrapes one loopback port four times a second.
pub struct Prometheus {
    _process: Process,
    _log: Log,
    port: Port,
    _directory: TempDir,
}

impl Prometheus {
    /// The target gets the labels that Pulsar's Helm chart gives a bookie's pod.
    pub fn scraping(target: u16) -> Self {
        let (directory, port) = (sandbox::directory(), Port::reserve());
        let config = format!(
            "scrape_configs:
  - job_name: bookie
    scrape_interval: 250ms
    static_configs:
      - targets: ['127.0.0.1:{target}']
        labels: {{cluster: pulsar, kubernetes_pod_name: bookie-0}}
"
        );
        fs::write(directory.path().join("prometheus.yml"), config).expect("its configuration");
        let log = Log::new("Prometheus", directory.path());
        let mut command = Command::new(PROGRAM);
        command.current_dir(directory.path());
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address={}", port.address));
        let mut process = Process::spawn(&mut command, &log);
        let probe = || HttpReply::fetch(port.address.port(), "GET", "/-/ready");
        process.wait_until("Prometheus is ready", || probe().is_ok_and(|it| it.status == 200));
        Self { _process: process, _log: log, port, _directory: directory }
    }

    /// The value of each series that a query returns now.
    pub fn query(&self, query: &str) -> Vec<f64> {
        let query = String::from_iter(form_urlencoded::byte_serialize(query.as_bytes()));
        let path = format!("/api/v1/query?query={query}");
        let reply = HttpReply::fetch(self.port.address.port(), "GET", &path);
        let reply = reply.expect("Prometheus answers").json();
        let series = reply["data"]["result"].as_array().expect("a vector").iter();
        series.map(|it| it["value"][1].as_str().unwrap().parse().expect("a number")).collect()
    }
}
