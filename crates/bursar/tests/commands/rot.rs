//! Bits are flipped in a stopped bookie's files. `BURSAR_ROT_SEEDS` says in how many ways.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bursar_interop::{Peer, Sample, wait_until};
use bursar_protocol::{EntryHeader, Status};
use fastrand::Rng;

use crate::support::Sandbox;

const DEFAULT_SEEDS: u64 = 3;
const RECORD_HEADER_BYTES: usize = 12;
const BATCH_HEADER_BYTES: usize = 40;
const BLOCK_BYTES: usize = 4096;
const FLIPS_OF_EACH_KIND: usize = 4;

/// A data file, and where in it the body of each sample is, by the sample's number.
struct Segment {
    path: PathBuf,
    bytes: Vec<u8>,
    bodies: BTreeMap<usize, Range<usize>>,
    flipped: Vec<usize>,
}

impl Segment {
    fn read(path: &Path, samples: &[Sample]) -> Self {
        let header = |body: &[u8]| body[..EntryHeader::BYTES].to_vec();
        let numbers = BTreeMap::from_iter(samples.iter().map(|s| header(&s.body)).zip(0..));
        let (bytes, mut bodies) = (fs::read(path).unwrap(), BTreeMap::new());
        let mut at = EntryHeader::BYTES;
        // A sample's payload starts with `<`.
        while let Some(skipped) = bytes[at..].iter().position(|&byte| byte == b'<') {
            let start = at + skipped - EntryHeader::BYTES;
            at += skipped + 1;
            if let Some(&number) = numbers.get(&header(&bytes[start..]))
                && bytes[start..].starts_with(&samples[number].body)
            {
                at = start + samples[number].body.len();
                bodies.insert(number, start..at);
            }
        }
        Self { path: path.to_owned(), bytes, bodies, flipped: Vec::new() }
    }

    fn flip(&mut self, range: Range<usize>, random: &mut Rng) {
        let at = random.usize(range);
        if !self.flipped.contains(&at) {
            self.bytes[at] ^= 1 << random.u8(..8);
            self.flipped.push(at);
        }
    }

    /// Hits records' headers, entries' headers, payloads, batches' headers and anything else.
    fn damage(&mut self, is_sealed: bool, random: &mut Rng) {
        let bodies = Vec::from_iter(self.bodies.values().cloned());
        let end = bodies.iter().map(|body| body.end).max().unwrap();
        let blocks = (0..end).step_by(BLOCK_BYTES);
        let batches = Vec::from_iter(blocks.filter(|&at| self.bytes[at..].starts_with(b"BursarB")));
        for _ in 0..FLIPS_OF_EACH_KIND {
            let [a, b, c] = [(); 3].map(|()| random.choice(&bodies).unwrap().clone());
            self.flip(a.start - RECORD_HEADER_BYTES..a.start, random);
            self.flip(b.start..b.start + EntryHeader::BYTES, random);
            self.flip(c, random);
            self.flip(0..end, random);
            let batch = *random.choice(&batches).unwrap();
            self.flip(batch..batch + BATCH_HEADER_BYTES, random);
        }
        if is_sealed {
            // Any of the footer's blocks: the index, the table of ledgers or the trailer.
            self.flip(end.next_multiple_of(BLOCK_BYTES)..self.bytes.len(), random);
        }
        fs::write(&self.path, &self.bytes).unwrap();
    }

    /// Whether the sample's body has been hit, or one of the `before` bytes ahead of it.
    fn has_hit(&self, number: usize, before: usize) -> bool {
        let body = &self.bodies[&number];
        self.flipped.iter().any(|at| (body.start - before..body.end).contains(at))
    }
}

#[test]
fn a_bookie_serves_every_undamaged_entry_and_no_damaged_one() {
    let seeds = std::env::var("BURSAR_ROT_SEEDS").map_or(DEFAULT_SEEDS, |n| n.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        rot(&mut Rng::with_seed(seed));
    }
}

fn rot(random: &mut Rng) {
    let sandbox = Sandbox::with_bookie();
    sandbox.set("memoryLimitMb", "16");
    let (bookie, port) = sandbox.bookie();
    let (mut peer, ledgers) = (Peer::connect(port), sandbox.ledgers(5));
    // Small entries are sorted when they are sealed, and large ones are left where they are.
    let samples =
        [Sample::rows(&ledgers[..3], 0..800, 2000), Sample::rows(&ledgers[3..4], 0..150, 40_000)];
    let samples = samples.concat();
    peer.add_all(&samples);
    // Damage to the very last write cannot be told from a power cut in the middle of it.
    peer.add_all(&Sample::rows(&ledgers[4..], 0..1, 10));
    wait_until("two segments are sealed", || sandbox.segments("ledgers").len() >= 2);
    drop(bookie);

    let read = |root| sandbox.segments(root).into_iter().map(|path| Segment::read(&path, &samples));
    let (mut sealed, mut journal): (Vec<_>, Vec<_>) =
        (read("ledgers").collect(), read("journal").collect());
    // A journal file that is used again still has the bytes of entries that have been sealed.
    for segment in &mut journal {
        segment.bodies.retain(|number, _| !sealed.iter().any(|s| s.bodies.contains_key(number)));
    }
    journal.retain(|segment| !segment.bodies.is_empty());
    assert!(!journal.is_empty());
    sealed.iter_mut().for_each(|segment| segment.damage(true, random));
    journal.iter_mut().for_each(|segment| segment.damage(false, random));

    // The second start finds what the first made of the damage.
    for start in 1..=2 {
        let (_bookie, port) = sandbox.bookie();
        let answers = Peer::connect(port).call_all(samples.iter().map(Sample::read));
        let mut errors = 0;
        for (number, (sample, answer)) in samples.iter().zip(answers).enumerate() {
            let holds_it = |segment: &&Segment| segment.bodies.contains_key(&number);
            let segment = sealed.iter().chain(&journal).find(holds_it).unwrap();
            let outcome = answer.entry().map(|body| body == sample.body);
            let is_right = match outcome {
                Ok(is_same) => is_same,
                Err(Status::Io | Status::Unknown) => segment.has_hit(number, RECORD_HEADER_BYTES),
                Err(_) => false,
            };
            let (Sample { ledger, entry, .. }, path) = (sample, segment.path.display());
            assert!(is_right, "start {start}: {ledger}:{entry} in {path} gives {outcome:?}");
            errors += usize::from(outcome.is_err());
        }
        assert!(errors >= FLIPS_OF_EACH_KIND, "the damage went unnoticed");
    }
}
