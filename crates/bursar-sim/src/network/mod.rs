//! An in-memory TCP network that understands BookKeeper's frames.
//!
//! Bytes on one connection arrive in order or not at all. Only a rule can drop a single frame,
//! or set it aside while later ones pass, as a peer that loses or reorders requests would.

mod connection;
mod frame;
mod socket;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bursar_protocol::{DEFAULT_MAX_FRAME_BYTES, frame_len};
use bursar_runtime::{Listener, Stream};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::connection::{Connection, Side};
pub use self::frame::{Frame, Message};
use self::socket::{Port, Socket};
use crate::check::WireChecker;
use crate::rule::Strikes;
use crate::{Rule, World};

/// How long the kernel keeps trying to connect, and how often.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(127);
const CONNECT_RETRY: Duration = Duration::from_secs(1);

type Machine = Arc<str>;

/// A cheap handle to the network.
#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

struct State {
    world: World,
    checker: Arc<WireChecker>,
    latency_ms: u64,
    buffer_bytes: usize,
    links: Links,
    ports: BTreeMap<(Machine, u16), Backlog>,
    connections: BTreeMap<u64, Connection>,
    filters: BTreeMap<u64, Filter>,
    last_id: u64,
}

/// What is wrong between machines.
#[derive(Default)]
struct Links {
    powered_off: BTreeSet<Machine>,
    /// From and to, by the id of the rule.
    blocked: BTreeMap<u64, (Machine, Machine)>,
    /// From, to, and the time that each frame takes.
    slow: BTreeMap<u64, (Machine, Machine, Duration)>,
}

impl Links {
    fn carries(&self, from: &str, to: &str) -> bool {
        !self.powered_off.contains(from)
            && !self.powered_off.contains(to)
            && !self.blocked.values().any(|link| (&*link.0, &*link.1) == (from, to))
    }

    fn time_per_frame(&self, from: &str, to: &str) -> Duration {
        let on_link = self.slow.values().filter(|link| (&*link.0, &*link.1) == (from, to));
        on_link.map(|link| link.2).sum()
    }
}

/// Connections waiting to be accepted.
#[derive(Default)]
struct Backlog {
    listener: u64,
    waiting: VecDeque<u64>,
    waker: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Watch,
    Hold,
    Discard,
    Halve,
}

struct Filter {
    action: Action,
    matches: Box<dyn FnMut(&Frame<'_>) -> bool + Send>,
    strikes: Strikes,
    held: Vec<(u64, Side, Bytes)>,
}

impl Network {
    /// The seed picks the latency and the size of the sockets' buffers.
    pub(crate) fn new(world: &World, checker: Arc<WireChecker>) -> Self {
        Self(Arc::new(Mutex::new(State {
            world: world.clone(),
            checker,
            latency_ms: world.pick(&[0, 1, 2, 5]),
            buffer_bytes: world.pick(&[4 << 10, 32 << 10, 256 << 10]),
            links: Links::default(),
            ports: BTreeMap::new(),
            connections: BTreeMap::new(),
            filters: BTreeMap::new(),
            last_id: 0,
        })))
    }

