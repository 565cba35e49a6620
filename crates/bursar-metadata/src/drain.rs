//! The mark that keeps a bookie from being given anything new.
//!
//! It holds the creation time of the bookie's cookie, so that it lapses with that cookie and
//! cannot hold back a later bookie of the same name.

use futures::stream::BoxStream;

use crate::backend::{Aspect, Node, child_key};
use crate::{BookieId, Metadata, Result};

const DRAINING: &str = "underreplication/bursar/draining";

/// A bookie's mark, then its cookie.
fn keys(bookie: &BookieId) -> [String; 2] {
    [DRAINING, "cookies"].map(|parent| child_key(parent, bookie.as_str()))
}

fn mark_for(cookie: &Node) -> Vec<u8> {
    cookie.created_millis.to_string().into()
}

impl Metadata {
    /// Sets or lifts a bookie's drain mark. A Bursar bookie is read-only for as long as it has one.
    /// A bookie without a cookie cannot start, and needs none.
    pub async fn set_draining(&self, bookie: &BookieId, draining: bool) -> Result<()> {
        let [mark, cookie] = keys(bookie);
        let cookie = self.get_up_to_date(cookie).await?.filter(|_| draining);
        self.set(&mark, cookie.as_ref().map(mark_for)).await
    }

    /// Whether a bookie has a drain mark, up to date.
    pub async fn is_draining(&self, bookie: &BookieId) -> Result<bool> {
        let mut nodes = self.get_all_up_to_date(keys(bookie).to_vec()).await?;
        let (mark, cookie) = (nodes.remove(0)?, nodes.remove(0)?);
        Ok(mark.zip(cookie).is_some_and(|(mark, cookie)| mark.value == mark_for(&cookie)))
    }

    /// The bookies that have a drain mark, up to date and sorted.
    pub async fn draining_bookies(&self) -> Result<Vec<BookieId>> {
        let mut draining = Vec::new();
        for bookie in self.bookies_under(DRAINING).await? {
            if self.is_draining(&bookie).await? {
                draining.push(bookie);
            }
        }
        Ok(draining)
    }

    /// [`Self::is_draining`] now and after each change.
    pub fn watch_draining(&self, bookie: &BookieId) -> BoxStream<'static, Result<bool>> {
        let ([mark, _], bookie) = (keys(bookie), bookie.clone());
        self.watch(
            Aspect::Value,
            move |_| Ok(vec![mark.clone()]),
            move |metadata| {
                let bookie = bookie.clone();
                async move { metadata.is_draining(&bookie).await }
            },
        )
    }
}
