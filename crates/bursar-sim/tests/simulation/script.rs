//! What scripted tests share.

use std::pin::pin;
use std::time::Duration;

use bursar_metadata::{LedgerMetadata, LedgerState};
use bursar_protocol::{EntryId, LedgerId, Op};
use bursar_sim::{
    Append, BookieNode, Call, Cluster, Frame, Layout, Rule, Tracer, World, Writer, simulate,
};
use futures::{FutureExt, StreamExt};
use tokio::time::{sleep, timeout};

/// Each script runs under this many schedules, latencies and layouts.
const SEEDS: u64 = 4;

/// Plays `script` on clusters of `bookies`, and audits each afterwards.
pub fn play(bookies: usize, script: impl AsyncFn(&Cluster)) {
    play_on(bookies, |layout| layout, script);
}

/// [`play`], with some of the layout fixed.
pub fn play_on(bookies: usize, adjust: fn(Layout) -> Layout, script: impl AsyncFn(&Cluster)) {
    play_seeds(SEEDS, bookies, adjust, script);
}

/// [`play_on`] under one seed, for a long script that fixes all that matters of the layout.
pub fn play_once(
    bookies: usize,
    adjust: impl Fn(Layout) -> Layout,
    script: impl AsyncFn(&Cluster),
) {
    play_seeds(1, bookies, adjust, script);
}

fn play_seeds(
    seeds: u64,
    bookies: usize,
    adjust: impl Fn(Layout) -> Layout,
    script: impl AsyncFn(&Cluster),
) {
    for_seeds(seeds, async |world| {
        let layouts: Vec<_> = (0..bookies).map(|_| adjust(Layout::random(&world))).collect();
        let cluster = Cluster::start(&world, layouts).await;
        script(&cluster).await;
        cluster.audit().await;
    });
}

pub fn for_each_seed(story: impl AsyncFn(World)) {
    for_seeds(SEEDS, story);
}

/// Set `TRACE` to see the events of a failing test.
fn for_seeds(seeds: u64, story: impl AsyncFn(World)) {
    for seed in 0..seeds {
        println!("seed {seed}");
        let print = Box::new(|line: &str| println!("{line}")) as Tracer;
        let outcome = simulate(seed, std::env::var_os("TRACE").map(|_| print), &story);
        outcome.unwrap_or_else(|failure| panic!("{failure}"));
    }
}

/// Stalls a bookie's disk from its `step`th change on, counting from 1.
pub fn stall_at_step(bookie: &BookieNode, step: usize) -> Rule {
    let mut changes = 0;
    bookie.drive().stall(move |call, _| {
        changes += usize::from(!matches!(call, Call::Look | Call::Read | Call::Scan));
        changes >= step
    })
}

/// Lets all happen that can without a timeout. Simulated time costs nothing.
pub async fn settle() {
    sleep(Duration::from_millis(500)).await;
}

/// Waits for what background work should bring about within two minutes.
pub async fn until(what: &str, mut has_happened: impl AsyncFnMut() -> bool) {
    let polls = async {
        while !has_happened().await {
            sleep(Duration::from_millis(250)).await;
        }
    };
    timeout(Duration::from_secs(120), polls).await.unwrap_or_else(|_| panic!("never: {what}"));
}

/// Gives background work several turns to do what it must not.
pub async fn linger() {
    sleep(Duration::from_secs(12)).await;
}

/// Whether `call` is still waiting once all else has settled.
pub async fn is_stuck(call: impl Future) -> bool {
    settle().await;
    pin!(call).now_or_never().is_none()
}

/// Awaits a call that must not wait for any request to time out.
pub async fn promptly<T>(call: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(3), call).await.expect("the call waited for a timeout")
}

pub async fn stored(cluster: &Cluster, ledger: LedgerId) -> LedgerMetadata {
    cluster.metadata().ledger_up_to_date(ledger).await.unwrap().expect("the ledger exists").value
}

/// Changes the ledger's metadata behind every client's back.
pub async fn rewrite(
    cluster: &Cluster,
    ledger: LedgerId,
    change: impl FnOnce(&mut LedgerMetadata),
) {
    let mut found = cluster.metadata().ledger_up_to_date(ledger).await.unwrap().unwrap();
    change(&mut found.value);
    cluster.metadata().update_ledger(&found.value, found.version).await.unwrap();
}

/// Waits until the ledger's metadata, or the lack of it, passes `test`.
pub async fn until_stored(
    cluster: &Cluster,
    ledger: LedgerId,
    test: impl Fn(Option<&LedgerMetadata>) -> bool,
) {
    let mut changes = cluster.metadata().watch_ledger(ledger);
    while !test(changes.next().await.unwrap().unwrap().as_ref().map(|it| &it.value)) {}
}

pub async fn until_replaced(cluster: &Cluster, ledger: LedgerId, bookie: &BookieNode) {
    until_stored(cluster, ledger, |it| {
        !it.unwrap().last_fragment().ensemble.contains(&bookie.id())
    })
    .await;
}

/// The members of the ledger's last ensemble, in order.
pub async fn ensemble<const E: usize>(cluster: &Cluster, ledger: LedgerId) -> [BookieNode; E] {
    let metadata = stored(cluster, ledger).await;
    std::array::from_fn(|index| cluster.bookie(&metadata.last_fragment().ensemble[index]).clone())
}

/// The bookies that no fragment of the ledger names.
pub async fn spares(cluster: &Cluster, ledger: LedgerId) -> Vec<BookieNode> {
    let fragments = stored(cluster, ledger).await.fragments;
    let is_named =
        |bookie: &BookieNode| fragments.iter().any(|it| it.ensemble.contains(&bookie.id()));
    cluster.bookies().iter().filter(|bookie| !is_named(bookie)).cloned().collect()
}

pub fn last_entry(metadata: &LedgerMetadata) -> Option<EntryId> {
    match metadata.state {
        LedgerState::Closed { last_entry, .. } => last_entry,
        state => panic!("the ledger is {state:?}"),
    }
}

/// Sends `count` small entries without waiting for any.
pub async fn send(writer: &mut Writer, count: usize) -> Vec<Append> {
    let mut appends = Vec::new();
    for _ in 0..count {
        appends.push(writer.send(100).await.unwrap());
    }
    appends
}

pub async fn all_succeed(appends: Vec<Append>) {
    for append in appends {
        append.await.unwrap();
    }
}

/// Narrows a rule to the frames to and from one bookie.
pub fn at<F: Fn(&Frame<'_>) -> bool + Send + 'static>(
    bookie: &BookieNode,
    matches: F,
) -> impl FnMut(&Frame<'_>) -> bool + Send + use<F> {
    let machine = bookie.machine().to_owned();
    move |frame| frame.bookie == machine && matches(frame)
}

pub fn is_add(frame: &Frame<'_>) -> bool {
    frame.add().is_some()
}

/// Keeps an idle writer from telling bookies its LAC, so that recovery has to find the tail.
pub fn hide_lac(cluster: &Cluster) -> Rule {
    cluster.network().discard(|frame| matches!(frame.op(), Some(Op::WriteLac { .. })))
}

pub fn stall_journal_syncs(bookie: &BookieNode) -> Rule {
    bookie.drive().stall(|call, path| call == Call::Sync && Layout::is_journal(path))
}
