use std::io;

use bursar_protocol::LedgerId;
use bytes::Bytes;

use crate::facts::Facts;
use crate::format::footer::Extent;

/// What sealed segments hold of one ledger.
#[derive(Clone, Default)]
pub(crate) struct Holdings {
    pub facts: Facts,
    pub extents: Vec<Extent>,
}

impl Holdings {
    /// Extents that no longer count go to `dead`.
    pub fn merge(&mut self, facts: &Facts, extents: &[Extent], mut dead: impl FnMut(&Extent)) {
        if self.facts.merge(facts) {
            self.extents.drain(..).for_each(|extent| dead(&extent));
        }
        if self.facts.covers(facts) {
            self.extents.extend_from_slice(extents);
        } else {
            extents.iter().for_each(dead);
        }
    }

    pub fn encode(&self, ledger: LedgerId) -> Bytes {
        let mut value = Vec::new();
        self.facts.encode(ledger, &mut value);
        self.extents.iter().for_each(|extent| extent.encode(&mut value));
        value.into()
    }

    pub fn decode(mut value: &[u8]) -> io::Result<Self> {
        let (_, facts) = Facts::decode(&mut value)?;
        let mut extents = Vec::new();
        while !value.is_empty() {
            extents.push(Extent::decode(&mut value)?);
        }
        Ok(Self { facts, extents })
    }
}
