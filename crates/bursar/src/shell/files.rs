//! Looking into a bookie's files. Nothing here changes them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bursar_bookie::{Control, FileKind};
use bursar_protocol::{DigestType, Digester, EntryHeader, EntryId, LedgerId};
use bursar_store::inspect::{Holding, Segment, Stored, segment_id};
use bursar_store::{At, Flaw, SystemDisk};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::Shell;
use crate::table::{Cell, Field};

#[derive(clap::Subcommand)]
#[command(rename_all = "lower")]
pub enum Command {
    /// List this bookie's files; by default, all
    ListFilesOnDisc {
        /// The journals' segments
        #[arg(long, visible_alias = "txn")]
        journal: bool,
        /// The sealed segments
        #[arg(long, visible_alias = "log")]
        entrylog: bool,
        /// The catalog's files
        #[arg(long, visible_alias = "idx")]
        index: bool,
    },
    /// List where this bookie has each of a ledger's entries
    Ledger {
        /// List instead what each segment says of the ledger
        #[arg(short, long)]
        meta: bool,
        /// The ledger
        ledger: String,
    },
    /// List the ledgers in a segment that have not been deleted
    ActiveLedgers {
        /// The segment's id or file
        #[arg(short = 'l', long = "logId", value_name = "SEGMENT")]
        segment: PathBuf,
        /// How long the metadata store may take
        #[arg(short, long, value_name = "MILLISECONDS")]
        timeout: Option<u64>,
    },
    /// List the entries in a segment
    ReadLog(ReadArgs),
    /// List the ledgers in a segment
    ReadLogMetadata {
        /// The segment's id or file
        segment: PathBuf,
    },
    /// List the entries in a journal's segment
    ReadJournal {
        /// The segment's id or file
        segment: PathBuf,
        /// Has no effect: no two journals share an id
        #[arg(long)]
        dir: Option<PathBuf>,
        /// Print the entries too
        #[arg(short, long)]
        msg: bool,
    },
    /// Show which segments the next start would read
    LastMark,
    /// Verify the checksum of every entry and index
    LocalConsistencyCheck,
    /// Does not apply to Bursar, nor do the other commands on BookKeeper's storage engines
    #[command(name = "convert-to-db-storage", aliases = [
        "convert-to-interleaved-storage",
        "rebuild-db-ledger-locations-index",
        "rebuild-db-ledgers-index",
        "check-db-ledgers-index",
        "regenerate-interleaved-storage-index-file",
    ])]
    Convert {
        #[arg(hide = true, allow_hyphen_values = true, trailing_var_arg = true)]
        ignored: Vec<String>,
    },
}

#[derive(Default, clap::Args)]
pub struct ReadArgs {
    /// The segment's id or file
    segment: PathBuf,
    /// Print the entries too
    #[arg(short, long)]
    msg: bool,
    /// Only this ledger's
    #[arg(short, long, value_name = "LEDGER")]
    ledgerid: Option<String>,
    /// Only this entry
    #[arg(short, long, value_name = "ENTRY", requires = "ledgerid")]
    entryid: Option<EntryId>,
    /// Only those that start at this offset or later
    #[arg(long, visible_alias = "sp", value_name = "OFFSET")]
    startpos: Option<u64>,
    /// Only those that start at this offset or earlier
    #[arg(long, visible_alias = "ep", value_name = "OFFSET")]
    endpos: Option<u64>,
}

impl Command {
    pub(super) async fn run(self, shell: &mut Shell) -> Result<()> {
        match self {
            Self::ListFilesOnDisc { journal, entrylog, index } => {
                list_files(shell, [journal, entrylog, index])
            }
            Self::Ledger { meta, ledger } => locate(shell, shell.ids.parse(&ledger)?, meta).await,
            Self::ActiveLedgers { segment, timeout } => {
                let patience = Duration::from_millis(timeout.unwrap_or(u64::MAX));
                let listing = tokio::time::timeout(patience, list_ledgers(shell, &segment, true));
                listing.await.ok().context("the metadata store took too long; raise --timeout")?
            }
            Self::ReadLogMetadata { segment } => list_ledgers(shell, &segment, false).await,
            Self::ReadLog(args) => read(shell, args).await,
            Self::ReadJournal { segment, msg, .. } => {
                read(shell, ReadArgs { segment, msg, ..ReadArgs::default() }).await
            }
            Self::LastMark => {
                let mark = stored_bookie(shell)?.checkpoint().await?;
                let mark = mark.context("no journal directory has an intact MANIFEST")?;
                Ok(shell.out.record([
                    ("last_segment", Cell::of(mark.last_segment)),
                    ("segments_to_read", Cell::of(mark.unlisted)),
                    ("damaged", Cell::of(mark.damaged)),
                ])?)
            }
            Self::LocalConsistencyCheck => verify(shell).await,
            Self::Convert { .. } => bail!(
                "this command is for BookKeeper's storage engines, and does not apply: Bursar has \
                 one format, and rebuilds its index by itself when it starts"
            ),
        }
    }
}

