use std::collections::BTreeMap;
use std::fmt;

use super::{Latency, Summary};

/// Spelled as BookKeeper spells them, since dashboards match the text.
const QUANTILES: [(&str, f64); 7] = [
    ("0.5", 0.5),
    ("0.75", 0.75),
    ("0.95", 0.95),
    ("0.99", 0.99),
    ("0.999", 0.999),
    ("0.9999", 0.9999),
    ("1.0", 1.0),
];

/// Names and values. A value may be any text.
pub type Labels<'a> = &'a [(&'a str, &'a str)];

/// Metrics in Prometheus's text format 0.0.4, which `Display` prints. They may be added in any
/// order. A character that a metric's name cannot hold becomes `_`.
#[derive(Debug, Default)]
pub struct Exposition {
    /// Each family's lines, by name.
    families: BTreeMap<String, String>,
    prefix: String,
    labels: Vec<String>,
}

impl Exposition {
    /// The text's `Content-Type`.
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    /// Gives every metric that `export` adds a prefix and further labels.
    pub fn scoped(&mut self, prefix: &str, labels: Labels<'_>, export: impl FnOnce(&mut Self)) {
        let outer = (self.prefix.len(), self.labels.len());
        self.prefix.push_str(prefix);
        self.labels.extend(labels.iter().map(|(name, value)| {
            let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            format!("{name}=\"{value}\"")
        }));
        export(self);
        self.prefix.truncate(outer.0);
        self.labels.truncate(outer.1);
    }

    /// Adds a total. As in BookKeeper, its name gets no suffix.
    pub fn counter(&mut self, name: &str, help: &str, total: u64) {
        self.sample(name, help, "counter", "", total);
    }

    /// Adds a level.
    pub fn gauge(&mut self, name: &str, help: &str, level: f64) {
        self.sample(name, help, "gauge", "", level);
    }

    /// Adds recent quantiles, and the count and sum of all values, with `success="true"`.
    pub fn summary(&mut self, name: &str, help: &str, summary: &Summary) {
        self.quantiles(name, help, "true", summary, 1.0);
    }

    /// Adds a summary in milliseconds for each of `success="true"` and `success="false"`.
    pub fn latency(&mut self, name: &str, help: &str, latency: &Latency) {
        self.quantiles(name, help, "true", &latency.succeeded, 1000.0);
        self.quantiles(name, help, "false", &latency.failed, 1000.0);
    }

    fn quantiles(&mut self, name: &str, help: &str, success: &str, summary: &Summary, unit: f64) {
        let (recent, total) = (summary.recent(), summary.total());
        self.scoped("", &[("success", success)], |out| {
            for (label, share) in QUANTILES {
                let value = recent.quantile(share).map_or(f64::NAN, |value| value as f64 / unit);
                out.scoped("", &[("quantile", label)], |out| {
                    out.sample(name, help, "summary", "", value);
                });
            }
            out.sample(name, help, "summary", "_count", total.count());
            out.sample(name, help, "summary", "_sum", total.sum() as f64 / unit);
        });
    }

    fn sample(&mut self, name: &str, help: &str, kind: &str, suffix: &str, value: impl ToString) {
        let is_foreign = |letter: char| !letter.is_ascii_alphanumeric();
        let name = format!("{}{name}", self.prefix).replace(is_foreign, "_");
        let labels = match self.labels.as_slice() {
            [] => String::new(),
            labels => format!("{{{}}}", labels.join(",")),
        };
        let line = format!("{name}{suffix}{labels} {}\n", value.to_string());
        let head = |name: &String| format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        self.families.entry(name).or_insert_with_key(head).push_str(&line);
    }
}

impl fmt::Display for Exposition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.families.values().try_for_each(|lines| f.write_str(lines))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn families_stay_together_and_any_text_stays_in_its_label() {
        let mut out = Exposition::default();
        for dir in ["a\"} 1\n\\", "b"] {
            out.scoped("disk_", &[("dir", dir)], |out| {
                out.counter("reads", "Reads", 3);
                out.gauge("/é-use", "Use", 0.5);
            });
        }
        out.counter("starts", "Starts", 1);
        let expected = r#"# HELP disk____use Use
# TYPE disk____use gauge
disk____use{dir="a\"} 1\n\\"} 0.5
disk____use{dir="b"} 0.5
# HELP disk_reads Reads
# TYPE disk_reads counter
disk_reads{dir="a\"} 1\n\\"} 3
disk_reads{dir="b"} 3
# HELP starts Starts
# TYPE starts counter
starts 1
"#;
        assert_eq!(out.to_string(), expected);
    }

    #[test]
    fn latencies_are_in_milliseconds_and_an_idle_one_has_no_quantiles() {
        let (latency, mut out) = (Latency::default(), Exposition::default());
        latency.record(true, Duration::from_micros(25), 4);
        out.latency("add", "Adds", &latency);
        let text = out.to_string();
        for line in [
            r#"add{success="true",quantile="1.0"} 0.025"#,
            r#"add_count{success="true"} 4"#,
            r#"add_sum{success="true"} 0.1"#,
            r#"add{success="false",quantile="0.5"} NaN"#,
            r#"add_count{success="false"} 0"#,
        ] {
            assert!(text.lines().any(|found| found == line), "no {line} in {text}");
        }
    }
}
