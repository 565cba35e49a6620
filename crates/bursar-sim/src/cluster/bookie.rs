//! A machine that runs a bookie.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bursar_bookie::{Bookie, BookieConfig, Control};
use bursar_metadata::backend::memory::MemoryBackend;
use bursar_metadata::{Backend, BookieId, Metadata};
use bursar_runtime::{Host, Watched};
use bursar_store::disk::Disk;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Layout, Site};
use crate::check::completes;
use crate::{Drive, Process, Tear};

/// How long a dead bookie stays registered.
const SESSION_TIMEOUT: Duration = Duration::from_secs(10);

/// The machine in a bookie's id.
pub(crate) fn machine_of(bookie: &BookieId) -> &str {
    bookie.as_str().split(':').next().unwrap_or_default()
}

/// How far a bookie's process has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BookieState {
    /// It is not registered yet.
    Starting,
    /// It has registered.
    Serving,
    /// It has reported that its disk failed, and still runs.
    DiskFailed,
    /// It would not start, for this reason.
    Refused(String),
    /// It has stopped or died.
    Down,
}

/// A cheap handle to a bookie's machine, through all of its crashes and restarts.
#[derive(Clone)]
pub struct BookieNode(Arc<Node>);

struct Node {
    site: Arc<Site>,
    machine: String,
    config: Mutex<BookieConfig>,
    drive: Drive,
    latest: Mutex<Option<Run>>,
    state: Watched<BookieState>,
}

/// One life of the bookie.
#[derive(Clone)]
struct Run {
    process: Process,
    link: Arc<MemoryBackend>,
    stop: Arc<Notify>,
}

impl BookieNode {
    pub(super) fn new(site: &Arc<Site>, number: usize, layout: Layout) -> Self {
        let machine = format!("bookie-{number}");
        site.world.trace(format_args!("{machine} has {layout:?}"));
        let drive = Drive::new(&site.world, &machine, layout.volume_bytes);
        let config = Mutex::new(layout.config(&machine));
        let (latest, state) = (Mutex::default(), Watched::new(BookieState::Down));
        Self(Arc::new(Node { site: site.clone(), machine, config, drive, latest, state }))
    }

    /// Its name on the network.
    pub fn machine(&self) -> &str {
        &self.0.machine
    }

    /// Its name in metadata.
    pub fn id(&self) -> BookieId {
        self.0.config.lock().id.clone().expect("its id is fixed")
    }

    /// Its settings.
    pub fn config(&self) -> BookieConfig {
        self.0.config.lock().clone()
    }

    /// Changes the settings of its later processes.
    pub fn reconfigure(&self, change: impl FnOnce(&mut BookieConfig)) {
        change(&mut self.0.config.lock());
    }

    /// Its journal directories, then its ledger directories.
    pub fn roots(&self) -> Vec<PathBuf> {
        let BookieConfig { journal_dirs, ledger_dirs, .. } = self.config();
        [journal_dirs, ledger_dirs].concat()
    }

    /// Its disks, as an operator on its machine sees them.
    pub fn disk(&self) -> Arc<dyn Disk> {
        self.0.drive.mount(&self.0.site.observer)
    }

    /// An operator's way to give it orders.
    pub fn control(&self) -> Control {
        Control::new(self.config(), self.0.site.observer.env(), self.disk())
    }

    /// Its disks.
    pub fn drive(&self) -> &Drive {
        &self.0.drive
    }

    /// Its latest process.
    pub fn process(&self) -> Process {
        self.latest().process
    }

    /// Its latest process's link to the metadata store.
    pub fn link(&self) -> Arc<MemoryBackend> {
        self.latest().link
    }

    /// How far its latest process has come.
    pub fn state(&self) -> BookieState {
        self.0.state.read(Clone::clone)
    }

    fn latest(&self) -> Run {
        self.0.latest.lock().clone().expect("the bookie has been launched")
    }

    /// Waits for a state that passes `test`.
    pub async fn reaches(&self, test: impl Fn(&BookieState) -> bool) -> BookieState {
        let reached = self.0.state.wait_for(|state| test(state).then(|| state.clone()));
        completes(&self.0.site.world, &format!("a change of {}'s state", self.0.machine), reached)
            .await
    }

