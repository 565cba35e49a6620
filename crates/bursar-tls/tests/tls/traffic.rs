use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Site, join, join_by_pipe_of};

#[tokio::test]
async fn bytes_arrive_intact_whatever_the_sizes_of_writes_pipe_and_reads() {
    let site = Site::new();
    let (client, server) = (site.client(), site.server());
    let sent: Vec<u8> = (0..300_000_u32).map(|index| (index % 251) as u8).collect();
    for pipe_bytes in [999, 16_406, 1 << 20] {
        for write_bytes in [100, 16_384, sent.len()] {
            for read_bytes in [100, 4096, 8192, 16_385, 1 << 18] {
                let (near, far) = join_by_pipe_of(pipe_bytes, &client, &server).await;
                let (mut near, mut far) = (near.unwrap(), far.unwrap());
                let write = async {
                    for chunk in sent.chunks(write_bytes) {
                        near.write_all(chunk).await.unwrap();
                    }
                    near.shutdown().await.unwrap();
                };
                let read = async {
                    let (mut received, mut buffer) = (Vec::new(), vec![0; read_bytes]);
                    while let len @ 1.. = far.read(&mut buffer).await.unwrap() {
                        received.extend_from_slice(&buffer[..len]);
                    }
                    received
                };
                let ((), received) = tokio::join!(write, read);
                assert!(received == sent, "{pipe_bytes}, {write_bytes}, {read_bytes}");
            }
        }
    }
}

#[tokio::test]
async fn one_read_fills_its_buffer_from_many_records() {
    let site = Site::new();
    let (near, far) = join(&site.client(), &site.server()).await;
    let mut near = near.unwrap();
    near.write_all(&[7; 200_000]).await.unwrap();
    near.flush().await.unwrap();
    assert_eq!(far.unwrap().read(&mut [0; 150_000]).await.unwrap(), 150_000);
}
