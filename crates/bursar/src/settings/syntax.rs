//! The dialect of `.properties` that BookKeeper reads: lines, escapes and includes.

use std::path::Path;
use std::{fs, mem};

use anyhow::{Context, Result, ensure};

const MAX_INCLUDE_DEPTH: usize = 10;

/// One `key=value`.
#[derive(Debug)]
pub struct Line {
    pub key: String,
    pub value: String,
    /// Where an operator will find it.
    pub origin: String,
}

/// Reads a file's lines in order, with those of included files in their place.
pub fn read(path: &Path) -> Result<Vec<Line>> {
    let mut lines = Vec::new();
    read_into(&mut lines, path, 0)?;
    Ok(lines)
}

fn read_into(lines: &mut Vec<Line>, path: &Path, depth: usize) -> Result<()> {
    ensure!(depth <= MAX_INCLUDE_DEPTH, "{} includes itself; remove the loop", path.display());
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    for (number, text) in logical_lines(&text) {
        let (key, value) = split(&text);
        let (key, value) = (unescape(key), unescape(value));
        if matches!(key.as_str(), "include" | "includeoptional") {
            for name in value.split(',') {
                let included = path.with_file_name(name.trim());
                if key == "include" || included.exists() {
                    read_into(lines, &included, depth + 1)?;
                }
            }
        } else {
            lines.push(Line { key, value, origin: format!("{}:{number}", path.display()) });
        }
    }
    Ok(())
}

/// Drops comments and blanks, and joins continued lines under the number of their first.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let text = text.replace("\r\n", "\n");
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut continues = false;
    for (index, line) in text.split(['\n', '\r']).map(str::trim).enumerate() {
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        let backslashes = line.len() - line.trim_end_matches('\\').len();
        let is_continuation = mem::replace(&mut continues, backslashes % 2 == 1);
        let line = &line[..line.len() - usize::from(continues)];
        match lines.last_mut() {
            Some((_, start)) if is_continuation => start.push_str(line),
            _ => lines.push((index + 1, line.to_owned())),
        }
    }
    lines
}

fn split(line: &str) -> (&str, &str) {
    let key_len = line.find(|c: char| c == '=' || c == ':' || c.is_whitespace());
    let (key, rest) = line.split_at(key_len.unwrap_or(line.len()));
    let rest = rest.trim_start();
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim())
}

/// An escape that means nothing keeps its backslash.
fn unescape(mut text: &str) -> String {
    let mut plain = String::new();
    while let Some((before, escape)) = text.split_once('\\') {
        let code = escape.get(1..5).and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let (meaning, len) = match (escape.chars().next(), code.and_then(char::from_u32)) {
            (Some('u'), Some(character)) => (character, 5),
            (Some('t'), _) => ('\t', 1),
            (Some(itself @ ('\\' | ':' | '=' | '#' | '!' | ',')), _) => (itself, 1),
            _ => ('\\', 0),
        };
        plain.push_str(before);
        plain.push(meaning);
        text = &escape[len..];
    }
    plain + text
}
