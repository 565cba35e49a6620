//! The `key=value,key="value"` lists that the two ends exchange.

use bursar_transport::auth::AuthError;

/// The RFC's limit for the longer of its messages.
const MAX_BYTES: usize = 4096;

pub(super) struct Directives(Vec<(String, String)>);

impl Directives {
    pub(super) fn parse(token: &[u8]) -> Result<Self, AuthError> {
        let text = str::from_utf8(token).ok().filter(|text| text.len() <= MAX_BYTES);
        text.and_then(split).map(Self).ok_or_else(|| {
            super::refused("the other end does not speak DIGEST-MD5; check both JAAS sections")
        })
    }

    /// The first value of `key`.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        let found = self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
        found.map(|(_, value)| value.as_str())
    }

    pub(super) fn require(&self, key: &str) -> Result<&str, AuthError> {
        self.get(key).ok_or_else(|| {
            AuthError::Refused(format!("the other end's DIGEST-MD5 message lacks its {key}"))
        })
    }
}

fn split(mut rest: &str) -> Option<Vec<(String, String)>> {
    let mut directives = Vec::new();
    loop {
        rest = rest.trim_start_matches([',', ' ', '\t', '\r', '\n']);
        if rest.is_empty() {
            return Some(directives);
        }
        let (key, after) = rest.split_once('=')?;
        let value;
        (value, rest) = match after.trim_start().strip_prefix('"') {
            Some(quoted) => unquote(quoted)?,
            None => {
                let (bare, rest) = after.split_once(',').unwrap_or((after, ""));
                (bare.trim().to_owned(), rest)
            }
        };
        directives.push((key.trim_end().to_owned(), value));
    }
}

/// The value up to the closing quote, and what follows that.
fn unquote(text: &str) -> Option<(String, &str)> {
    let (mut value, mut characters) = (String::new(), text.chars());
    loop {
        match characters.next()? {
            '"' => return Some((value, characters.as_str())),
            '\\' => value.push(characters.next()?),
            next => value.push(next),
        }
    }
}

pub(super) fn quote(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', r"\\").replace('"', "\\\""))
}