/// Finding no files in the wrong place must not pass for an answer.
fn stored_bookie(shell: &Shell) -> Result<Control> {
    let control = shell.local()?.control;
    control.check_has_run()?;
    Ok(control)
}

/// A segment's file, and whether it is sealed.
type Place = (PathBuf, bool);

fn segments(control: &Control) -> Result<Vec<Place>> {
    // In this order, one that is sealed meanwhile is still listed.
    let (journal, sealed) = (control.files(FileKind::Journal)?, control.files(FileKind::Sealed)?);
    let mut all = Vec::from_iter(sealed.into_iter().map(|file| (file.path, true)));
    all.extend(journal.into_iter().map(|file| (file.path, false)));
    all.sort_by_key(|(path, _)| segment_id(path));
    all.dedup_by_key(|(path, _)| segment_id(path));
    Ok(all)
}

async fn find(shell: &Shell, id_or_file: &Path) -> Result<(Segment, PathBuf)> {
    let (path, is_sealed) = match id_or_file.to_str().and_then(|id| id.parse().ok()) {
        Some(id) => {
            let mut all = segments(&stored_bookie(shell)?)?.into_iter();
            let found = all.find(|(path, _)| segment_id(path) == Some(id));
            found.with_context(|| format!("there is no segment {id}; see `listfilesondisc`"))?
        }
        None => {
            (id_or_file.to_owned(), id_or_file.parent().is_some_and(|dir| dir.ends_with("ledgers")))
        }
    };
    Ok((Segment::open(&SystemDisk, &path, is_sealed).await.at(&path)?, path))
}

/// `None` if a running bookie has removed it since it was listed.
async fn open((path, is_sealed): &Place) -> Result<Option<Segment>> {
    match Segment::open(&SystemDisk, path, *is_sealed).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        segment => Ok(Some(segment.at(path)?)),
    }
}

fn list_files(shell: &mut Shell, asked: [bool; 3]) -> Result<()> {
    let control = stored_bookie(shell)?;
    let kinds = [
        (FileKind::Journal, "journal"),
        (FileKind::Sealed, "entrylog"),
        (FileKind::Index, "index"),
    ];
    for ((kind, name), _) in kinds.into_iter().zip(asked).filter(|it| it.1 || asked == [false; 3]) {
        for file in control.files(kind)? {
            shell.out.row([
                ("kind", Cell::of(name)),
                ("segment", Cell::of(segment_id(&file.path))),
                ("size_bytes", Cell::bytes(file.bytes)),
                ("path", Cell::text(file.path.display())),
            ])?;
        }
    }
    Ok(())
}

fn holding_fields(holding: &Holding) -> [Field; 6] {
    let facts = &holding.facts;
    let flags = [
        (facts.fenced, "fenced"),
        (holding.deleted, "deleted"),
        (facts.has(Flaw::Incomplete), "incomplete"),
        (facts.has(Flaw::Rotten), "rotten"),
    ];
    [
        ("entries", Cell::of(holding.entries)),
        ("first", Cell::of(holding.span.map(|span| span.0))),
        ("last", Cell::of(holding.span.map(|span| span.1))),
        ("size_bytes", Cell::bytes(u64::from(holding.bytes))),
        ("lac", Cell::of(facts.lac)),
        ("flags", Cell::list(flags.iter().filter(|flag| flag.0).map(|flag| flag.1))),
    ]
}

async fn list_ledgers(shell: &mut Shell, segment: &Path, only_active: bool) -> Result<()> {
    let (segment, path) = find(shell, segment).await?;
    let mut holdings = segment.holdings().await.at(&path)?;
    if only_active {
        let (admin, ids) =
            (shell.admin().await?, Vec::from_iter(holdings.iter().map(|it| it.ledger)));
        let look_up = |ids| admin.metadata().ledgers_up_to_date(ids);
        let exist = stream::iter(ids.chunks(1000)).then(look_up).map_ok(|found| {
            Vec::from_iter(found.into_iter().map(|ledger| !matches!(ledger, Ok(None))))
        });
        let mut exists = exist.try_concat().await?.into_iter();
        holdings.retain(|_| exists.next() == Some(true));
    }
    for holding in holdings {
        let ledger = [("ledger", shell.ids.cell(holding.ledger))];
        shell.out.row(ledger.into_iter().chain(holding_fields(&holding)))?;
    }
    Ok(())
}

