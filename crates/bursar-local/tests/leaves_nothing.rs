//! Alone in its process, since it counts the process's threads and open files.
#![cfg(target_os = "linux")]

use std::fs;
use std::time::Duration;

use bursar_local::Cluster;

/// Threads, and files and sockets.
fn resources() -> [usize; 2] {
    ["/proc/self/task", "/proc/self/fd"].map(|dir| fs::read_dir(dir).unwrap().count())
}

#[test]
fn no_directory_thread_or_socket_outlives_a_cluster() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_keep_alive(Duration::ZERO)
        .build()
        .unwrap();
    let before = resources();
    for is_stopped in [true, false] {
        runtime.block_on(async {
            let mut cluster = Cluster::start(3).await.unwrap();
            let client = cluster.client().await.unwrap();
            let writer = client.create().await.unwrap();
            for _ in 0..50 {
                writer.send([7; 100_000]).await.unwrap();
            }
            writer.close().await.unwrap();
            cluster.restart(0).await.unwrap();
            cluster.kill(1).await;
            client.close().await;
            drop(client);
            assert!(resources()[0] > before[0] && resources()[1] > before[1]);

            let directory = cluster.directory().to_owned();
            if is_stopped {
                cluster.stop().await
            } else {
                drop(cluster)
            }
            assert!(!directory.exists());
            // A thread is still listed for a moment after its work has ended.
            let settled = tokio::time::timeout(Duration::from_secs(30), async {
                while resources() != before {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            });
            assert!(settled.await.is_ok(), "{before:?} grew to {:?}", resources());
        });
    }
}
