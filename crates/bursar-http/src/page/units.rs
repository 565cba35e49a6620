//! Numbers as people read them.

use bytesize::ByteSize;

/// Three significant digits at most, without trailing zeros.
fn short(value: f64) -> String {
    let scale = if value < 10.0 {
        100.0
    } else if value < 100.0 {
        10.0
    } else {
        1.0
    };
    ((value * scale).round() / scale).to_string()
}

/// Keeps a figure on one line with its unit.
fn unbroken(text: String) -> String {
    text.replace(' ', "\u{a0}")
}

/// In the first unit, or in the later one that keeps it under 1,000.
fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    unbroken(format!("{}{}", short(value), units[unit]))
}

pub(super) fn count(value: f64) -> String {
    scaled(value, &["", "k", "M", "B"])
}

pub(super) fn bytes(bytes: u64) -> String {
    unbroken(ByteSize(bytes).display().si().to_string())
}

pub(super) fn byte_rate(bytes_per_second: f64) -> String {
    scaled(bytes_per_second, &[" B/s", " kB/s", " MB/s", " GB/s"])
}

pub(super) fn micros(micros: f64) -> String {
    scaled(micros, &[" µs", " ms", " s"])
}

pub(super) fn duration(seconds: u64) -> String {
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match seconds {
        0..60 => format!("{seconds} s"),
        60..3600 => format!("{minutes} min {} s", seconds % 60),
        3600..86_400 => format!("{hours} h {} min", minutes % 60),
        _ => format!("{days} d {} h", hours % 24),
    }
}

/// Such as `1 ledger` or `2.5k ledgers`.
pub(super) fn several(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", count(number as f64), if number == 1 { one } else { many })
}

#[test]
fn a_figure_never_rounds_up_to_a_thousand_of_its_unit() {
    let counts = [0.0, 0.254, 12.34, 999.4, 999.5, 1_250_000.0].map(count);
    assert_eq!(counts, ["0", "0.25", "12.3", "999", "1k", "1.25M"]);
    assert_eq!([80.0, 2500.0, 3e9].map(micros), ["80\u{a0}µs", "2.5\u{a0}ms", "3000\u{a0}s"]);
}
