//! The checkers. Each ends the simulation as soon as it sees a promise broken.

mod history;
mod wire;

use std::time::Duration;

pub(crate) use self::history::History;
pub use self::history::payload;
pub(crate) use self::wire::WireChecker;
use crate::World;

/// Far longer than any fault lasts, or any timeout of the client's.
const CALL_LIMIT: Duration = Duration::from_secs(600);

/// Every call completes, with a result or an error.
pub(crate) async fn completes<T>(
    world: &World,
    what: &str,
    call: impl IntoFuture<Output = T>,
) -> T {
    match tokio::time::timeout(CALL_LIMIT, call).await {
        Ok(outcome) => outcome,
        Err(_) => {
            world.fail(format_args!("{what} never completed"));
            std::future::pending().await
        }
    }
}
