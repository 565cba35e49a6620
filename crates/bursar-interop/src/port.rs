use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::wait::PATIENCE;

/// Below the kernel's own picks, so that no outgoing connection takes a stopped server's port.
const CANDIDATES: Range<u16> = 20_000..32_000;

/// A loopback TCP port that stays ours while its server is down.
pub(crate) struct Port {
    pub(crate) address: SocketAddr,
    /// Other fixtures, in any process, pass over a number whose UDP port is bound.
    _claim: UdpSocket,
}

impl Port {
    pub(crate) fn reserve() -> Self {
        // Moving on keeps a finished test's last requests away from the next test's servers.
        static RESERVED: AtomicUsize = AtomicUsize::new(0);
        let start = std::process::id() as usize * 100 + RESERVED.fetch_add(1, Ordering::Relaxed);
        let mut numbers = CANDIDATES.cycle().skip(start % CANDIDATES.len()).take(CANDIDATES.len());
        let claim = |number| {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
            let claim = UdpSocket::bind(address).ok()?;
            TcpListener::bind(address).ok()?;
            Some(Self { address, _claim: claim })
        };
        numbers.find_map(claim).expect("a free loopback port")
    }

    pub(crate) fn connect(&self) -> io::Result<TcpStream> {
        let stream = TcpStream::connect(self.address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(stream)
    }
}
