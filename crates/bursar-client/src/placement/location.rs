use std::fmt;
use std::sync::Arc;

/// What BookKeeper's scripts print for a host that they do not know.
const PLACEHOLDERS: [&str; 3] =
    ["default-rack", "default-region/default-rack", "default-zone/default-upgradedomain"];

/// Where a bookie is: `/rack`, `/region/rack` or `/zone/upgrade-domain`. The default is unknown.
///
/// ```
/// use bursar_client::placement::Location;
///
/// let location = Location::from("/eu-west/r7");
/// assert_eq!((location.top(), location.path()), ("eu-west", "eu-west/r7"));
/// assert!(!Location::from("/default-rack").is_known());
/// ```
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Location {
    path: Arc<str>,
    top_len: usize,
}

impl Location {
    /// Whether anything has said where the bookie is.
    pub fn is_known(&self) -> bool {
        !self.path.is_empty()
    }

    /// All of it, without outer slashes. This names a rack or an upgrade domain.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Its first part, which names a region or a zone.
    pub fn top(&self) -> &str {
        &self.path[..self.top_len]
    }
}

impl From<&str> for Location {
    fn from(text: &str) -> Self {
        let path = text.trim().trim_matches('/');
        if PLACEHOLDERS.contains(&path) {
            return Self::default();
        }
        Self { path: path.into(), top_len: path.find('/').unwrap_or(path.len()) }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}", self.path)
    }
}

/// One way of telling which locations fail together: [`Location::path`] or [`Location::top`].
pub(super) type Level = fn(&Location) -> &str;

/// How many different names `level` gives to `locations`.
pub(super) fn span<'a>(locations: impl Iterator<Item = &'a Location>, level: Level) -> usize {
    let mut names: Vec<_> = locations.map(level).collect();
    names.sort_unstable();
    names.dedup();
    names.len()
}