async fn locate(shell: &mut Shell, ledger: LedgerId, meta: bool) -> Result<()> {
    shell.out.stop_when_unread();
    let mut is_here = false;
    for place in segments(&stored_bookie(shell)?)? {
        let (Some(segment), path) = (open(&place).await?, &place.0) else { continue };
        let holdings = segment.holdings().await.at(path)?;
        let Some(holding) = holdings.iter().find(|it| it.ledger == ledger) else { continue };
        let id = || [("segment", Cell::of(segment_id(path)))].into_iter();
        is_here = true;
        if meta {
            shell.out.row(id().chain(holding_fields(holding)))?;
            continue;
        }
        for stored in segment.contents().await.at(path)?.entries(|other| other == ledger) {
            shell.out.row(id().chain(entry_fields(&stored)))?;
        }
    }
    ensure!(is_here, "this bookie has nothing of ledger {}", shell.ids.show(ledger));
    Ok(())
}

fn entry_fields(stored: &Stored) -> [Field; 3] {
    let size = stored.body.map_or(Cell::new("damaged", ()), |body| Cell::of(body.len()));
    [("entry", Cell::of(stored.entry)), ("offset", Cell::of(stored.offset)), ("size_bytes", size)]
}

async fn read(shell: &mut Shell, args: ReadArgs) -> Result<()> {
    let only = args.ledgerid.map(|text| shell.ids.parse(&text)).transpose()?;
    let offsets = args.startpos.unwrap_or(0)..=args.endpos.unwrap_or(u64::MAX);
    let (segment, path) = find(shell, &args.segment).await?;
    let contents = segment.contents().await.at(&path)?;
    let digesters =
        [DigestType::Crc32c, DigestType::Crc32, DigestType::Mac].map(|it| Digester::new(it, b""));
    let mut is_damaged = contents.is_damaged();
    for stored in contents.entries(|ledger| only.is_none_or(|only| only == ledger)) {
        if args.entryid.is_some_and(|id| id != stored.entry)
            || !offsets.contains(&stored.offset.into())
        {
            continue;
        }
        is_damaged |= stored.body.is_none();
        let show = |body| shell.entries.cell(payload(body, &digesters));
        let message = args.msg.then(|| ("payload", stored.body.map_or(Cell::of(()), show)));
        let ledger = [("ledger", shell.ids.cell(stored.ledger))];
        shell.out.row(ledger.into_iter().chain(entry_fields(&stored)).chain(message))?;
    }
    ensure!(!is_damaged, "{} is damaged, or a running bookie is writing it", path.display());
    Ok(())
}

/// An entry does not say which digest it has. One that none of these confirms is left in.
fn payload<'a>(body: &'a [u8], digesters: &[Digester]) -> &'a [u8] {
    let verified = digesters.iter().find_map(|digester| digester.verify_entry(body).ok());
    verified.map_or(body.get(EntryHeader::BYTES..).unwrap_or_default(), |(_, payload)| payload)
}

async fn verify(shell: &mut Shell) -> Result<()> {
    let control = stored_bookie(shell)?;
    let is_running = control.is_running().await?;
    let (mut files, mut entries, mut faults) = (0, 0_u64, 0_u64);
    for place in segments(&control)?.iter().filter(|(_, is_sealed)| *is_sealed || !is_running) {
        let (Some(segment), path) = (open(place).await?, &place.0) else { continue };
        let mut report = |stored: Option<&Stored>, fault: &str| {
            faults += 1;
            shell.out.row([
                ("path", Cell::text(path.display())),
                ("ledger", stored.map_or(Cell::of(()), |it| shell.ids.cell(it.ledger))),
                ("entry", Cell::of(stored.map(|it| it.entry))),
                ("fault", Cell::of(fault)),
            ])
        };
        files += 1;
        let contents = match segment.contents().await {
            Ok(contents) => contents,
            Err(error) => {
                report(None, &error.to_string())?;
                continue;
            }
        };
        if contents.is_damaged() {
            report(None, "its index or some records cannot be made out")?;
        }
        for stored in contents.entries(|_| true) {
            entries += 1;
            if stored.body.is_none() {
                report(Some(&stored), "bad checksum")?;
            }
        }
    }
    let skipped = if is_running { " The running bookie's journals were left out." } else { "" };
    shell.out.say(
        &format!("Checked {entries} entries in {files} segments; faults: {faults}.{skipped}"),
        json!({ "entries": entries, "segments": files, "faults": faults, "journals": !is_running }),
    )?;
    ensure!(faults == 0, "the files are damaged; a running bookie refills what it finds so");
    Ok(())
}
