//! Typed values, from the file's lines and the variables that override them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};

use super::syntax::Line;

const VARIABLE_PREFIX: &str = "BK_";
const MAX_EXPANSION_DEPTH: usize = 10;

/// Every key that was given. A blank value counts as none.
pub struct Values {
    /// Never empty lists. A list reads all of a key's lines, and anything else the first.
    lines: BTreeMap<String, Vec<Line>>,
    variables: BTreeMap<String, String>,
    /// The keys whose values have been asked for.
    read: RefCell<BTreeSet<String>>,
}

/// A wrong value.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub key: String,
    message: String,
}

impl Values {
    pub fn new(file: Vec<Line>, variables: BTreeMap<String, String>) -> Self {
        let mut lines = BTreeMap::<_, Vec<_>>::new();
        for line in file {
            lines.entry(line.key.clone()).or_default().push(line);
        }
        for (name, value) in &variables {
            // Names such as BK_HOME belong to launch scripts.
            let Some(key) = name.strip_prefix(VARIABLE_PREFIX) else { continue };
            if key.starts_with(char::is_lowercase) {
                let (value, origin) = (value.trim().to_owned(), format!("variable {name}"));
                let given = lines.entry(key.to_owned()).or_default();
                // A variable that came out blank by mistake must not take protection away.
                if !(value.is_empty() && super::security::guards(key)) {
                    given.clear();
                }
                given.push(Line { key: key.to_owned(), value, origin });
            }
        }
        Self { lines, variables, read: RefCell::default() }
    }

    /// Each key with its lines.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[Line])> {
        self.lines.iter().map(|(key, lines)| (key.as_str(), lines.as_slice()))
    }

    pub fn was_read(&self, key: &str) -> bool {
        self.read.borrow().contains(key)
    }

    /// Whether a key that was given has no value, and so counts as unset.
    pub fn is_blank(&self, key: &str) -> bool {
        self.lines[key].iter().all(|line| line.value.is_empty())
    }

    /// Whether to read `key` instead of the older keys that it replaced. It gives way when it is
    /// unset, or when it is in the file and a variable sets `older`.
    pub fn supersedes(&self, key: &str, older: &str) -> bool {
        let is_variable = |key| self.variables.contains_key(&format!("{VARIABLE_PREFIX}{key}"));
        let is_set = |key| self.first(key).is_some_and(|line| !line.value.is_empty());
        is_set(key) && (is_variable(key) || !(is_variable(older) && is_set(older)))
    }

    pub fn text(&self, key: &str) -> Result<Option<String>> {
        let text = self.first(key).map(|line| self.plain(line)).transpose()?;
        Ok(text.filter(|text| !text.is_empty()))
    }

    pub fn list(&self, key: &str) -> Result<Vec<String>> {
        let mut items = Vec::new();
        for line in self.lines.get(key).into_iter().flatten() {
            for item in self.plain(line)?.split(',').map(str::trim) {
                if !item.is_empty() && !items.iter().any(|listed| listed == item) {
                    items.push(item.to_owned());
                }
            }
        }
        Ok(items)
    }

    pub fn boolean(&self, key: &str) -> Result<Option<bool>> {
        Ok(self.first(key).map(|line| self.boolean_of(line)).transpose()?.flatten())
    }

    pub fn boolean_of(&self, line: &Line) -> Result<Option<bool>> {
        match self.plain(line)?.to_lowercase().as_str() {
            "" => Ok(None),
            "true" | "yes" | "on" | "t" | "y" => Ok(Some(true)),
            "false" | "no" | "off" | "f" | "n" => Ok(Some(false)),
            _ => Err(line.error("must be true or false")),
        }
    }

    pub fn number(&self, key: &str, range: RangeInclusive<u64>) -> Result<Option<u64>> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        let number = match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => text.parse(),
        };
        let (least, most) = (range.start(), range.end());
        match number {
            Ok(number) if range.contains(&number) => Ok(Some(number)),
            _ => Err(self.error(key, format!("must be a whole number from {least} to {most}"))),
        }
    }

    /// A wait in whole `unit`s, or `Some(None)` for a number up to 0, which turns its work off.
    pub fn interval(&self, key: &str, unit: Duration) -> Result<Option<Option<Duration>>> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        if text.parse::<i64>().is_ok_and(|number| number <= 0) {
            return Ok(Some(None));
        }
        let units = self.number(key, 0..=i64::MAX as u64)?;
        Ok(units.map(|units| Some(unit * u32::try_from(units).unwrap_or(u32::MAX))))
    }

    pub fn share(&self, key: &str) -> Result<Option<f64>> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        // Java reads its own literals too.
        match text.trim_end_matches(['f', 'F']).parse() {
            Ok(share) if 0.0 < share && share < 1.0 => Ok(Some(share)),
            _ => Err(self.error(key, "must be a number between 0 and 1, such as 0.95")),
        }
    }

    /// Blames a key, and says where it was set.
    pub fn error(&self, key: &str, problem: impl Display) -> Error {
        match self.first(key) {
            Some(line) => line.error(problem),
            None => anyhow!("{key} {problem}"),
        }
    }

    fn first(&self, key: &str) -> Option<&Line> {
        self.lines.get(key)?.first()
    }

    /// Refuses what would otherwise end up in a directory's or a host's name unnoticed.
    fn plain(&self, line: &Line) -> Result<String> {
        self.read.borrow_mut().insert(line.key.clone());
        let value = self.expand(line, 0)?;
        if value.contains(char::REPLACEMENT_CHARACTER) {
            Err(line.error("is not UTF-8; save the file as UTF-8"))
        } else if value.starts_with(['"', '\'']) {
            Err(line.error("is quoted; remove the quotes"))
        } else if value.starts_with('#') || value.contains(" #") || value.contains("\t#") {
            Err(line.error("ends in a comment; move it to a line of its own"))
        } else {
            Ok(value)
        }
    }

    /// Replaces each `${key}` and `${env:NAME}`.
    fn expand(&self, line: &Line, depth: usize) -> Result<String> {
        if depth > MAX_EXPANSION_DEPTH {
            return Err(line.error("refers to itself"));
        }
        let (mut expanded, mut rest) = (String::new(), line.value.as_str());
        while let Some((before, reference)) = rest.split_once("${")
            && let Some((name, after)) = reference.split_once('}')
        {
            let value = match name.strip_prefix("env:") {
                Some(variable) => self.variables.get(variable).cloned(),
                None => self.first(name).map(|line| self.expand(line, depth + 1)).transpose()?,
            };
            let unset = || line.error(format!("refers to {}, which is not set", line.shown(name)));
            expanded = expanded + before + &value.ok_or_else(unset)?;
            rest = after;
        }
        Ok(expanded + rest)
    }
}

impl Line {
    pub fn error(&self, problem: impl Display) -> Error {
        let message =
            format!("{}: {}={} {problem}", self.origin, self.key, self.shown(&self.value));
        Fault { key: self.key.clone(), message }.into()
    }

    /// A part of the value, unless that is a password.
    fn shown<'a>(&self, part: &'a str) -> &'a str {
        if self.key.to_lowercase().ends_with("password") { "(hidden)" } else { part }
    }
}

#[cfg(test)]
mod tests {
    use super::Line;

    #[test]
    fn an_error_in_a_password_does_not_show_it() {
        let [key, value, origin] = ["storePassword", "'hunter2'", "bk.conf:1"].map(String::from);
        let error = Line { key, value, origin }.error("is quoted");
        assert_eq!(error.to_string(), "bk.conf:1: storePassword=(hidden) is quoted");
    }
}
