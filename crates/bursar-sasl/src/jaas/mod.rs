//! Java's login configuration files.

mod syntax;
#[cfg(test)]
mod tests;
mod tokens;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::{env, fmt};

use self::syntax::Entry;
use crate::Error;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// A JAAS file: named sections that each say how to log in.
///
/// In values, `${user.home}`, `${user.name}` and `${/}` mean what they do in Java. Any other
/// `${a.name}` is the environment variable `a_name`, in place of a system property.
pub struct Jaas {
    origin: String,
    sections: BTreeMap<String, Vec<Entry>>,
}

impl Jaas {
    /// Reads a file of up to 16 MiB.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (origin, mut bytes) = (path.as_ref().display().to_string(), Vec::new());
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| Error(format!("cannot read the JAAS file {origin}: {error}")))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Error(format!("{origin} is over 16 MiB; name a JAAS file")));
        }
        Self::parse(&origin, &encoding_rs::UTF_8.decode(&bytes).0)
    }

    /// Takes the text of a file, which errors call `origin`.
    pub fn parse(origin: &str, text: &str) -> Result<Self, Error> {
        match syntax::parse(text) {
            Ok(sections) => Ok(Self { origin: origin.to_owned(), sections }),
            Err((line, problem)) => Err(Error(format!("{origin}:{line}: {problem}"))),
        }
    }

    /// Whether there is a section of this name.
    pub fn has(&self, section: &str) -> bool {
        self.sections.contains_key(section)
    }

    pub(crate) fn section<'a>(&'a self, name: &'a str) -> Result<Section<'a>, Error> {
        let origin = &self.origin;
        match self.sections.get(name) {
            Some(entries) => Ok(Section { origin, name, entries }),
            None => Err(Error(format!("the JAAS file {origin} has no section {name}; add one"))),
        }
    }
}

impl fmt::Debug for Jaas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Jaas").field(&self.origin).finish()
    }
}

/// The options of some login modules. Values are expanded only when asked for, so that a file may
/// hold sections for other programs.
pub(crate) struct Section<'a> {
    origin: &'a str,
    name: &'a str,
    entries: &'a [Entry],
}

impl Section<'_> {
    /// Only its Kerberos module, if it has one.
    pub(crate) fn kerberos(&self) -> Option<Self> {
        let entry = self.entries.iter().find(|entry| entry.class.ends_with("Krb5LoginModule"))?;
        Some(Self { entries: std::slice::from_ref(entry), ..*self })
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().flat_map(|entry| entry.options.keys().map(String::as_str))
    }

    pub(crate) fn text(&self, key: &str) -> Result<Option<String>, Error> {
        let Some((value, line)) = self.entries.iter().rev().find_map(|e| e.options.get(key)) else {
            return Ok(None);
        };
        let fault =
            |problem| Error(format!("{}:{line}: the value of {key} {problem}", self.origin));
        if value.contains(char::REPLACEMENT_CHARACTER) {
            return Err(fault("is not UTF-8; save the file as UTF-8"));
        }
        expand(value).map(Some).ok_or_else(|| {
            fault("refers to something unset; ${a.name} needs the environment variable a_name")
        })
    }

    pub(crate) fn is_on(&self, key: &str) -> Result<bool, Error> {
        Ok(self.text(key)?.is_some_and(|value| value.eq_ignore_ascii_case("true")))
    }

    pub(crate) fn error(&self, problem: impl fmt::Display) -> Error {
        Error(format!("section {} of {}: {problem}", self.name, self.origin))
    }
}

fn expand(mut rest: &str) -> Option<String> {
    let mut expanded = String::new();
    while let Some((before, reference)) = rest.split_once("${")
        && let Some((name, after)) = reference.split_once('}')
    {
        expanded += before;
        expanded += &match name {
            "/" | "file.separator" => "/".to_owned(),
            "user.home" => env::home_dir()?.to_str()?.to_owned(),
            "user.name" => env::var("USER").ok()?,
            // Java leaves `${{...}}` as it is.
            _ if name.starts_with('{') => format!("${{{name}}}"),
            _ => env::var(name.replace('.', "_")).ok()?,
        };
        rest = after;
    }
    Some(expanded + rest)
}
