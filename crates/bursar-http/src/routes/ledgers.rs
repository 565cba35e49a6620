//! `ledger/*`.

use base64::prelude::{BASE64_STANDARD, Engine};
use bursar_client::{DigestType, EntryId, LedgerId};
use bursar_metadata::{Format, LedgerMetadata, LedgerState};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Map, Value, json};

use super::reply::{Item, Problem, json, long_json};
use super::{Call, Reply};

const LEDGERS_PER_PAGE: usize = 100;
const ENTRIES_PER_PAGE: u64 = 1000;

fn ledger_id(call: &Call) -> Result<LedgerId, Problem> {
    call.parsed("ledger_id")?.ok_or_else(|| Problem::not_found("give ledger_id=ID"))
}

/// Counted from 0, though the parameter counts from 1.
fn page(call: &Call) -> Result<Option<u32>, Problem> {
    Ok(call.parsed::<i32>("page")?.filter(|page| *page > 0).map(|page| page as u32 - 1))
}

/// As in BookKeeper, a ledger that is gone already is a success, so a retry is safe.
pub(super) async fn delete(call: Call) -> Reply {
    let id = ledger_id(&call)?;
    call.errand().await.admin.client().delete(id).await?;
    json(format!("Deleted ledger: {id}"))
}

pub(super) async fn metadata(call: Call) -> Reply {
    let id = ledger_id(&call)?;
    let ledger = call.errand().await.admin.client().ledger_metadata(id).await?;
    json(json!({ id.to_string(): describe(&ledger) }))
}

pub(super) async fn list(call: Call) -> Reply {
    let (errand, decodes) = (call.errand().await, call.switch("decode_meta"));
    let metadata = errand.admin.metadata();
    let member = move |ledger: LedgerMetadata| {
        let described = describe(&ledger);
        // BookKeeper's string is the stored value, which holds the password.
        Item::member(ledger.id, if decodes { described } else { described.to_string().into() })
    };
    let items = match (call.switch("print_metadata"), page(&call)?) {
        (false, _) => {
            metadata.list_ledgers().map_ok(|id| Item::member(id, Value::Null)).err_into().boxed()
        }
        (true, None) => errand.admin.ledgers(None).map_ok(member).boxed(),
        (true, Some(page)) => {
            let mut pages = metadata.list_ledgers().try_chunks(LEDGERS_PER_PAGE).map_err(|it| it.1);
            for _ in 0..page {
                if pages.try_next().await?.is_none() {
                    return json(Map::new());
                }
            }
            let ids = pages.try_next().await?.unwrap_or_default();
            let found = metadata.ledgers_up_to_date(&ids).await?.into_iter();
            stream::iter(found.filter_map(Result::transpose)).map_ok(member).err_into().boxed()
        }
    };
    long_json(['{', '}'], items, errand, &call.site.env).await
}

pub(super) async fn read(call: Call) -> Reply {
    let (id, page) = (ledger_id(&call)?, page(&call)?.map(u64::from));
    let mut first: EntryId = call.parsed("start_entry_id")?.unwrap_or(0);
    // BookKeeper's "to the end" is -1.
    let last = call.parsed::<i64>("end_entry_id")?.and_then(|last| last.try_into().ok());
    let mut last = last.unwrap_or(EntryId::MAX);
    if let Some(page) = page {
        first = first.max(page * ENTRIES_PER_PAGE);
        last = last.min((page + 1) * ENTRIES_PER_PAGE - 1);
    }
    if first > last {
        return Err(Problem::bad_request("start_entry_id, end_entry_id and page leave no entries"));
    }
    let errand = call.errand().await;
    let entries = errand.admin.read_ledger(id, first..=last).await?.map_ok(|entry| {
        let letter = |&byte: &u8| if byte.is_ascii() { byte.into() } else { '\u{fffd}' };
        Item::member(entry.id, entry.payload.iter().map(letter).collect::<String>().into())
    });
    let heading =
        page.map(|page| Item::member("Entries for page: ", (page + 1).to_string().into()));
    let items = stream::iter(heading.map(Ok)).chain(entries).boxed();
    long_json(['{', '}'], items, errand, &call.site.env).await
}

/// The fields of Java's object, but for the password.
fn describe(ledger: &LedgerMetadata) -> Value {
    let (state, last_entry, length) = match ledger.state {
        LedgerState::Open => ("OPEN", None, 0),
        LedgerState::InRecovery => ("IN_RECOVERY", None, 0),
        LedgerState::Closed { last_entry, length } => ("CLOSED", last_entry, length),
    };
    let ensembles = ledger.fragments.iter().map(|fragment| {
        let bookies = fragment.ensemble.iter().map(|bookie| json!({ "id": bookie.as_str() }));
        (fragment.first_entry.to_string(), bookies.collect())
    });
    let custom =
        ledger.custom.iter().map(|(key, it)| (key.clone(), BASE64_STANDARD.encode(it).into()));
    let digest = ledger.credentials.as_ref().map(|credentials| match credentials.digest {
        DigestType::Crc32 => "CRC32",
        DigestType::Crc32c => "CRC32C",
        DigestType::Mac => "MAC",
        DigestType::Dummy => "DUMMY",
    });
    let format = match ledger.format {
        Format::V1 => 1,
        Format::V2 => 2,
        Format::V3 => 3,
    };
    json!({
        "ledgerId": ledger.id,
        "metadataFormatVersion": format,
        "ensembleSize": ledger.quorum.ensemble,
        "writeQuorumSize": ledger.quorum.write,
        "ackQuorumSize": ledger.quorum.ack,
        "state": state,
        "closed": state == "CLOSED",
        "length": length,
        "lastEntryId": last_entry.map_or(-1, |entry: EntryId| entry as i64),
        "ctime": ledger.created_millis,
        "digestType": digest,
        "allEnsembles": Map::from_iter(ensembles),
        "customMetadata": Map::from_iter(custom),
    })
}
