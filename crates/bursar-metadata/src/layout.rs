//! Where in the tree of keys each ledger lives.

use bursar_protocol::LedgerId;

use crate::{Error, Result};

/// The widths of the groups of digits in a ledger's key. The last group follows an `L`.
pub(crate) type Shape = &'static [usize];

const FLAT: Shape = &[10];
const SHORT: Shape = &[2, 4, 4];
const LONG: Shape = &[3, 4, 4, 4, 4];

const CLASS_PREFIX: &str = "org.apache.bookkeeper.meta.";
const CLASS_SUFFIX: &str = "LedgerManagerFactory";

/// BookKeeper's ledger managers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Layout {
    #[default]
    Hierarchical,
    LongHierarchical,
    LegacyHierarchical,
    Flat,
}

impl Layout {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Hierarchical => "Hierarchical",
            Self::LongHierarchical => "LongHierarchical",
            Self::LegacyHierarchical => "LegacyHierarchical",
            Self::Flat => "Flat",
        }
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        [Self::Hierarchical, Self::LongHierarchical, Self::LegacyHierarchical, Self::Flat]
            .into_iter()
            .find(|layout| layout.name().eq_ignore_ascii_case(name))
    }

    /// The value of the `LAYOUT` key.
    pub(crate) fn encode(self) -> String {
        format!("2\n{CLASS_PREFIX}{}{CLASS_SUFFIX}:1", self.name())
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let text = String::from_utf8_lossy(bytes);
        let name = match text.trim_end().strip_suffix(":1").and_then(|text| text.split_once('\n')) {
            Some(("1", name)) => Some(name),
            // Applications that shade BookKeeper write their own prefix before the package.
            Some(("2", class)) => {
                class.split_once(CLASS_PREFIX).and_then(|(_, name)| name.strip_suffix(CLASS_SUFFIX))
            }
            _ => None,
        };
        name.and_then(Self::from_name).ok_or_else(|| {
            let reason = format!("{text:?} is not the hierarchical, long hierarchical or flat one");
            Error::corrupt("the cluster's layout", reason)
        })
    }

    /// The shapes of its keys, in the order of the ids that have them.
    pub(crate) fn shapes(self) -> &'static [Shape] {
        match self {
            Self::Hierarchical => &[SHORT, LONG],
            Self::LongHierarchical => &[LONG],
            Self::LegacyHierarchical => &[SHORT],
            Self::Flat => &[FLAT],
        }
    }

    /// The shape of one ledger's key, unless the layout has no room for that id.
    pub(crate) fn shape_of(self, id: LedgerId) -> Option<Shape> {
        match self {
            Self::Hierarchical if id < i32::MAX as u64 => Some(SHORT),
            Self::Hierarchical | Self::LongHierarchical => (id <= i64::MAX as u64).then_some(LONG),
            Self::LegacyHierarchical | Self::Flat => {
                (id < 10_u64.pow(10)).then(|| self.shapes()[0])
            }
        }
    }

    pub(crate) fn ledger_key(self, id: LedgerId) -> Result<String> {
        let shape = self.shape_of(id).ok_or_else(|| {
            Error::Invalid(format!("ledger id {id} is too large for the {} layout", self.name()))
        })?;
        let digits = format!("{id:0width$}", width = shape.iter().sum());
        let mut key = String::new();
        let mut rest = digits.as_str();
        for &width in &shape[..shape.len() - 1] {
            key.extend([&rest[..width], "/"]);
            rest = &rest[width..];
        }
        key.extend(["L", rest]);
        Ok(key)
    }

    /// The key whose counter gives the ids below `i32::MAX`.
    pub(crate) fn short_counter(self) -> &'static str {
        if self == Self::Flat { "" } else { "idgen" }
    }

    pub(crate) fn has_long_ids(self) -> bool {
        self.shapes().contains(&LONG)
    }
}

/// The number in a key's name, if that is `prefix` and exactly `width` digits.
pub(crate) fn numbered(name: &str, prefix: &str, width: usize) -> Option<u64> {
    let digits = name.strip_prefix(prefix)?;
    let well_formed = digits.len() == width && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| well_formed)
}
