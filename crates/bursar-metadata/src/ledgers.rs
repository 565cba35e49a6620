//! Creating, reading, changing and deleting ledgers' metadata.

use std::time::Duration;

use bursar_protocol::LedgerId;
use futures::stream::BoxStream;

use crate::backend::{Aspect, NewKey, Node, split_key};
use crate::{Error, Format, LedgerMetadata, Metadata, Result, Version, Versioned};

/// How long a finished delete may be held up by tidying after it.
const TIDY_TIMEOUT: Duration = Duration::from_secs(1);

impl Metadata {
    /// Creates a ledger with a new id, which the result carries.
    pub async fn create_ledger(
        &self,
        mut ledger: LedgerMetadata,
    ) -> Result<Versioned<LedgerMetadata>> {
        let value = self.stamp(&mut ledger)?;
        loop {
            ledger.id = self.generate_id().await?;
            let new = NewKey::lasting(self.ledger_key(ledger.id).await?, value.clone());
            match self.create_settled(&new, |node| Ok(node.value == value)).await {
                // Somebody chose this id for themselves.
                Err(Error::Exists) => {}
                outcome => return outcome.map(|version| Versioned { value: ledger, version }),
            }
        }
    }

    /// Creates a ledger with the id in `ledger`. Of several creators exactly one succeeds, and
    /// the rest get [`Error::Exists`].
    pub async fn create_ledger_with_id(
        &self,
        mut ledger: LedgerMetadata,
    ) -> Result<Versioned<LedgerMetadata>> {
        let value = self.stamp(&mut ledger)?;
        let new = NewKey::lasting(self.ledger_key(ledger.id).await?, value);
        let is_ours = |node: &Node| match ledger.format {
            Format::V3 if node.value == new.value => Ok(true),
            // Without a token, a rival's ledger may look just like ours.
            _ if node.value == new.value => Err(self.outcome_unknown()),
            // Ours or not, it has been written by somebody else since, so it cannot be used.
            _ => Ok(false),
        };
        let version = self.create_settled(&new, is_ours).await?;
        Ok(Versioned { value: ledger, version })
    }

    /// Marks `ledger` as created here and now, and encodes it.
    fn stamp(&self, ledger: &mut LedgerMetadata) -> Result<Vec<u8>> {
        let env = &self.shared.env;
        ledger.created_millis = env.unix_millis();
        ledger.stores_creation_time = ledger.format != Format::V1;
        ledger.creation_token =
            if ledger.format == Format::V3 { (env.random() >> 1) as i64 } else { 0 };
        ledger.encode()
    }

    /// A ledger's metadata, which may lag behind other sessions' updates. `None` never lags.
    pub async fn ledger(&self, id: LedgerId) -> Result<Option<Versioned<LedgerMetadata>>> {
        let key = self.ledger_key(id).await?;
        match self.retry(|| self.backend.get(&key)).await? {
            None => self.ledger_up_to_date(id).await,
            node => decode(id, node),
        }
    }

    /// A ledger's metadata, with every update that finished before the call.
    pub async fn ledger_up_to_date(
        &self,
        id: LedgerId,
    ) -> Result<Option<Versioned<LedgerMetadata>>> {
        decode(id, self.get_up_to_date(self.ledger_key(id).await?).await?)
    }

    /// [`Self::ledger_up_to_date`] for many ledgers in one round trip, in the order of `ids`. An
    /// inner error concerns that ledger alone.
    pub async fn ledgers_up_to_date(
        &self,
        ids: &[LedgerId],
    ) -> Result<Vec<Result<Option<LedgerMetadata>>>> {
        let layout = self.cluster().await?.layout;
        let keys: Vec<_> = ids.iter().map(|&id| layout.ledger_key(id)).collect();
        let valid_keys = keys.iter().flatten().cloned().collect();
        let mut nodes = self.get_all_up_to_date(valid_keys).await?.into_iter();
        let answer = |(&id, key): (&LedgerId, Result<String>)| {
            let node =
                key.and_then(|_| nodes.next().expect("the backend answers for every key"))?;
            Ok(decode(id, node)?.map(|ledger| ledger.value))
        };
        Ok(ids.iter().zip(keys).map(answer).collect())
    }

    /// Replaces a ledger's metadata if it is still at version `expected`, or fails with
    /// [`Error::NotFound`] or [`Error::Conflict`].
    ///
    /// A lost reply is no conflict. But if someone else writes on top of this update before it
    /// is confirmed, that is one, and a fresh read shows both changes.
    pub async fn update_ledger(
        &self,
        ledger: &LedgerMetadata,
        expected: Version,
    ) -> Result<Version> {
        self.put_settled(&self.ledger_key(ledger.id).await?, &ledger.encode()?, expected).await
    }

    /// Deletes a ledger's metadata, and returns false if there was none.
    pub async fn delete_ledger(&self, id: LedgerId) -> Result<bool> {
        let key = self.ledger_key(id).await?;
        let existed = self.delete_settled(&key, None).await?;
        self.delete_empty_parents(&key, "").await;
        Ok(existed)
    }

    /// Deletes the directories between `key` and `top`. The store refuses to delete one that is
    /// in use, and one that stays does no harm.
    pub(crate) async fn delete_empty_parents(&self, key: &str, top: &str) {
        let tidy = async {
            let mut directory = split_key(key).0;
            while directory != top && self.backend.delete(directory, None).await.is_ok() {
                directory = split_key(directory).0;
            }
        };
        let _ = tokio::time::timeout(TIDY_TIMEOUT, tidy).await;
    }

    /// A ledger's metadata now and after each change, `None` while it does not exist. A slow
    /// consumer gets only the latest. The stream goes on after an error, and ends with
    /// [`Self::close`].
    pub fn watch_ledger(
        &self,
        id: LedgerId,
    ) -> BoxStream<'static, Result<Option<Versioned<LedgerMetadata>>>> {
        self.watch(
            Aspect::Value,
            move |layout| Ok(vec![layout.ledger_key(id)?]),
            // After a change of session, a plain read could go back in time.
            move |metadata| async move { metadata.ledger_up_to_date(id).await },
        )
    }

    async fn ledger_key(&self, id: LedgerId) -> Result<String> {
        self.cluster().await?.layout.ledger_key(id)
    }
}

fn decode(id: LedgerId, node: Option<Node>) -> Result<Option<Versioned<LedgerMetadata>>> {
    let Some(node) = node else { return Ok(None) };
    Ok(Some(Versioned { value: LedgerMetadata::decode(id, &node)?, version: node.version }))
}
