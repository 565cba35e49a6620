//! The fixtures' own promises.

use std::fs;
use std::net::TcpStream;

use bursar_interop::{Cluster, Kind, ZooKeeper};

#[test]
fn zookeeper_stops_and_comes_back_on_its_port() {
    let mut zookeeper = ZooKeeper::start();
    let address = zookeeper.address();
    zookeeper.stop();
    assert!(TcpStream::connect(address).is_err());
    zookeeper.restart();
    assert!(TcpStream::connect(address).is_ok());
}

#[test]
fn servers_listen_on_loopback_only() {
    const LISTENING: &str = "0A";
    let cluster = Cluster::running(&[Kind::Bursar, Kind::Java]);
    let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = sockets.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    let listeners: Vec<_> = rows.filter(|row| row[3] == LISTENING).map(|row| row[1]).collect();
    let bookies = cluster.bookies.iter().map(|bookie| bookie.address());
    for address in bookies.chain([ZooKeeper::shared().address()]) {
        let loopback = format!("0100007F:{:04X}", address.port());
        assert!(listeners.contains(&loopback.as_str()), "{address} is not among {listeners:?}");
    }
}
