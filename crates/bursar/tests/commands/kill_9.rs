//! A bookie under full load is killed again and again. `BURSAR_KILLS` says how often.

use std::io::{BufReader, Write};
use std::ops::Range;
use std::sync::mpsc::sync_channel;
use std::thread;

use bursar_protocol::{EntryHeader, MasterKey, Op, Reply, Request, Response, Status, Wire};
use bursar_runtime::HashSet;
use fastrand::Rng;
use rustix::process::Signal;

use crate::support::{Process, Sandbox, connect, next_frame};

const DEFAULT_KILLS: u64 = 4;
const LEDGERS: u64 = 64;
const CONNECTIONS: u64 = 2;
/// A kill comes after up to this many acknowledgements on one connection.
const MAX_ACKS: usize = 2000;
const WINDOW: usize = 1000;
const MAX_PAYLOAD: usize = 1 << 20;

/// Entry `n` of the load is entry `n / LEDGERS` of ledger `n % LEDGERS`.
struct Load {
    ledgers: Vec<u64>,
    noise: Vec<u8>,
}

impl Load {
    fn ids(&self, number: u64) -> (u64, u64) {
        (self.ledgers[(number % LEDGERS) as usize], number / LEDGERS)
    }

    fn number(&self, ledger: u64, entry: u64) -> u64 {
        entry * LEDGERS + self.ledgers.iter().position(|&id| id == ledger).unwrap() as u64
    }

    fn body(&self, number: u64) -> Vec<u8> {
        let mut random = Rng::with_seed(number);
        let most = match random.u32(..1000) {
            0 => MAX_PAYLOAD,
            1..30 => 64 << 10,
            30..100 => 0,
            _ => 2000,
        };
        let payload = &self.noise[random.usize(..MAX_PAYLOAD)..][..random.usize(..=most)];
        let (ledger, entry) = self.ids(number);
        let header = EntryHeader { ledger, entry, lac: None, ledger_bytes: 0 };
        [&header.to_bytes(), payload].concat()
    }

    /// Adds every `CONNECTIONS`th entry from `first` until the bookie dies, which it sees to after
    /// `kill_after` acknowledgements. Returns the end of what it sent, and what was acknowledged.
    fn add(&self, bookie: &Process, port: u16, first: u64, kill_after: usize) -> (u64, Vec<u64>) {
        let mut socket = connect(port);
        let mut replies = BufReader::new(socket.try_clone().unwrap());
        let (window, in_flight) = sync_channel(WINDOW);
        let key = MasterKey::from_password(b"");
        thread::scope(|scope| {
            let sender = scope.spawn(move || {
                let mut numbers = (first..).step_by(CONNECTIONS as usize);
                let unsent = numbers.find(|&number| {
                    let ((ledger, entry), body) = (self.ids(number), &self.body(number));
                    let (recovery, deferred_sync) = (false, false);
                    let op = Op::Add { ledger, entry, key, body, recovery, deferred_sync };
                    window.send(()).is_err() || socket.write_all(&frame(first, op)).is_err()
                });
                unsent.unwrap() + 1
            });
            let mut acknowledged = Vec::new();
            while let Some(frame) = next_frame(&mut replies) {
                let response = Response::decode(&frame).unwrap();
                let (Status::Ok, Reply::Add { ledger, entry }) = (response.status, response.reply)
                else {
                    bookie.signal(Signal::KILL);
                    panic!("an add got {response:?}");
                };
                acknowledged.push(self.number(ledger, entry));
                in_flight.recv().unwrap();
                if acknowledged.len() == kill_after {
                    bookie.signal(Signal::KILL);
                }
            }
            drop(in_flight);
            (sender.join().unwrap(), acknowledged)
        })
    }

    /// Acknowledged entries must be whole. The others may be absent instead.
    fn verify(&self, port: u16, numbers: Range<u64>, acknowledged: &HashSet<u64>) {
        let mut socket = connect(port);
        let mut replies = BufReader::new(socket.try_clone().unwrap());
        for chunk in Vec::from_iter(numbers).chunks(500) {
            let read = |&number| {
                let (ledger, entry) = self.ids(number);
                frame(0, Op::Read { ledger, entry: Some(entry), fence: None })
            };
            socket.write_all(&chunk.iter().flat_map(read).collect::<Vec<_>>()).unwrap();
            let mut unanswered: HashSet<u64> = chunk.iter().copied().collect();
            while !unanswered.is_empty() {
                let frame = next_frame(&mut replies).expect("the bookie answers every read");
                let Response { status, reply, .. } = Response::decode(&frame).unwrap();
                let Reply::Read { ledger, entry: Some(entry), body, .. } = reply else {
                    panic!("a read got {reply:?}");
                };
                let number = self.number(ledger, entry);
                assert!(unanswered.remove(&number));
                let is_right = match status {
                    Status::Ok => body == self.body(number),
                    Status::NoEntry | Status::NoLedger => !acknowledged.contains(&number),
                    _ => false,
                };
                assert!(is_right, "entry {entry} of ledger {ledger} is wrong or lost: {status:?}");
            }
        }
    }
}

/// In version 2 if `parity` is even, and otherwise in version 3.
fn frame(parity: u64, op: Op<'_>) -> Vec<u8> {
    let wire = [Wire::V2 { version: 2 }, Wire::V3 { txn: 0 }][parity as usize % 2];
    let mut frame = Vec::new();
    Request { wire, high_priority: false, op }.encode(&mut frame);
    frame
}

#[test]
fn every_acknowledged_entry_survives() {
    let kills = std::env::var("BURSAR_KILLS").map_or(DEFAULT_KILLS, |kills| kills.parse().unwrap());
    let sandbox = Sandbox::new();
    sandbox.configure_bookie();
    let mut random = Rng::with_seed(9);
    let mut noise = vec![0; 2 * MAX_PAYLOAD];
    random.fill(&mut noise);
    let (mut bookie, mut port) = sandbox.bookie();
    let load = &Load { ledgers: sandbox.ledgers(LEDGERS as usize), noise };

    let (mut end, mut acknowledged) = (0, HashSet::default());
    for kill in 0..kills {
        let (start, kill_after, victim) = (end, random.usize(1..=MAX_ACKS), &bookie);
        let connections = thread::scope(|scope| {
            let add = |n| scope.spawn(move || load.add(victim, port, start + n, kill_after));
            let threads: Vec<_> = (0..CONNECTIONS).map(add).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<_>>()
        });
        let was_killed = connections.iter().any(|(_, acks)| acks.len() >= kill_after);
        assert!(was_killed, "the bookie closed its connections by itself");
        for (sent_end, acks) in connections {
            end = end.max(sent_end);
            acknowledged.extend(acks);
        }
        assert_eq!(bookie.exit_code(), None);

        (bookie, port) = sandbox.bookie();
        // Every other time, the load and the next kill meet a bookie that has only just recovered.
        if kill % 2 == 0 {
            load.verify(port, start..end, &acknowledged);
        }
    }
    load.verify(port, 0..end, &acknowledged);
    println!("{} acknowledged entries survived {kills} kills", acknowledged.len());
}