    /// Counts matching frames as they are sent, and lets them pass.
    pub fn watch(&self, matches: impl FnMut(&Frame<'_>) -> bool + Send + 'static) -> Rule {
        self.filter(Action::Watch, Box::new(matches))
    }

    /// Sets matching frames aside until the rule is lifted. Other frames overtake them.
    pub fn hold(&self, matches: impl FnMut(&Frame<'_>) -> bool + Send + 'static) -> Rule {
        self.filter(Action::Hold, Box::new(matches))
    }

    /// Loses matching frames.
    pub fn discard(&self, matches: impl FnMut(&Frame<'_>) -> bool + Send + 'static) -> Rule {
        self.filter(Action::Discard, Box::new(matches))
    }

    /// Lets only the first half of matching frames arrive. Nothing may follow on that connection.
    pub fn halve(&self, matches: impl FnMut(&Frame<'_>) -> bool + Send + 'static) -> Rule {
        self.filter(Action::Halve, Box::new(matches))
    }

    fn filter(&self, action: Action, matches: Box<dyn FnMut(&Frame<'_>) -> bool + Send>) -> Rule {
        self.rule(|state, id, strikes| {
            state.filters.insert(id, Filter { action, matches, strikes, held: Vec::new() });
        })
    }

    /// Lets nothing pass from one machine to another. Connections stall, but stay open.
    pub fn block(&self, from: &str, to: &str) -> Rule {
        self.rule(|state, id, _| {
            state.links.blocked.insert(id, (from.into(), to.into()));
        })
    }

    /// Lets one frame pass from one machine to another per `time_per_frame`.
    pub fn slow(&self, from: &str, to: &str, time_per_frame: Duration) -> Rule {
        self.rule(|state, id, _| {
            state.links.slow.insert(id, (from.into(), to.into(), time_per_frame));
        })
    }

    fn rule(&self, install: impl FnOnce(&mut State, u64, Strikes)) -> Rule {
        let mut state = self.0.lock();
        let (id, strikes, network) = (state.next_id(), Strikes::default(), self.clone());
        install(&mut state, id, strikes.clone());
        Rule::new(strikes, move || network.0.lock().lift(id))
    }

    /// Resets every connection between two machines, losing what was on its way.
    pub fn cut(&self, client: &str, bookie: &str) {
        let state = &mut *self.0.lock();
        for connection in state.connections.values_mut() {
            if connection.route(Side::Client) == (client, bookie) {
                state.world.record("connection cut", format_args!("{client} to {bookie}"));
                connection.reset();
            }
        }
    }

    /// How many sockets a machine has open.
    pub(crate) fn socket_count(&self, machine: &str) -> usize {
        self.0.lock().open_sockets(machine).len()
    }

    pub(crate) fn power_on(&self, machine: &str) {
        let mut state = self.0.lock();
        state.links.powered_off.remove(machine);
        state.connections.values_mut().for_each(Connection::wake);
    }

    pub(crate) fn power_off(&self, machine: &str) {
        let mut state = self.0.lock();
        state.links.powered_off.insert(machine.into());
        for (id, side) in state.open_sockets(machine) {
            state.end(id, |connection| connection.vanish(side));
        }
    }

    /// Closes a machine's ports and sockets, as its kernel does when the process dies.
    pub(crate) fn close_all(&self, machine: &str) {
        let mut state = self.0.lock();
        state.ports.retain(|(owner, _), _| &**owner != machine);
        for (id, side) in state.open_sockets(machine) {
            state.end(id, |connection| connection.close(side));
        }
    }

    pub(crate) fn listen(&self, machine: Machine, port: u16) -> io::Result<Box<dyn Listener>> {
        let mut state = self.0.lock();
        let listener = state.next_id();
        let address = (machine, if port == 0 { 32_768 | listener as u16 } else { port });
        if state.ports.contains_key(&address) {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        state.ports.insert(address.clone(), Backlog { listener, ..Backlog::default() });
        Ok(Box::new(Port { network: self.clone(), address, listener }))
    }

    pub(crate) async fn connect(
        &self,
        from: Machine,
        to: Machine,
        port: u16,
    ) -> io::Result<Box<dyn Stream>> {
        let (world, latency_ms) = {
            let state = self.0.lock();
            (state.world.clone(), state.latency_ms)
        };
        world.take_time(2 * latency_ms).await;
        let started = Instant::now();
        while !self.joins(&from, &to) {
            if started.elapsed() >= CONNECT_TIMEOUT {
                return Err(io::ErrorKind::TimedOut.into());
            }
            sleep(CONNECT_RETRY).await;
        }
        let mut state = self.0.lock();
        let id = state.next_id();
        let Some(backlog) = state.ports.get_mut(&(to.clone(), port)) else {
            world.trace(format_args!("{from} is refused by {to}"));
            return Err(io::ErrorKind::ConnectionRefused.into());
        };
        backlog.waiting.push_back(id);
        backlog.waker.take().into_iter().for_each(Waker::wake);
        world.trace(format_args!("{from} connects to {to}"));
        state.connections.insert(id, Connection::new(from, to));
        Ok(Box::new(Socket::new(self.clone(), id, Side::Client)))
    }

    fn joins(&self, one: &str, other: &str) -> bool {
        let links = &self.0.lock().links;
        links.carries(one, other) && links.carries(other, one)
    }
}

impl State {
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn open_sockets(&self, machine: &str) -> Vec<(u64, Side)> {
        let ends = self.connections.iter().flat_map(|(id, connection)| {
            [Side::Client, Side::Bookie]
                .into_iter()
                .filter(|side| connection.is_open(*side) && connection.route(*side).0 == machine)
                .map(|side| (*id, side))
        });
        ends.collect()
    }

    /// Ends one side of a connection, and forgets the connection once both have ended.
    fn end(&mut self, id: u64, end: impl FnOnce(&mut Connection)) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        end(connection);
        if !connection.is_open(Side::Client) && !connection.is_open(Side::Bookie) {
            self.connections.remove(&id);
        }
    }

    fn lift(&mut self, rule: u64) {
        self.links.blocked.remove(&rule);
        if let Some((from, to, _)) = self.links.slow.remove(&rule) {
            self.connections.values_mut().for_each(|connection| connection.hurry(&from, &to));
        }
        for (id, sender, bytes) in self.filters.remove(&rule).into_iter().flat_map(|it| it.held) {
            self.forward(id, sender, bytes);
        }
        self.connections.values_mut().for_each(Connection::wake);
    }

    /// Takes bytes from a socket, and sends on each frame that they complete.
    fn send(&mut self, id: u64, sender: Side, bytes: &[u8]) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let unframed = &mut connection.outgoing(sender).unframed;
        unframed.extend_from_slice(bytes);
        let mut frames = Vec::new();
        loop {
            match frame_len(unframed, DEFAULT_MAX_FRAME_BYTES) {
                Ok(Some(len)) if len <= unframed.len() => frames.push(unframed.split_to(len)),
                Ok(_) => break,
                Err(error) => return self.world.fail(format_args!("a bad frame is sent: {error}")),
            }
        }
        for frame in frames {
            self.filter(id, sender, frame.freeze());
        }
    }

    fn filter(&mut self, id: u64, sender: Side, bytes: Bytes) {
        let frame = match self.connections[&id].decode(sender, &bytes) {
            Ok(frame) => frame,
            Err(error) => return self.world.fail(format_args!("a bad frame is sent: {error}")),
        };
        self.world.trace(format_args!("{frame}"));
        if let Message::Response(response) = &frame.message {
            self.checker.response(id, frame.bookie, response);
        }
        let (mut stopped, mut halved) = (false, false);
        for filter in self.filters.values_mut() {
            if (stopped && filter.action != Action::Watch) || !(filter.matches)(&frame) {
                continue;
            }
            filter.strikes.update(|count| *count += 1);
            match filter.action {
                Action::Watch => continue,
                Action::Hold => {
                    self.world.record("frame held", frame);
                    filter.held.push((id, sender, bytes.clone()));
                }
                Action::Discard => self.world.record("frame lost", frame),
                Action::Halve => halved = true,
            }
            stopped = true;
        }
        if halved && let Some(connection) = self.connections.get_mut(&id) {
            let half = bytes.slice(..bytes.len() / 2);
            connection.outgoing(sender).push(half, Duration::ZERO, Duration::ZERO);
        } else if !stopped {
            self.forward(id, sender, bytes);
        }
    }

    /// Puts a frame on its way, now and then in two pieces.
    fn forward(&mut self, id: u64, sender: Side, mut bytes: Bytes) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if let Ok(Frame { bookie, message: Message::Request(request), .. }) =
            connection.decode(sender, &bytes)
        {
            self.checker.request(id, bookie, &request);
        }
        let (from, to) = connection.route(sender);
        let slowness = self.links.time_per_frame(from, to);
        let pipe = connection.outgoing(sender);
        if self.world.one_in(8) {
            let piece = bytes.split_to(self.world.size(1..=bytes.len() - 1));
            pipe.push(piece, self.world.millis(0..=self.latency_ms), Duration::ZERO);
        }
        pipe.push(bytes, self.world.millis(0..=self.latency_ms), slowness);
    }
}
