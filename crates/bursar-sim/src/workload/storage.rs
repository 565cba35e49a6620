//! Faults that strike one of a bookie's directories. The caller holds that bookie's turn.

use std::path::{Path, PathBuf};

use super::faults::{last, restart};
use crate::{BookieNode, BookieState, Call, Tear, World};

/// What a start needs of a directory's reserve. A new one has none yet.
const RESERVE_BYTES: u64 = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DirectoryFault {
    Failure,
    Retirement,
    Full,
    Wipe,
}

pub(super) async fn upset_directory(world: &World, fault: DirectoryFault, bookie: &BookieNode) {
    let root = world.pick(&bookie.roots());
    match fault {
        DirectoryFault::Failure => fail(world, bookie, root).await,
        DirectoryFault::Retirement => {
            if bookie.control().set_retiring(&root, true).await.is_ok() {
                world.record("retirement ordered", root.display());
            }
        }
        DirectoryFault::Full => fill(world, bookie, &root).await,
        DirectoryFault::Wipe => {
            bookie.cut_power(world.pick(&Tear::ALL));
            bookie.wipe(&root);
            restart(world, bookie).await;
        }
    }
}

async fn fail(world: &World, bookie: &BookieNode, root: PathBuf) {
    world.record("directory failed", root.display());
    let is_readable = world.one_in(2);
    let rule = bookie.drive().fail(move |call, path| {
        let is_read = matches!(call, Call::Look | Call::Read | Call::Scan);
        path.starts_with(&root) && !(is_readable && is_read)
    });
    last(world).await;
    last(world).await;
    if world.one_in(2) {
        bookie.kill()
    } else {
        bookie.cut_power(world.pick(&Tear::ALL))
    }
    rule.lift();
    restart(world, bookie).await;
}

async fn fill(world: &World, bookie: &BookieNode, root: &Path) {
    let drive = bookie.drive();
    let reserve_bytes = drive.bytes(|path| path.starts_with(root) && path.ends_with("RESERVE"));
    let rule = drive.fill(root);
    last(world).await;
    if reserve_bytes >= RESERVE_BYTES && world.one_in(3) {
        world.record("start on a full disk", bookie.machine());
        bookie.start().await;
    }
    last(world).await;
    rule.lift();
    if bookie.state() == BookieState::DiskFailed {
        world.fail(format_args!("{} took a full disk for a failed one", bookie.machine()));
    }
}
