//! Results on standard output, as tables or as JSON with an object a line.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;
use serde_json::{Map, Value, json};

/// Columns are fitted to the first rows, and the rest follow as they come. So a table of any
/// length takes this much memory.
const FITTED_ROWS: usize = 1000;
const FITTED_BYTES: usize = 1 << 20;
/// The start of the year 10000, which has no place in a timestamp.
const END_OF_DATES_MILLIS: u64 = 253_402_300_800_000;

/// One value, as people and as programs read it.
pub struct Cell {
    text: String,
    json: Value,
}

/// A value with its name, which is its key in JSON and its heading in a table.
pub type Field = (&'static str, Cell);

impl Cell {
    pub fn new(text: impl Into<String>, json: impl Into<Value>) -> Self {
        Self { text: text.into(), json: json.into() }
    }

    pub fn of(value: impl Into<Value>) -> Self {
        let json = value.into();
        Self { text: plain(&json), json }
    }

    pub fn text(value: impl ToString) -> Self {
        Self::of(value.to_string())
    }

    pub fn list(items: impl IntoIterator<Item: ToString>) -> Self {
        Self::of(Vec::from_iter(items.into_iter().map(|item| item.to_string())))
    }

    pub fn bytes(bytes: impl Into<Option<u64>>) -> Self {
        bytes.into().map_or(Self::of(()), |bytes| Self::new(ByteSize(bytes).to_string(), bytes))
    }

    pub fn time(millis: Option<u64>) -> Self {
        Self::new(millis.and_then(timestamp).unwrap_or("-".into()), millis)
    }
}

pub fn timestamp(millis: u64) -> Option<String> {
    let time = UNIX_EPOCH + Duration::from_millis(millis.min(END_OF_DATES_MILLIS));
    (millis < END_OF_DATES_MILLIS).then(|| humantime::format_rfc3339_millis(time).to_string())
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "-".to_owned(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(","),
        other => other.to_string(),
    }
}

/// Anybody may have written it, and a terminal would obey its controls.
pub fn harmless(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut safe, letter| {
        if letter.is_control() {
            safe.extend(letter.escape_debug());
        } else {
            safe.push(letter);
        }
        safe
    })
}

/// Standard output. A reader that goes away must not keep a command from reaching its verdict.
struct Output {
    needs_reader: bool,
}

impl Output {
    fn judge<T>(&self, outcome: io::Result<T>, as_if: T) -> io::Result<T> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::BrokenPipe && !self.needs_reader => Ok(as_if),
            outcome => outcome,
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.judge(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.judge(io::stdout().flush(), ())
    }
}

pub struct Printer {
    pub json: bool,
    output: BufWriter<Output>,
    /// Empty between tables.
    widths: Vec<usize>,
    /// The heading and the first rows, until they have been printed.
    held: Vec<Vec<String>>,
    held_bytes: usize,
}

impl Printer {
    pub fn new(json: bool) -> Self {
        let output = BufWriter::new(Output { needs_reader: false });
        Self { json, output, widths: Vec::new(), held: Vec::new(), held_bytes: 0 }
    }

    /// For a listing, which is of no use once its reader has gone: printing then fails.
    pub fn stop_when_unread(&mut self) {
        self.output.get_mut().needs_reader = true;
    }

    /// Adds to the table under way, or starts one. All rows of a table have the same fields.
    pub fn row(&mut self, fields: impl IntoIterator<Item = Field>) -> io::Result<()> {
        if self.json {
            return self.object(fields);
        }
        let (names, row): (Vec<_>, Vec<_>) =
            fields.into_iter().map(|(name, cell)| (name, harmless(&cell.text))).unzip();
        if self.widths.is_empty() {
            self.widths = vec![0; names.len()];
            self.held.push(names.iter().map(|name| label(name).to_uppercase()).collect());
        } else if self.held.is_empty() {
            return self.print_row(&row);
        }
        self.held_bytes += row.iter().map(String::len).sum::<usize>();
        self.held.push(row);
        if self.held.len() > FITTED_ROWS || self.held_bytes > FITTED_BYTES {
            self.print_held()?;
        }
        Ok(())
    }

    /// One thing's fields, a line each.
    pub fn record(&mut self, fields: impl IntoIterator<Item = Field>) -> io::Result<()> {
        if self.json {
            return self.object(fields);
        }
        let fields = Vec::from_iter(fields.into_iter().map(|(name, cell)| (label(name), cell)));
        let width = fields.iter().map(|field| field.0.len()).max().unwrap_or(0);
        fields
            .iter()
            .try_for_each(|(name, cell)| self.line(&format!("{name:width$}  {}", cell.text)))
    }

    /// A sentence for people, or the same facts for programs.
    pub fn say(&mut self, sentence: &str, facts: Value) -> io::Result<()> {
        if self.json { self.value(&facts) } else { self.line(sentence) }
    }

    /// Ends any table, and prints a line that only people get.
    pub fn line(&mut self, text: &str) -> io::Result<()> {
        self.end_table()?;
        if self.json { Ok(()) } else { writeln!(self.output, "{}", harmless(text)) }
    }

    /// Prints a line of JSON.
    pub fn value(&mut self, value: &impl serde::Serialize) -> io::Result<()> {
        writeln!(self.output, "{}", json!(value))
    }

    /// Ends any table, and lends the output.
    pub fn raw(&mut self) -> io::Result<&mut impl Write> {
        self.end_table().map(|()| &mut self.output)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.raw()?.flush()
    }

    fn object(&mut self, fields: impl IntoIterator<Item = Field>) -> io::Result<()> {
        self.value(&Map::from_iter(fields.into_iter().map(|(name, cell)| (name.into(), cell.json))))
    }

    fn end_table(&mut self) -> io::Result<()> {
        self.print_held()?;
        self.widths.clear();
        Ok(())
    }

    fn print_held(&mut self) -> io::Result<()> {
        let held = std::mem::take(&mut self.held);
        for (column, text) in held.iter().flat_map(|row| row.iter().enumerate()) {
            self.widths[column] = self.widths[column].max(text.chars().count());
        }
        self.held_bytes = 0;
        held.iter().try_for_each(|row| self.print_row(row))
    }

    fn print_row(&mut self, row: &[String]) -> io::Result<()> {
        let Some((last, others)) = row.split_last() else { return Ok(()) };
        for (text, width) in others.iter().zip(&self.widths) {
            let padding = " ".repeat(width.saturating_sub(text.chars().count()));
            write!(self.output, "{text}{padding}  ")?;
        }
        writeln!(self.output, "{last}")
    }
}

/// The text of a value shows its unit.
fn label(name: &str) -> String {
    name.trim_end_matches("_bytes").trim_end_matches("_ms").replace('_', " ")
}
