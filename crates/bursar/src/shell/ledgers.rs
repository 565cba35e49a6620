//! Listing, reading and deleting ledgers, and saving their metadata.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use bursar_client::Entry;
use bursar_metadata::{BookieId, LedgerMetadata, Quorum};
use bursar_protocol::{EntryId, LedgerId};
use bursar_store::At;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use super::{Shell, confirm_in};
use crate::ledgers::{describe, extent, state_name, to_json};
use crate::table::{Cell, harmless};

/// More than a metadata store takes for one key.
const MAX_RECORD_BYTES: u64 = 1 << 20;

#[derive(clap::Subcommand)]
#[command(rename_all = "lower")]
pub enum Command {
    /// List the ledgers
    ListLedgers {
        /// With their metadata
        #[arg(short, long)]
        meta: bool,
        /// Only those that name this bookie
        #[arg(long, value_name = "BOOKIE")]
        bookieid: Option<BookieId>,
    },
    /// Print a ledger's metadata, save it to a file or put it back
    LedgerMetadata {
        /// The ledger
        #[arg(short, long, value_name = "LEDGER")]
        ledgerid: String,
        /// Save it there, password and all
        #[arg(long, value_name = "FILE", conflicts_with = "restorefromfile")]
        dumptofile: Option<PathBuf>,
        /// Store what was saved there
        #[arg(long, value_name = "FILE")]
        restorefromfile: Option<PathBuf>,
        /// Replace the metadata of a ledger that exists
        #[arg(long, requires = "restorefromfile")]
        update: bool,
        /// Do not ask before replacing it, or restoring one that is not closed
        #[arg(short, long, requires = "restorefromfile")]
        force: bool,
    },
    /// List a ledger's entries
    ReadLedger(ReadArgs),
    /// Delete a ledger
    DeleteLedger {
        /// The ledger
        #[arg(short, long, value_name = "LEDGER")]
        ledgerid: String,
        /// Do not ask first
        #[arg(short, long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct ReadArgs {
    /// The ledger
    #[arg(short, long, value_name = "LEDGER")]
    ledgerid: String,
    /// The first entry
    #[arg(long, visible_alias = "fe", value_name = "ENTRY", default_value_t = 0)]
    firstentryid: EntryId,
    /// The last entry, or -1 for the end
    #[arg(long, visible_alias = "le", value_name = "ENTRY", default_value_t = -1)]
    #[arg(allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    lastentryid: i64,
    /// Read only this bookie's copies, and fail if it lacks any
    #[arg(short, long)]
    bookie: Option<BookieId>,
    /// Print the entries too
    #[arg(short, long)]
    msg: bool,
    /// If the ledger is open, first fence its writer and close it
    #[arg(short = 'r', long)]
    force_recovery: bool,
}

impl Command {
    pub(super) async fn run(self, shell: &mut Shell) -> Result<()> {
        match self {
            Self::ListLedgers { meta, bookieid } => list(shell, bookieid.as_slice(), meta).await,
            Self::LedgerMetadata { ledgerid, dumptofile, restorefromfile, update, force } => {
                let id = shell.ids.parse(&ledgerid)?;
                match restorefromfile {
                    Some(file) => restore(shell, id, &file, update, force).await,
                    None => show(shell, id, dumptofile.as_deref()).await,
                }
            }
            Self::ReadLedger(args) => read(shell, args).await,
            Self::DeleteLedger { ledgerid, force } => {
                let (id, admin) = (shell.ids.parse(&ledgerid)?, shell.admin().await?);
                let shown = shell.ids.show(id);
                confirm_in(&admin, force, &format!("this deletes ledger {shown} for good"))?;
                let deleted = admin.client().delete(id).await?;
                let sentence = if deleted { "is deleted" } else { "does not exist" };
                let facts = json!({ "ledger": id, "deleted": deleted });
                Ok(shell.out.say(&format!("Ledger {shown} {sentence}."), facts)?)
            }
        }
    }
}

/// The ledgers that name any of `bookies`, or all if there are none. It goes on past a ledger whose
/// metadata cannot be read, and fails at the end.
pub(super) async fn list(shell: &mut Shell, bookies: &[BookieId], meta: bool) -> Result<()> {
    let admin = shell.admin().await?;
    shell.out.stop_when_unread();
    if bookies.is_empty() && !meta {
        let mut ids = admin.client().list_ledgers().await?;
        while let Some(id) = ids.try_next().await? {
            shell.out.row([("ledger", shell.ids.cell(id))])?;
        }
        return Ok(());
    }
    let (mut ledgers, mut failure) = (admin.ledgers(None), None);
    while let Some(ledger) = ledgers.next().await {
        match ledger {
            Ok(ledger) if bookies.is_empty() || bookies.iter().any(|id| ledger.names(id)) => {
                print_ledger(shell, &ledger, meta)?;
            }
            Ok(_) => {}
            Err(error) => {
                if let Some(earlier) = failure.replace(error) {
                    let _ = writeln!(io::stderr(), "error: {}", harmless(&earlier.to_string()));
                }
            }
        }
    }
    failure.map_or(Ok(()), |error| Err(error.into()))
}

fn print_ledger(shell: &mut Shell, ledger: &LedgerMetadata, meta: bool) -> io::Result<()> {
    let id = ("ledger", shell.ids.cell(ledger.id));
    if !meta {
        return shell.out.row([id]);
    }
    if shell.out.json {
        return shell.out.value(&to_json(ledger));
    }
    let (Quorum { ensemble, write, ack }, extent) = (ledger.quorum, extent(ledger.state));
    let fragments = ledger.fragments.iter().map(|fragment| {
        let bookies = Vec::from_iter(fragment.ensemble.iter().map(BookieId::as_str));
        format!("{}={}", fragment.first_entry, bookies.join(","))
    });
    shell.out.row([
        id,
        ("state", Cell::of(state_name(ledger.state))),
        ("entries", Cell::of(extent.map(|(entries, _)| entries))),
        ("size", Cell::bytes(extent.map(|(_, bytes)| bytes))),
        ("quorum", Cell::of(format!("{ensemble},{write},{ack}"))),
        ("bookies", Cell::of(Vec::from_iter(fragments).join(" "))),
    ])
}

async fn show(shell: &mut Shell, id: LedgerId, dump: Option<&Path>) -> Result<()> {
    let ledger = shell.admin().await?.client().ledger_metadata(id).await?;
    match dump {
        Some(path) => {
            save(path, &ledger.encode()?)?;
            let sentence = format!("Saved ledger {} to {}.", shell.ids.show(id), path.display());
            shell.out.say(&sentence, json!({ "ledger": id, "saved": true }))
        }
        None if shell.out.json => shell.out.value(&to_json(&ledger)),
        None => describe(&ledger, &shell.ids.show(id), shell.out.raw()?),
    }?;
    Ok(())
}

async fn restore(
    shell: &mut Shell,
    id: LedgerId,
    path: &Path,
    update: bool,
    force: bool,
) -> Result<()> {
    let (dump, admin, shown) = (load(path)?, shell.admin().await?, shell.ids.show(id));
    let saved = LedgerMetadata::from_dump(id, &dump);
    let saved =
        saved.map_err(|error| anyhow!("cannot restore from {}: {error}", path.display()))?;
    let (present, state) = (admin.metadata().ledger_up_to_date(id).await, standing(&saved));
    // Metadata that cannot be read is there all the same.
    let exists = !matches!(present, Ok(None));
    ensure!(update || !exists, "ledger {shown} exists; add --update to replace its metadata");
    let before = match present {
        Ok(Some(ledger)) => standing(&ledger.value),
        Ok(None) => "deleted".to_owned(),
        Err(bursar_metadata::Error::Corrupt { .. }) => "unreadable".to_owned(),
        Err(error) => return Err(error.into()),
    };
    let is_closed = extent(saved.state).is_some();
    let harm = match is_closed {
        true => "bookies drop what it then no longer places on them",
        false => "a fenced writer may add again, and a recovery may close it elsewhere",
    };
    let consequence = format!("ledger {shown} goes from {before} to {state}, and {harm}");
    confirm_in(&admin, force || (is_closed && !exists), &consequence)?;
    admin.metadata().restore_ledger(id, &dump, exists).await?;
    let facts = json!({ "ledger": id, "restored": true });
    Ok(shell.out.say(&format!("Restored ledger {shown}."), facts)?)
}

fn standing(ledger: &LedgerMetadata) -> String {
    let entries = extent(ledger.state).map(|(entries, _)| format!(" with {entries} entries"));
    format!("{}{}", state_name(ledger.state), entries.unwrap_or_default())
}

/// Reads a ledger's metadata or a cookie.
pub fn load(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = |file: fs::File| file.take(MAX_RECORD_BYTES + 1).read_to_end(&mut bytes);
    let len = fs::File::open(path).and_then(read).at(path)?;
    ensure!(len as u64 <= MAX_RECORD_BYTES, "{} is over 1 MiB; check the name", path.display());
    Ok(bytes)
}

/// A new file is its user's alone, since it may hold a password.
pub fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    let file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    Ok(file.and_then(|mut file| file.write_all(bytes)).at(path)?)
}

