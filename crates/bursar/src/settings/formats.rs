//! How the shell writes and reads ledger ids, and shows entries.

use std::path::Path;

use anyhow::{Context, Result};
use bursar_protocol::{LedgerId, MAX_ID};
use serde_json::json;

use super::placement::class;
use crate::table::Cell;

/// Each key with its effect.
pub const KEYS: &[(&str, &str)] = &[
    ("entryFormatterClass", "whether the shell shows entries as text or in hex"),
    ("ledgerIdFormatterClass", "whether the shell's ledger ids are decimal, hex or UUIDs"),
];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum IdFormat {
    Long,
    Hex,
    Uuid,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum EntryFormat {
    String,
    Hex,
}

/// Each format that is not `given` comes from the file and this process's variables.
pub fn load(
    file: Option<&Path>,
    given: (Option<IdFormat>, Option<EntryFormat>),
) -> Result<(IdFormat, EntryFormat)> {
    const IDS: &[(&str, IdFormat)] = &[
        ("org.apache.bookkeeper.util.LedgerIdFormatter$LongLedgerIdFormatter", IdFormat::Long),
        ("org.apache.bookkeeper.util.LedgerIdFormatter$HexLedgerIdFormatter", IdFormat::Hex),
        ("org.apache.bookkeeper.util.LedgerIdFormatter$UUIDLedgerIdFormatter", IdFormat::Uuid),
    ];
    const ENTRIES: &[(&str, EntryFormat)] = &[
        ("org.apache.bookkeeper.util.StringEntryFormatter", EntryFormat::String),
        ("org.apache.bookkeeper.util.HexDumpEntryFormatter", EntryFormat::Hex),
    ];
    let values = super::read(file)?;
    Ok((
        given.0.map_or_else(|| class(&values, "ledgerIdFormatterClass", IDS), Ok)?,
        given.1.map_or_else(|| class(&values, "entryFormatterClass", ENTRIES), Ok)?,
    ))
}

impl IdFormat {
    pub fn show(self, id: LedgerId) -> String {
        match self {
            Self::Long => id.to_string(),
            Self::Hex => format!("{id:x}"),
            Self::Uuid => format!("00000000-0000-0000-{:04x}-{:012x}", id >> 48, id << 16 >> 16),
        }
    }

    /// JSON always has the number.
    pub fn cell(self, id: LedgerId) -> Cell {
        Cell::new(self.show(id), id)
    }

    pub fn parse(self, text: &str) -> Result<LedgerId> {
        let id = match self {
            Self::Long => text.trim().parse(),
            Self::Hex => u64::from_str_radix(text.trim(), 16),
            Self::Uuid => u64::from_str_radix(&text.trim().replace('-', ""), 16),
        };
        id.ok().filter(|id| *id <= MAX_ID && !text.trim().starts_with('-')).with_context(|| {
            format!("{text:?} is not a ledger id; give one such as {}", self.show(1234))
        })
    }
}

impl EntryFormat {
    /// In JSON, bytes that are not UTF-8 are `{"hex": "00ff"}`.
    pub fn cell(self, payload: &[u8]) -> Cell {
        match (self, str::from_utf8(payload)) {
            (Self::String, Ok(text)) => Cell::of(text),
            (Self::String, Err(_)) => Cell::new(
                payload.escape_ascii().to_string(),
                json!({ "hex": hex::encode(payload) }),
            ),
            (Self::Hex, _) => Cell::of(hex::encode(payload)),
        }
    }
}