    /// Starts a process, in place of any that is running, and does not wait for it.
    pub fn launch(&self) {
        let Node { site, machine, latest, state, .. } = &*self.0;
        self.end(Process::kill);
        site.world.trace(format_args!("{machine} starts"));
        let process = Process::start(&site.world, &site.network, machine);
        let run = Run { process, link: site.link(), stop: Arc::default() };
        *latest.lock() = Some(run.clone());
        state.update(|state| *state = BookieState::Starting);
        run.process.spawn(Box::pin(self.clone().live(run.clone())));
    }

    /// Starts a process and waits until it serves. Refusing to is a failure.
    pub async fn start(&self) {
        self.launch();
        match self.reaches(|state| *state != BookieState::Starting).await {
            BookieState::Serving => {}
            other => self.0.site.world.fail(format_args!("{} is {other:?}", self.0.machine)),
        }
    }

    async fn live(self, Run { process, link, stop }: Run) {
        let Node { site, machine, drive, state, .. } = &*self.0;
        let enter = |next: BookieState| {
            site.world.trace(format_args!("{machine} is {next:?}"));
            state.update(|state| *state = next);
        };
        let started = async {
            let metadata =
                Metadata::open(link, &process.env()).await.map_err(|it| it.to_string())?;
            let disk = drive.mount(&process);
            let bookie = Bookie::start(self.config(), metadata, process.env(), disk).await;
            bookie.map_err(|error| error.to_string())
        };
        let bookie = match started.await {
            Ok(bookie) => bookie,
            Err(reason) => return enter(BookieState::Refused(reason)),
        };
        let watch = async {
            tokio::select! {
                biased;
                _ = bookie.failed() => {}
                _ = bookie.registered() => enter(BookieState::Serving),
            }
            bookie.failed().await;
            enter(BookieState::DiskFailed);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = stop.notified() => {}
            () = watch => {}
        }
        bookie.stop().await;
        enter(BookieState::Down);
    }

    /// Stops it cleanly, as SIGTERM does.
    pub async fn stop(&self) {
        self.0.site.world.record("bookie stopped", self.machine());
        self.latest().stop.notify_one();
        self.reaches(|state| matches!(state, BookieState::Down | BookieState::Refused(_))).await;
        self.end(Process::kill);
    }

    /// Kills it, as SIGKILL does. What it wrote stays, synced or not.
    pub fn kill(&self) {
        self.0.site.world.record("bookie killed", self.machine());
        self.end(Process::kill);
    }

    /// Cuts the machine's power. Its peers hear nothing.
    pub fn cut_power(&self, tear: Tear) {
        self.0.site.world.record("power cut", self.machine());
        self.0.drive.cut_power(tear);
        self.end(Process::cut_power);
    }

    fn end(&self, end: fn(&Process)) {
        let Some(Run { process, link, .. }) = self.0.latest.lock().clone() else { return };
        end(&process);
        self.0.state.update(|state| *state = BookieState::Down);
        tokio::spawn(async move {
            tokio::time::sleep(SESSION_TIMEOUT).await;
            link.close().await;
        });
    }

    /// Tells the checkers that it may lose entries and fences from now on. It must still not lie.
    pub fn expect_damage(&self) {
        self.0.site.wire.note_damaged(self.machine());
    }

    /// Flips a bit in each copy of `bytes` on its disks, and returns how many there were.
    pub fn rot(&self, bytes: &[u8]) -> usize {
        self.expect_damage();
        self.0.drive.rot(bytes)
    }

    /// Flips a bit in a sealed segment, or in a batch that a later one shows to have been synced.
    pub(crate) fn rot_at_random(&self) {
        self.expect_damage();
        self.0.drive.rot_at_random(Layout::is_sealed);
    }

    /// Replaces bytes within one block of a file.
    pub fn overwrite(&self, path: &Path, offset: u64, new: &[u8]) {
        self.expect_damage();
        self.0.drive.overwrite(path, offset, new);
    }

    /// Makes every read that covers `offset` fail.
    pub fn spoil_sector(&self, path: &Path, offset: u64) {
        self.expect_damage();
        self.0.drive.spoil_sector(path, offset);
    }

    /// Removes a file, or a directory with all that is in it. The bookie must be down.
    pub fn wipe(&self, path: &Path) {
        self.expect_damage();
        self.0.drive.wipe(path);
    }
}
