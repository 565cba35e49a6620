//! Following open ledgers and reading around bookies, in each direction.

mod java_on_ours;
mod ours_on_java;

use bursar_interop::{Cluster, wait_until};

fn index_of(cluster: &Cluster, id: &str) -> usize {
    cluster.bookies.iter().position(|bookie| bookie.id() == id).expect("a member's id")
}

fn start_again(cluster: &mut Cluster, index: usize) {
    cluster.bookies[index].spawn();
    cluster.bookies[index].wait_until_serving();
    wait_until("the bookie registers", || cluster.registration(index).is_some());
}
