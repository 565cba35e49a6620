//! Cookies, which tie a bookie's id to its directories and its cluster.

use crate::backend::NewKey;
use crate::text::{Fields, Printer};
use crate::{BookieId, Error, Metadata, Result, Version, Versioned};

pub(crate) const COOKIES: &str = "cookies";

/// A bookie's identity, as BookKeeper records it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cookie {
    /// The bookie.
    pub bookie: BookieId,
    /// Its journal directories. The format cannot tell a comma in one from the start of the next.
    pub journal_dirs: Vec<String>,
    /// Its ledger directories, without tabs.
    pub ledger_dirs: Vec<String>,
    /// The cluster's instance id, if that has one.
    pub instance_id: Option<String>,
    /// Its index directories, without tabs, if it has any of their own.
    pub index_dirs: Option<Vec<String>>,
}

impl Cookie {
    /// The bytes that BookKeeper keeps in the store and in each directory's `current/VERSION`.
    pub fn encode(&self) -> Vec<u8> {
        let mut text = Printer::default();
        text.quoted("bookieHost", [self.bookie.as_str()]);
        text.quoted("journalDir", [self.journal_dirs.join(",")]);
        text.quoted("ledgerDirs", [join_counted(&self.ledger_dirs)]);
        text.quoted("instanceId", &self.instance_id);
        text.quoted("indexDirs", self.index_dirs.as_deref().map(join_counted));
        format!("5\n{}", text.finish()).into_bytes()
    }

    /// Reads a cookie of version 3, 4 or 5.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        Self::parse(bytes).map_err(|reason| Error::corrupt("a cookie", reason))
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = str::from_utf8(bytes).map_err(|_| "it is not text")?;
        let (version, body) = text.split_once('\n').ok_or("it has no version line")?;
        let [bookie, journal_dirs, ledger_dirs, instance_id, index_dirs] = match version.trim() {
            "3" => {
                let mut lines = body.lines().map(str::to_owned);
                [lines.next(), lines.next(), lines.next(), None, None]
            }
            "4" | "5" => {
                let fields = Fields::parse(body.as_bytes())?;
                [
                    fields.string("bookieHost")?,
                    fields.string("journalDir")?,
                    fields.string("ledgerDirs")?,
                    fields.string("instanceId")?,
                    fields.string("indexDirs")?,
                ]
            }
            _ => return Err("its version is not 3, 4 or 5".to_owned()),
        };
        let journal_dirs = journal_dirs.ok_or("it names no journal directory")?;
        Ok(Self {
            bookie: bookie.and_then(|id| id.parse().ok()).ok_or("it names no valid bookie id")?,
            journal_dirs: journal_dirs.split_terminator(',').map(str::to_owned).collect(),
            ledger_dirs: split_counted(&ledger_dirs.ok_or("it names no ledger directory")?),
            instance_id: instance_id.filter(|id| !id.is_empty()),
            index_dirs: index_dirs.filter(|dirs| !dirs.is_empty()).as_deref().map(split_counted),
        })
    }
}

fn join_counted(dirs: &[String]) -> String {
    dirs.iter().fold(dirs.len().to_string(), |text, dir| text + "\t" + dir)
}

fn split_counted(text: &str) -> Vec<String> {
    text.split('\t').skip(1).map(str::to_owned).collect()
}

fn cookie_key(bookie: &BookieId) -> String {
    format!("{COOKIES}/{bookie}")
}

impl Metadata {
    /// A bookie's cookie, up to date.
    pub async fn cookie(&self, bookie: &BookieId) -> Result<Option<Versioned<Cookie>>> {
        let Some(node) = self.get_up_to_date(cookie_key(bookie)).await? else { return Ok(None) };
        let value = Cookie::parse(&node.value)
            .map_err(|reason| Error::corrupt(format!("the cookie of bookie {bookie}"), reason))?;
        Ok(Some(Versioned { value, version: node.version }))
    }

    /// Stores a bookie's first cookie (or fails with `Exists`), or replaces the `previous` one
    /// (or fails with `Conflict` or `NotFound`).
    pub async fn put_cookie(&self, cookie: &Cookie, previous: Option<Version>) -> Result<Version> {
        self.cluster().await?;
        let new = NewKey::lasting(cookie_key(&cookie.bookie), cookie.encode());
        match previous {
            None => self.create_settled(&new, |node| Ok(node.value == new.value)).await,
            Some(version) => self.put_settled(&new.key, &new.value, version).await,
        }
    }

    /// Deletes a bookie's cookie if it still has that version, and says whether there was one.
    pub async fn delete_cookie(&self, bookie: &BookieId, version: Version) -> Result<bool> {
        self.delete_settled(&cookie_key(bookie), Some(version)).await
    }
}