async fn read(shell: &mut Shell, args: ReadArgs) -> Result<()> {
    let (id, admin) = (shell.ids.parse(&args.ledgerid)?, shell.admin().await?);
    if args.force_recovery {
        admin.open_ledger(id, true).await?;
    }
    let range = args.firstentryid..=args.lastentryid.try_into().unwrap_or(EntryId::MAX);
    let mut entries = match &args.bookie {
        Some(bookie) => admin.read_copies(id, bookie, range).await?,
        None => admin.read_ledger(id, range).await?.map_ok(|it: Entry| (it.id, Some(it))).boxed(),
    };
    if args.bookie.is_none() {
        shell.out.stop_when_unread();
    }
    let (mut first_missing, mut missing) = (None, 0);
    while let Some((entry, found)) = entries.try_next().await? {
        let Some(Entry { payload, .. }) = found else {
            (first_missing, missing) = (first_missing.or(Some(entry)), missing + 1);
            continue;
        };
        let fields = [("entry", Cell::of(entry)), ("size_bytes", Cell::of(payload.len()))];
        let payload = args.msg.then(|| ("payload", shell.entries.cell(&payload)));
        shell.out.row(fields.into_iter().chain(payload))?;
    }
    if let Some((first, bookie)) = first_missing.zip(args.bookie) {
        bail!("bookie {bookie} lacks {missing} of its entries, of which the first is {first}");
    }
    Ok(())
}
