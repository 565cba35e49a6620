//! The routes about all bookies.

use bursar_admin::{BookieState, Space};
use serde_json::{Map, Value};

use super::reply::{Problem, json};
use super::{Call, Reply};

pub(super) async fn list_bookies(call: Call) -> Reply {
    let is_read_only = call.parameter("type") == Some("ro");
    let wanted = if is_read_only { BookieState::ReadOnly } else { BookieState::Writable };
    let bookies = call.errand().await.admin.bookies().await?.into_iter();
    let members = bookies.filter(|bookie| bookie.state == wanted).map(|bookie| {
        (bookie.id.to_string(), bookie.host.filter(|_| call.switch("print_hostnames")).into())
    });
    json(Map::from_iter(members))
}

pub(super) async fn list_space(call: Call) -> Reply {
    let bookies = call.errand().await.admin.bookies_with_space().await?;
    let describe = |Space { free_bytes, total_bytes }| {
        format!("{{Free: {}, Total: {}}}", size(free_bytes), size(total_bytes))
    };
    let members = bookies.iter().filter_map(|bookie| {
        Some((bookie.id.to_string(), Value::from(format!(": {},", describe(bookie.space?)))))
    });
    let mut members = Map::from_iter(members);
    if members.is_empty() {
        return Err(Problem::not_found("no bookie has answered"));
    }
    members.insert("ClusterInfo: ".into(), describe(Space::of(&bookies)).into());
    json(members)
}

pub(super) async fn info(call: Call) -> Reply {
    json(call.errand().await.admin.cluster_info().await?)
}

/// As BookKeeper prints it: `1234567(1.234MB)`.
fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog10() / 3).min(4);
    let Some(below) = power.checked_sub(1) else { return bytes.to_string() };
    let thousandths = bytes / 1000_u64.pow(below);
    let unit = ["KB", "MB", "GB", "TB"][below as usize];
    format!("{bytes}({}{unit})", thousandths as f64 / 1000.0)
}

#[test]
fn sizes_are_cut_to_three_decimals_as_in_bookkeeper() {
    let sizes = [999, 1000, 1_234_999, 7_500_000_000_000_000].map(size);
    assert_eq!(sizes, ["999", "1000(1KB)", "1234999(1.234MB)", "7500000000000000(7500TB)"]);
}
