//! What the store knows besides entries. Merging is order-free, so facts can be gathered from
//! segments and the catalog in any order and any number of times.

use bursar_protocol::{EntryId, ExplicitLac, LedgerId, MasterKey};
use bytes::{Buf, BufMut, Bytes, TryGetError};

/// The longest explicit LAC body stored. Real ones have at most 36 bytes.
pub(crate) const MAX_EXPLICIT_LAC_BYTES: usize = 64;

/// One ledger's state on this bookie.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// Rises each time the ledger's id is used afresh. Only the highest one's records count.
    pub(crate) incarnation: u64,
    /// Missing only if the record that set it was lost.
    pub(crate) key: Option<MasterKey>,
    pub(crate) dropped: bool,
    /// Whether ordinary adds are refused.
    pub fenced: bool,
    /// The highest LAC seen in an entry or an explicit LAC.
    pub lac: Option<EntryId>,
    /// The body of the highest explicit LAC.
    pub explicit_lac: Option<Bytes>,
}

const FENCED: u8 = 1;
const DROPPED: u8 = 2;
const KEYED: u8 = 4;

impl Facts {
    /// Takes in `other`. True if the entries gathered for `self` so far no longer count.
    pub(crate) fn merge(&mut self, other: &Facts) -> bool {
        if other.incarnation < self.incarnation {
            return false;
        }
        if other.incarnation > self.incarnation {
            self.clone_from(other);
            return true;
        }
        self.key = self.key.or(other.key);
        self.dropped |= other.dropped;
        self.fenced |= other.fenced;
        self.lac = self.lac.max(other.lac);
        if let Some(body) = &other.explicit_lac {
            self.raise_explicit_lac(body);
        }
        self.dropped
    }

    pub(crate) fn raise_explicit_lac(&mut self, body: &Bytes) {
        let value = |body: &Bytes| ExplicitLac::parse(body).and_then(|explicit| explicit.lac);
        if self.explicit_lac.as_ref().is_none_or(|held| value(held) < value(body)) {
            self.lac = self.lac.max(value(body));
            self.explicit_lac = Some(body.clone());
        }
    }

    /// False for the default, which stands for "nothing known", and once dropped.
    pub(crate) fn is_live(&self) -> bool {
        self.incarnation > 0 && !self.dropped
    }

    pub(crate) fn encode(&self, ledger: LedgerId, out: &mut Vec<u8>) {
        let flag = |set: bool, bit: u8| if set { bit } else { 0 };
        let explicit_lac = self.explicit_lac.as_deref().unwrap_or_default();
        out.put_u64(ledger);
        out.put_u64(self.incarnation);
        out.put_u8(
            flag(self.fenced, FENCED)
                | flag(self.dropped, DROPPED)
                | flag(self.key.is_some(), KEYED),
        );
        put_id(out, self.lac);
        out.put_slice(&self.key.map_or([0; 20], |key| key.0));
        out.put_u8(explicit_lac.len() as u8);
        out.put_slice(explicit_lac);
    }

    pub(crate) fn decode(input: &mut &[u8]) -> Result<(LedgerId, Facts), TryGetError> {
        let (ledger, incarnation) = (input.try_get_u64()?, input.try_get_u64()?);
        let (flags, lac) = (input.try_get_u8()?, get_id(input)?);
        let mut key = [0; 20];
        input.try_copy_to_slice(&mut key)?;
        let mut explicit_lac = vec![0; input.try_get_u8()?.into()];
        input.try_copy_to_slice(&mut explicit_lac)?;
        let facts = Facts {
            incarnation,
            key: (flags & KEYED != 0).then_some(MasterKey(key)),
            dropped: flags & DROPPED != 0,
            fenced: flags & FENCED != 0,
            lac,
            explicit_lac: (!explicit_lac.is_empty()).then(|| explicit_lac.into()),
        };
        Ok((ledger, facts))
    }
}

/// What the store as a whole has forgotten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// The highest ledger dropped while fenced.
    pub highest_dropped_fence: Option<LedgerId>,
    /// Synced records of unknown ledgers were lost, so no miss proves absence.
    pub damaged: bool,
}

impl Marks {
    pub(crate) fn merge(&mut self, other: Marks) {
        self.highest_dropped_fence = self.highest_dropped_fence.max(other.highest_dropped_fence);
        self.damaged |= other.damaged;
    }

    pub(crate) fn note(&mut self, ledger: LedgerId, facts: &Facts) {
        if facts.dropped && facts.fenced {
            self.highest_dropped_fence = self.highest_dropped_fence.max(Some(ledger));
        }
    }

    pub(crate) fn encode(self, out: &mut Vec<u8>) {
        put_id(out, self.highest_dropped_fence);
        out.put_u8(self.damaged.into());
    }

    pub(crate) fn decode(input: &mut &[u8]) -> Result<Marks, TryGetError> {
        Ok(Marks { highest_dropped_fence: get_id(input)?, damaged: input.try_get_u8()? != 0 })
    }
}

fn put_id(out: &mut Vec<u8>, id: Option<u64>) {
    out.put_u64(id.unwrap_or(u64::MAX));
}

fn get_id(input: &mut &[u8]) -> Result<Option<u64>, TryGetError> {
    input.try_get_u64().map(|id| (id != u64::MAX).then_some(id))
}
