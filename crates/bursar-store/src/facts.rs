//! What the store knows of a ledger besides its entries. Merging is order-free, so facts can be
//! gathered from segments and the catalog in any order and any number of times.

use bursar_protocol::{EntryId, ExplicitLac, LedgerId, MasterKey};
use bytes::{Buf, BufMut, Bytes, TryGetError};

/// The longest explicit LAC body stored. Real ones have at most 36 bytes.
pub(crate) const MAX_EXPLICIT_LAC_BYTES: usize = 64;

/// A reason why a ledger needs repair on this bookie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// Acknowledged entries may be gone, so a miss is answered as unknown.
    Incomplete,
    /// An entry is here but cannot be read.
    Rotten,
}

/// One ledger's state on this bookie.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// Rises each time the ledger's id is used afresh, which ends the earlier incarnations.
    pub(crate) incarnation: u64,
    /// It began while data was missing, so it continues any earlier incarnation that turns up.
    pub(crate) inherits: bool,
    /// Its facts record was lost, so it belongs to whichever incarnation comes next.
    pub(crate) orphaned: bool,
    /// When the ledger's metadata was created, as of its writer's admission; 0 if unknown.
    pub(crate) origin: u64,
    pub(crate) key: Option<MasterKey>,
    pub(crate) dropped: bool,
    /// How often each [`Flaw`] has been set or cleared, so odd means set.
    pub(crate) flaws: [u32; 2],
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
const INHERITS: u8 = 8;
const ORPHANED: u8 = 16;

impl Facts {
    /// Whether the ledger has this flaw.
    pub fn has(&self, flaw: Flaw) -> bool {
        self.flaws[flaw as usize] % 2 == 1
    }

    /// Whether entries that were stored under `part` count, once it has been merged into `self`.
    pub(crate) fn covers(&self, part: &Facts) -> bool {
        self.is_live()
            && part.is_live()
            && (self.incarnation == part.incarnation || self.inherits || part.orphaned)
    }

    /// Takes in `other`. True if the entries gathered for `self` so far no longer count.
    pub(crate) fn merge(&mut self, other: &Facts) -> bool {
        if other.incarnation > self.incarnation && !other.covers(self) {
            self.clone_from(other);
            return true;
        }
        if other.incarnation < self.incarnation && !self.covers(other) {
            return false;
        }
        self.incarnation = self.incarnation.max(other.incarnation);
        self.inherits |= other.inherits;
        self.orphaned &= other.orphaned;
        self.origin = self.origin.max(other.origin);
        self.key = self.key.or(other.key);
        self.dropped |= other.dropped;
        self.flaws = [0, 1].map(|flaw| self.flaws[flaw].max(other.flaws[flaw]));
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
        let flags = [
            (self.fenced, FENCED),
            (self.dropped, DROPPED),
            (self.key.is_some(), KEYED),
            (self.inherits, INHERITS),
            (self.orphaned, ORPHANED),
        ];
        let explicit_lac = self.explicit_lac.as_deref().unwrap_or_default();
        out.put_u64(ledger);
        out.put_u64(self.incarnation);
        out.put_u8(flags.iter().filter(|(set, _)| *set).map(|(_, bit)| bit).sum());
        out.put_u64(self.origin);
        out.put_u64(self.lac.unwrap_or(u64::MAX));
        self.flaws.iter().for_each(|count| out.put_u32(*count));
        out.put_slice(&self.key.map_or([0; 20], |key| key.0));
        out.put_u8(explicit_lac.len() as u8);
        out.put_slice(explicit_lac);
    }

    pub(crate) fn decode(input: &mut &[u8]) -> Result<(LedgerId, Facts), TryGetError> {
        let (ledger, incarnation) = (input.try_get_u64()?, input.try_get_u64()?);
        let (flags, origin, lac) =
            (input.try_get_u8()?, input.try_get_u64()?, input.try_get_u64()?);
        let flaws = [input.try_get_u32()?, input.try_get_u32()?];
        let mut key = [0; 20];
        input.try_copy_to_slice(&mut key)?;
        let mut explicit_lac = vec![0; input.try_get_u8()?.into()];
        input.try_copy_to_slice(&mut explicit_lac)?;
        let facts = Facts {
            incarnation,
            inherits: flags & INHERITS != 0,
            orphaned: flags & ORPHANED != 0,
            origin,
            key: (flags & KEYED != 0).then_some(MasterKey(key)),
            dropped: flags & DROPPED != 0,
            flaws,
            fenced: flags & FENCED != 0,
            lac: (lac != u64::MAX).then_some(lac),
            explicit_lac: (!explicit_lac.is_empty()).then(|| explicit_lac.into()),
        };
        Ok((ledger, facts))
    }
}
