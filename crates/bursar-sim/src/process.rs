//! One run of a program on a simulated machine.

use std::collections::BTreeMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use async_trait::async_trait;
use bursar_runtime::{Env, Host, Listener, Stream};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::{AbortHandle, JoinHandle};

use crate::World;
use crate::network::Network;

/// The wall clock when a simulation starts.
const EPOCH_MS: u64 = 1_700_000_000_000;

/// A cheap handle to a process. Its tasks, threads and blocking jobs all die with it.
#[derive(Clone)]
pub struct Process(Arc<Shared>);

struct Shared {
    machine: Arc<str>,
    world: World,
    network: Network,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    dead: bool,
    /// While the process is paused, the tasks that wanted to run.
    paused: Option<BTreeMap<u64, Waker>>,
    tasks: BTreeMap<u64, AbortHandle>,
    next_task: u64,
}

impl Process {
    /// Starts a process on `machine`, switching that on if it was off.
    pub(crate) fn start(world: &World, network: &Network, machine: &str) -> Self {
        network.power_on(machine);
        Self(Arc::new(Shared {
            machine: machine.into(),
            world: world.clone(),
            network: network.clone(),
            state: Mutex::default(),
        }))
    }

    /// The name by which the network knows it.
    pub fn machine(&self) -> &str {
        &self.0.machine
    }

    /// What the code under test sees of the process.
    pub fn env(&self) -> Env {
        Env::new(Arc::new(self.clone()))
    }

    /// Runs `work` inside the process. Gives `None` if the process dies first.
    pub fn run<T, F>(&self, work: F) -> impl Future<Output = Option<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let (sender, result) = tokio::sync::oneshot::channel();
        self.spawn(Box::pin(async move {
            let _ = sender.send(work.await);
        }));
        async { result.await.ok() }
    }

    /// Ends the process at once. The machine closes its sockets.
    pub fn kill(&self) {
        let tasks = {
            let mut state = self.0.state.lock();
            state.dead = true;
            std::mem::take(&mut state.tasks)
        };
        self.0.network.close_all(self.machine());
        tasks.values().for_each(AbortHandle::abort);
    }

    /// Ends the process and silences its machine, so that peers are told nothing.
    pub fn cut_power(&self) {
        self.0.network.power_off(self.machine());
        self.kill();
    }

    /// Stops every task until [`Self::resume`], as SIGSTOP does.
    pub fn pause(&self) {
        self.0.state.lock().paused.get_or_insert_default();
    }

    /// Undoes [`Self::pause`].
    pub fn resume(&self) {
        let waiting = self.0.state.lock().paused.take();
        waiting.into_iter().flat_map(BTreeMap::into_values).for_each(Waker::wake);
    }

    /// Whether it has been killed.
    pub(crate) fn is_dead(&self) -> bool {
        self.0.state.lock().dead
    }

    /// How many tasks, threads and blocking jobs it has.
    pub(crate) fn task_count(&self) -> usize {
        self.0.state.lock().tasks.len()
    }

    /// What a dead process asks of the outside never happens.
    pub(crate) async fn halt_if_dead(&self) {
        if self.is_dead() {
            std::future::pending::<()>().await;
        }
    }
}

#[async_trait]
impl Host for Process {
    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn Stream>> {
        self.halt_if_dead().await;
        self.0.network.connect(self.0.machine.clone(), host.into(), port).await
    }

    async fn listen(&self, _host: &str, port: u16) -> io::Result<Box<dyn Listener>> {
        self.halt_if_dead().await;
        self.0.network.listen(self.0.machine.clone(), port)
    }

    fn spawn(&self, work: BoxFuture<'static, ()>) -> JoinHandle<()> {
        let id = {
            let mut state = self.0.state.lock();
            state.next_task += 1;
            state.next_task
        };
        let handle = tokio::spawn(Scheduled { process: self.clone(), id, work });
        let mut state = self.0.state.lock();
        if state.dead || handle.is_finished() {
            handle.abort();
        } else {
            state.tasks.insert(id, handle.abort_handle());
        }
        handle
    }

    fn spawn_thread(&self, _: &str, work: BoxFuture<'static, ()>) -> io::Result<JoinHandle<()>> {
        Ok(self.spawn(work))
    }

    fn spawn_blocking(&self, work: BoxFuture<'static, ()>) -> JoinHandle<()> {
        // A real blocking job cannot be cancelled, so the caller gets a handle to a stand-in.
        let job = self.spawn(work);
        self.spawn(Box::pin(async move {
            let _ = job.await;
        }))
    }

    fn random(&self) -> u64 {
        self.0.world.number(0..=u64::MAX)
    }

    fn unix_millis(&self) -> u64 {
        EPOCH_MS + self.0.world.elapsed().as_millis() as u64
    }
}

/// A task that runs only while its process does, and in an order that the seed shuffles.
struct Scheduled {
    process: Process,
    id: u64,
    work: BoxFuture<'static, ()>,
}

impl Future for Scheduled {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Self { process: Process(process), id, work } = self.get_mut();
        if let Some(waiting) = &mut process.state.lock().paused {
            waiting.insert(*id, context.waker().clone());
            return Poll::Pending;
        }
        process.world.note_poll(&process.machine);
        if process.world.one_in(4) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        // Tokio would keep the panic of a task that nobody awaits to itself.
        catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(context))).unwrap_or_else(|_| {
            process.world.fail(format_args!("a task of {} panicked", process.machine));
            Poll::Ready(())
        })
    }
}

impl Drop for Scheduled {
    fn drop(&mut self) {
        self.process.0.state.lock().tasks.remove(&self.id);
    }
}
