//! Leave to use the metadata store and other bookies. A bookie's first add to a ledger waits on
//! the same metadata session, so strangers get only a small share of it.

use std::sync::Arc;
use std::time::Duration;

use bursar_admin::Admin;
use tokio::sync::{Mutex, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};

const MAX_TRUSTED: usize = 8;
/// Strangers' errands run one at a time, each followed by a rest this many times as long.
const REST_FACTOR: u32 = 4;
const MIN_REST: Duration = Duration::from_millis(50);
const MAX_REST: Duration = Duration::from_secs(2);

pub(crate) struct Errands {
    admin: Admin,
    trusted: Arc<Semaphore>,
    /// When a stranger's may next begin.
    next_turn: Arc<Mutex<Instant>>,
}

pub(crate) struct Errand {
    pub admin: Admin,
    _place: Place,
}

enum Place {
    Trusted { _permit: OwnedSemaphorePermit },
    Stranger { began: Instant, next_turn: OwnedMutexGuard<Instant> },
}

impl Errands {
    pub fn new(admin: Admin) -> Self {
        let trusted = Arc::new(Semaphore::new(MAX_TRUSTED));
        Self { admin, trusted, next_turn: Arc::new(Mutex::new(Instant::now())) }
    }

    /// Waits its turn.
    pub async fn begin(&self, is_trusted: bool) -> Errand {
        let _place = if is_trusted {
            let _permit = self.trusted.clone().acquire_owned().await.expect("never closed");
            Place::Trusted { _permit }
        } else {
            let next_turn = self.next_turn.clone().lock_owned().await;
            sleep_until(*next_turn).await;
            Place::Stranger { began: Instant::now(), next_turn }
        };
        Errand { admin: self.admin.clone(), _place }
    }
}

/// Also when the caller hangs up.
impl Drop for Place {
    fn drop(&mut self) {
        if let Self::Stranger { began, next_turn } = self {
            let rest = (began.elapsed() * REST_FACTOR).clamp(MIN_REST, MAX_REST);
            **next_turn = Instant::now() + rest;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn strangers_rest_between_errands_and_an_operator_waits_for_none_of_them() {
    use bursar_metadata::{Metadata, backend::memory::MemoryStore};

    let env = bursar_runtime::Env::system();
    let metadata = Metadata::open(MemoryStore::new(&env).backend(), &env).await.unwrap();
    let client = bursar_client::Client::builder().with_metadata(metadata.clone(), env.clone());
    let (errands, start) = (Errands::new(Admin::new(client, metadata, env)), Instant::now());
    let run = async |is_trusted| {
        let _errand = errands.begin(is_trusted).await;
        let began_ms = start.elapsed().as_millis();
        tokio::time::sleep(Duration::from_millis(100)).await;
        began_ms
    };
    let began = futures::future::join_all([false, false, false, true, true].map(run)).await;
    assert_eq!(began, [0, 500, 1000, 0, 0]);
}
