//! Metadata sessions that expire, and a metadata server that goes away for a while.

use bursar_sim::BookieState;
use futures::StreamExt;

use crate::probe::*;
use crate::script::*;
use crate::stock::*;

#[test]
fn a_bookie_registers_again_and_goes_on_collecting_after_its_session_expires() {
    play_on(1, single, async |cluster| {
        let (bookie, ledger) = (&cluster.bookies()[0], stocked_ledger(cluster, 1, 100).await);
        bookie.link().set_disconnected(true);
        bookie.link().expire_session();
        linger().await;
        assert_eq!(cluster.metadata().writable_bookies().await.unwrap(), []);
        bookie.link().set_disconnected(false);

        until_registered(cluster, true).await;
        cluster.delete(ledger).await;
        until_read(&Probe::new(cluster), ledger, 0, NO_LEDGER).await;
        assert_eq!(bookie.state(), BookieState::Serving);
    });
}

#[test]
fn a_client_writes_on_and_its_watches_return_after_its_session_expires() {
    play(2, async |cluster| {
        let (client, late) = (cluster.client().await, &cluster.bookies()[1]);
        late.stop().await;
        let mut writer = client.create(1, 1, 1).await.unwrap();
        writer.append(100).await.unwrap();
        let mut changes = client.metadata().watch_ledger(writer.id());
        changes.next().await.unwrap().unwrap();
        let mut registry = client.metadata().watch_bookies();
        assert_eq!(registry.next().await.unwrap().unwrap().writable.len(), 1);

        client.link().set_disconnected(true);
        client.link().expire_session();
        writer.append(100).await.unwrap();
        client.link().set_disconnected(false);
        settle().await;

        late.start().await;
        while !registry.next().await.unwrap().is_ok_and(|it| it.writable.len() == 2) {}
        let closed = writer.close().await.unwrap();
        while !changes.next().await.unwrap().is_ok_and(|it| it.unwrap().value == closed) {}
        client.create(2, 2, 2).await.unwrap().append(100).await.unwrap();
    });
}
