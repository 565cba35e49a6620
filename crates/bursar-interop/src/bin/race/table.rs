//! Medians and ratios, as Markdown.

use std::fmt;

use crate::system::System;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Row {
    pub title: &'static str,
    higher_is_better: bool,
}

impl Row {
    pub fn higher(title: &'static str) -> Self {
        Self { title, higher_is_better: true }
    }

    pub fn lower(title: &'static str) -> Self {
        Self { title, higher_is_better: false }
    }
}

pub struct Table<'a> {
    systems: &'a [System],
    rows: Vec<Row>,
    samples: Vec<(Row, System, f64)>,
}

impl<'a> Table<'a> {
    pub fn new(systems: &'a [System]) -> Self {
        Self { systems, rows: Vec::new(), samples: Vec::new() }
    }

    pub fn record(&mut self, row: Row, system: System, value: f64) {
        if !self.rows.contains(&row) {
            self.rows.push(row);
        }
        self.samples.push((row, system, value));
    }

    fn median(&self, row: Row, system: System) -> Option<f64> {
        let samples = self.samples.iter().filter(|sample| (sample.0, sample.1) == (row, system));
        let mut values: Vec<_> = samples.map(|sample| sample.2).collect();
        values.sort_by(f64::total_cmp);
        let upper = values.get(values.len() / 2)?;
        Some(upper.midpoint(values[(values.len() - 1) / 2]))
    }

    /// How many times better Bursar does than the better of Java's settings. Below 1, it loses.
    fn ratio(&self, row: Row) -> Option<f64> {
        let ours = self.median(row, System::Bursar)?;
        [System::Java, System::JavaFlush]
            .into_iter()
            .filter_map(|system| self.median(row, system))
            .map(|theirs| if row.higher_is_better { ours / theirs } else { theirs / ours })
            .reduce(f64::min)
    }
}

impl fmt::Display for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let titles: Vec<_> = self.systems.iter().map(|system| system.title()).collect();
        writeln!(f, "| Load | {} | Bursar's advantage |", titles.join(" | "))?;
        writeln!(f, "|---|{}", "---:|".repeat(titles.len() + 1))?;
        for &row in &self.rows {
            write!(f, "| {} |", row.title)?;
            for &system in self.systems {
                write!(f, " {} |", self.median(row, system).map_or("-".into(), figure))?;
            }
            writeln!(
                f,
                " {} |",
                self.ratio(row).map_or("-".into(), |ratio| format!("{ratio:.2}x"))
            )?;
        }
        Ok(())
    }
}

/// Two decimals for small values, and thousands separators for the rest.
fn figure(value: f64) -> String {
    if value < 100.0 {
        return format!("{value:.2}");
    }
    let mut text = format!("{value:.0}");
    for position in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(position, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn medians_are_compared_with_javas_better_setting() {
        let mut table = Table::new(&[System::Java, System::JavaFlush, System::Bursar]);
        let (rate, latency, alone) =
            (Row::higher("Rate"), Row::lower("Latency"), Row::lower("Alone"));
        for (row, system, values) in [
            (rate, System::Java, &[900_000.0, 100_000.0, 250_000.0][..]),
            (rate, System::JavaFlush, &[200_000.0]),
            (rate, System::Bursar, &[1_000_000.0]),
            (latency, System::Java, &[1000.0]),
            (latency, System::JavaFlush, &[2.0, 4.0]),
            (latency, System::Bursar, &[6.0]),
            (alone, System::Bursar, &[123.0]),
        ] {
            values.iter().for_each(|&value| table.record(row, system, value));
        }
        let expected = "\
| Load | BookKeeper | BookKeeper, flush when idle | Bursar | Bursar's advantage |
|---|---:|---:|---:|---:|
| Rate | 250,000 | 200,000 | 1,000,000 | 4.00x |
| Latency | 1,000 | 3.00 | 6.00 | 0.50x |
| Alone | - | - | 123 | - |
";
        assert_eq!(table.to_string(), expected);
    }
}
