//! The choices that a seed makes before it starts. Each seed leaves out some kinds of work and
//! of fault, so that the rest reach states that the full mix would crowd out.

use std::time::Duration;

use bursar_metadata::Quorum;

use super::faults::Fault;
use crate::World;

#[derive(Debug)]
pub(super) struct Plan {
    pub bookies: usize,
    pub quorums: Vec<Quorum>,
    pub duration: Duration,
    pub clients: usize,
    /// In each client, as are the next three.
    pub writers: usize,
    pub readers: usize,
    pub recoverers: usize,
    pub deleters: usize,
    pub max_entry_bytes: usize,
    /// Whether a few entries are larger than a socket's buffer and a segment.
    pub has_huge_entries: bool,
    pub client_memory_bytes: usize,
    pub request_timeout: Duration,
    pub faults: Vec<Fault>,
    pub faults_at_once: usize,
    /// The longest wait between one fault and the next.
    pub calm_ms: u64,
}

impl Plan {
    pub fn new(world: &World) -> Self {
        let bookies = world.pick(&[1, 2, 3, 3, 4, 4, 4, 5, 5, 6]);
        // Higher of two draws: most ledgers should have room for a failure.
        let up_to = |most: usize| world.size(1..=most).max(world.size(1..=most));
        let quorum = |_| {
            let spares = world.pick(&[0, 1, 1, 2]).min(bookies - 1);
            let ensemble = up_to(bookies - spares);
            let write = up_to(ensemble);
            Quorum { ensemble, write, ack: up_to(write) }
        };
        let quorums: Vec<_> = (0..world.size(1..=2)).map(quorum).collect();
        // No promise covers damage to an entry's only copy.
        let survives_damage = quorums.iter().all(|quorum| quorum.ack >= 2);
        let mut faults = Fault::ALL.to_vec();
        faults.retain(|fault| world.one_in(2) && (survives_damage || !fault.destroys_data()));
        Self {
            bookies,
            quorums,
            duration: world.millis(2000..=20_000),
            clients: world.size(1..=3),
            writers: world.size(1..=2),
            readers: world.size(0..=1),
            recoverers: world.size(0..=2),
            deleters: world.size(0..=2),
            max_entry_bytes: world.pick(&[16, 500, 500, 6000, 6000, 70_000]),
            has_huge_entries: world.one_in(8),
            client_memory_bytes: world.pick(&[32 << 10, 1 << 20, 64 << 20]),
            request_timeout: Duration::from_millis(world.pick(&[300, 1500, 5000])),
            faults_at_once: if faults.is_empty() { 0 } else { world.size(1..=4) },
            faults,
            calm_ms: world.pick(&[50, 300, 1500]),
        }
    }
}
