//! `/metrics`. It waits for nothing, so it answers while a disk or the metadata store hangs.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use bursar_runtime::metrics::Exposition;
use bursar_store::DirectoryState;

use crate::site::{LocalBookie, Site};
use crate::survey::usage;

pub(crate) async fn scrape(State(site): State<Arc<Site>>) -> impl IntoResponse {
    let mut out = Exposition::default();
    for bookie in &site.bookies {
        let label = [("bookie", bookie.monitor.id().as_str())];
        let labels = if site.bookies.len() > 1 { &label[..] } else { &[] };
        out.scoped("", labels, |out| export_bookie(bookie, out));
    }
    if let Some(repair) = &*site.repair.lock() {
        let prefix = if site.bookies.is_empty() { "" } else { "replication_" };
        out.scoped(prefix, &[], |out| repair.export(out));
    }
    ([(CONTENT_TYPE, Exposition::CONTENT_TYPE)], out.to_string())
}

fn export_bookie(LocalBookie { monitor, holdings, .. }: &LocalBookie, out: &mut Exposition) {
    monitor.export(out);
    if let Some(census) = *holdings.census.lock() {
        out.gauge("bookie_ledgers_count", "Ledgers held", census.ledgers as f64);
        out.gauge("bookie_ACTIVE_LEDGER_TOTAL", "Ledgers held", census.ledgers as f64);
        out.gauge("bookie_entries_count", "Entries held", census.entries as f64);
    }
    let directories = holdings.directories.read(Vec::clone);
    if directories.is_empty() {
        return;
    }
    let is_writable = |directory: &&DirectoryState| {
        let has_room = usage(directory).is_some_and(|used| used <= monitor.config().full_above);
        !directory.is_journal && directory.failure.is_none() && !directory.is_retiring && has_room
    };
    let writable = directories.iter().filter(is_writable).count() as f64;
    out.gauge("bookie_ledger_writable_dirs", "Ledger directories that take segments", writable);
    for directory in directories.iter() {
        let path = directory.path.to_string_lossy();
        let role = if directory.is_journal { "journal" } else { "ledgers" };
        out.scoped("bookie_directory_", &[("role", role), ("path", &path)], |out| {
            let failed = u8::from(directory.failure.is_some());
            out.gauge("failed", "1 once a write or sync there has failed", failed.into());
            if let Some(volume) = directory.volume {
                out.gauge("free_bytes", "Free on its file system", volume.free_bytes as f64);
                out.gauge("total_bytes", "Its file system's size", volume.total_bytes as f64);
            }
        });
        if let Some(used) = usage(directory).filter(|_| !directory.is_journal) {
            // The label tells apart paths that differ only in what a name cannot hold.
            out.scoped("bookie_ledger_dir_", &[("ledgerDir", &path)], |out| {
                out.gauge(&format!("{path}_usage"), "Percent in use", used * 100.0);
            });
        }
    }
}
