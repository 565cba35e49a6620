use crate::Cookie;

impl Cookie {
    /// How a Bursar bookie's index directory begins. Java rejects cookie fields that it does not
    /// know, so the store's id and loss count travel there.
    pub const STORE_TAG: &str = "bursar-store-";

    /// Whether the bookie is Bursar's, and not BookKeeper's.
    pub fn is_bursars(&self) -> bool {
        self.index_dirs.iter().flatten().next().is_some_and(|dir| dir.starts_with(Self::STORE_TAG))
    }
}
