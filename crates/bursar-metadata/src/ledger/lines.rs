//! Format 1: the write quorum, ensemble size and length, a line per fragment, then the end.

use std::str::FromStr;

use super::record::{CLOSED, IN_RECOVERY, OPEN, Record, Segment};

const END_MARK: &str = "\tCLOSED";
/// The last entry that stands for "in recovery".
const RECOVERY_MARK: i64 = -102;

impl Record {
    pub(super) fn to_lines(&self) -> String {
        let mut text =
            format!("{}\n{}\n{}\n", self.write_quorum(), self.ensemble_size(), self.length());
        for segment in &self.segments {
            text += &format!("{}\t{}\n", segment.first_entry(), segment.members.join("\t"));
        }
        match self.state() {
            CLOSED => text += &format!("{}{END_MARK}", self.last_entry()),
            IN_RECOVERY => text += &format!("{RECOVERY_MARK}{END_MARK}"),
            _ => {}
        }
        text
    }

    pub(super) fn from_lines(text: &[u8]) -> Result<Self, String> {
        let mut lines = str::from_utf8(text).map_err(|_| "it is not text")?.lines();
        let mut record = Self {
            write_quorum: Some(number(lines.next())?),
            ensemble_size: Some(number(lines.next())?),
            length: Some(number(lines.next())?),
            state: Some(OPEN),
            ..Self::default()
        };
        for line in lines {
            if let Some(last_entry) = line.strip_suffix(END_MARK) {
                let last_entry = number(Some(last_entry))?;
                record.state = Some(if last_entry == RECOVERY_MARK { IN_RECOVERY } else { CLOSED });
                record.last_entry = Some(last_entry);
                break;
            }
            let mut parts = line.split('\t');
            let first_entry = Some(number(parts.next())?);
            record.segments.push(Segment { first_entry, members: parts.map(Into::into).collect() });
        }
        Ok(record)
    }
}

fn number<T: FromStr>(text: Option<&str>) -> Result<T, String> {
    text.and_then(|text| text.parse().ok()).ok_or_else(|| "a number is missing".to_owned())
}
