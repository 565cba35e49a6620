//! The fixtures' own promises.

use std::net::TcpStream;

use bursar_interop::ZooKeeper;

#[test]
fn zookeeper_stops_and_comes_back_on_its_port() {
    let mut zookeeper = ZooKeeper::start();
    let address = zookeeper.address();
    zookeeper.stop();
    assert!(TcpStream::connect(address).is_err());
    zookeeper.restart();
    assert!(TcpStream::connect(address).is_ok());
}
