//! The auditor's election: the vote with the lowest number leads.
//!
//! Java lets ZooKeeper number its votes, by how many there have ever been. Ours take the number
//! that Java's would get. A race can at worst make two auditors, which mark the same ledgers.

use futures::StreamExt;

use crate::backend::{Aspect, NewKey, child_key};
use crate::layout::numbered;
use crate::lock::{signature, signer};
use crate::{BookieId, Error, Metadata, Result, SessionId};

const ELECTION: &str = "underreplication/auditorelection";

fn vote_key(number: u64) -> String {
    child_key(ELECTION, &format!("V_{number:010}"))
}

/// A party to the election. Its vote lasts until it [resigns](Self::resign) or its session ends.
#[derive(Debug)]
pub struct Candidate {
    metadata: Metadata,
    id: BookieId,
    /// The vote last cast, or tried.
    vote: Option<(u64, SessionId)>,
}

impl Metadata {
    /// A candidate for auditor, which has not voted yet.
    pub fn auditor_candidate(&self, id: &BookieId) -> Candidate {
        Candidate { metadata: self.clone(), id: id.clone(), vote: None }
    }

    /// The auditor, ours or Java's, up to date.
    pub async fn auditor(&self) -> Result<Option<BookieId>> {
        self.cluster().await?;
        for number in self.votes().await? {
            if let Some(vote) = self.get_up_to_date(vote_key(number)).await? {
                let id = signer(&vote).and_then(|id| id.parse().ok());
                let refuse = || Error::corrupt("the auditor's vote", "it names no bookie");
                return id.map(Some).ok_or_else(refuse);
            }
        }
        Ok(None)
    }

    /// Rising.
    async fn votes(&self) -> Result<Vec<u64>> {
        let names = self.retry(|| self.backend.children(ELECTION)).await?;
        Ok(names.iter().filter_map(|name| numbered(name, "V_", 10)).collect())
    }
}

impl Candidate {
    /// Votes if need be, and waits until this is the auditor. Safe to cancel.
    pub async fn elected(&mut self) -> Result<()> {
        loop {
            let change = self.metadata.any_change(&[ELECTION], Aspect::Children).await?;
            let votes = self.metadata.votes().await?;
            match self.live_vote().await? {
                None => self.cast(votes.last().map_or(0, |last| last + 1)).await?,
                Some(ours) if votes.first() == Some(&ours) => {
                    return self.metadata.set(ELECTION, Some(signature(&self.id))).await;
                }
                Some(_) => change.await,
            }
        }
    }

    /// Waits until this is no longer the auditor.
    pub async fn deposed(&self) {
        let Some((ours, session)) = self.vote else { return };
        let mut leaders = self.metadata.watch(
            Aspect::Children,
            |_| Ok(vec![ELECTION.to_owned()]),
            |metadata| async move { Ok(metadata.votes().await?.first().copied()) },
        );
        let replaced = async {
            while leaders
                .next()
                .await
                .is_some_and(|first| first.is_err() || first == Ok(Some(ours)))
            {}
        };
        tokio::select! {
            biased;
            () = self.metadata.session_ended(session) => {}
            () = replaced => {}
        }
    }

    /// Withdraws the vote.
    pub async fn resign(self) -> Result<()> {
        let step = || async {
            let Some(ours) = self.live_vote().await? else { return Ok(()) };
            self.metadata.backend.delete(&vote_key(ours), None).await
        };
        self.metadata.retry_races(step).await
    }

    async fn live_vote(&self) -> Result<Option<u64>> {
        let Some((number, session)) = self.vote else { return Ok(None) };
        let node = self.metadata.get_up_to_date(vote_key(number)).await?;
        let is_ours = self.metadata.session().await? == session
            && node.is_some_and(|node| {
                node.owner == Some(session) && node.value == signature(&self.id)
            });
        Ok(is_ours.then_some(number))
    }

    async fn cast(&mut self, at_least: u64) -> Result<()> {
        let metadata = &self.metadata;
        metadata.check_cluster().await?;
        let next = metadata.retry(|| metadata.backend.next_number(ELECTION)).await?;
        let (number, session) = (at_least.max(next.into()), metadata.session().await?);
        self.vote = Some((number, session));
        let new =
            NewKey { key: vote_key(number), value: signature(&self.id), owner: Some(session) };
        match metadata.create_settled(&new, |_| Ok(false)).await {
            Ok(_) | Err(Error::Exists | Error::SessionEnded) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
