//! Cookies in the metadata store, which tie a bookie's id to its directories.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use bursar_admin::Admin;
use bursar_metadata::{BookieId, Cookie, Versioned};
use serde_json::json;

use super::ledgers::{load, save};
use super::{Shell, confirm_in};
use crate::table::Cell;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a bookie's cookie
    #[command(name = "cookie_get")]
    Get {
        /// The bookie
        bookie: BookieId,
    },
    /// Store a cookie for a bookie that has none
    #[command(name = "cookie_create")]
    Create(FromFile),
    /// Replace a bookie's cookie
    #[command(name = "cookie_update")]
    Update {
        #[command(flatten)]
        source: FromFile,
        /// Do not ask, even if the bookie is running or ledgers name it
        #[arg(short, long)]
        force: bool,
    },
    /// Delete a bookie's cookie
    #[command(name = "cookie_delete")]
    Delete {
        /// The bookie
        bookie: BookieId,
        /// Do not ask, even if the bookie is running or ledgers name it
        #[arg(short, long)]
        force: bool,
    },
    /// Write a cookie for a BookKeeper bookie to a file
    #[command(name = "cookie_generate")]
    Generate(Recipe),
}

#[derive(clap::Args)]
pub struct FromFile {
    /// The cookie, as `cookie_generate` or BookKeeper has written it
    #[arg(long, visible_alias = "cf", value_name = "FILE")]
    cookie_file: PathBuf,
    /// The bookie
    bookie: BookieId,
}

#[derive(clap::Args)]
pub struct Recipe {
    /// Its journal directories, with commas between them
    #[arg(short, long, value_name = "DIRS", required = true, value_delimiter = ',')]
    journal_dirs: Vec<String>,
    /// Its ledger directories
    #[arg(short, long, value_name = "DIRS", required = true, value_delimiter = ',')]
    ledger_dirs: Vec<String>,
    /// Its index directories
    #[arg(long, visible_alias = "ix", value_name = "DIRS", value_delimiter = ',')]
    index_dirs: Option<Vec<String>>,
    /// The cluster's instance id [default: asked of the cluster]
    #[arg(short, long, value_name = "ID")]
    instance_id: Option<String>,
    /// Where to write it
    #[arg(short, long, value_name = "FILE")]
    output_file: PathBuf,
    /// The bookie
    bookie: BookieId,
}

impl Command {
    pub(super) async fn run(self, shell: &mut Shell) -> Result<()> {
        let (bookie, done) = match self {
            Self::Get { bookie } => {
                let cookie = stored(&shell.admin().await?, &bookie).await?.value;
                return Ok(shell.out.record([
                    ("bookie", Cell::text(cookie.bookie)),
                    ("journal_dirs", Cell::of(cookie.journal_dirs)),
                    ("ledger_dirs", Cell::of(cookie.ledger_dirs)),
                    ("index_dirs", Cell::of(cookie.index_dirs)),
                    ("instance_id", Cell::of(cookie.instance_id)),
                ])?);
            }
            Self::Create(FromFile { cookie_file, bookie }) => {
                let (cookie, admin) = (read(&cookie_file, &bookie)?, shell.admin().await?);
                let is_new = admin.metadata().cookie(&bookie).await?.is_none();
                ensure!(is_new, "bookie {bookie} has a cookie already; use cookie_update");
                admin.metadata().put_cookie(&cookie, None).await?;
                (bookie, "created")
            }
            Self::Update { source: FromFile { cookie_file, bookie }, force } => {
                let (cookie, admin) = (read(&cookie_file, &bookie)?, shell.admin().await?);
                let old = stored(&admin, &bookie).await?;
                confirm_if_in_use(&admin, &bookie, force || old.value == cookie).await?;
                admin.metadata().put_cookie(&cookie, Some(old.version)).await?;
                (bookie, "updated")
            }
            Self::Delete { bookie, force } => {
                let admin = shell.admin().await?;
                stored(&admin, &bookie).await?;
                confirm_if_in_use(&admin, &bookie, force).await?;
                admin.delete_cookie(&bookie).await?;
                (bookie, "deleted")
            }
            Self::Generate(recipe) => (generate(shell, recipe).await?, "generated"),
        };
        let facts = json!({ "bookie": bookie.as_str(), done: true });
        Ok(shell.out.say(&format!("The cookie of bookie {bookie} is {done}."), facts)?)
    }
}

async fn stored(admin: &Admin, bookie: &BookieId) -> Result<Versioned<Cookie>> {
    let cookie = admin.metadata().cookie(bookie).await?;
    cookie.with_context(|| format!("bookie {bookie} has no cookie; `listbookies -a` lists the ids"))
}

fn read(path: &Path, bookie: &BookieId) -> Result<Cookie> {
    let (bytes, path) = (load(path)?, path.display());
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let cookie = Cookie::decode(text).map_err(|error| anyhow!("{path}: {error}"))?;
    let owner = &cookie.bookie;
    ensure!(owner == bookie, "{path} is the cookie of bookie {owner}, not {bookie}; check both");
    Ok(cookie)
}

/// The cookie of a bookie that has left the cluster guards nothing.
async fn confirm_if_in_use(admin: &Admin, bookie: &BookieId, force: bool) -> Result<()> {
    let state = if force {
        return Ok(());
    } else if admin.is_running(bookie).await? {
        "is running".to_owned()
    } else if let Some(ledger) = admin.first_ledger_on(bookie).await? {
        format!("is named by ledger {ledger}")
    } else {
        return Ok(());
    };
    let harm = "without its cookie it cannot start on its data";
    confirm_in(admin, false, &format!("bookie {bookie} {state}, and {harm}"))
}

async fn generate(shell: &mut Shell, recipe: Recipe) -> Result<BookieId> {
    let Recipe { journal_dirs, ledger_dirs, index_dirs, instance_id, output_file, bookie } = recipe;
    let instance_id = match instance_id {
        Some(id) => Some(id).filter(|id| !id.is_empty()),
        None => shell.admin().await?.metadata().instance_id().await?,
    };
    let cookie = Cookie { bookie, journal_dirs, ledger_dirs, instance_id, index_dirs };
    save(&output_file, &cookie.encode())?;
    Ok(cookie.bookie)
}
