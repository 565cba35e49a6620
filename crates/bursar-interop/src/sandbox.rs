//! One process group and one directory hold all that the fixtures start and write.
//!
//! Destructors do not run for statics or after a signal, so a janitor process clears both as soon
//! as this process has gone, however it went.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

/// Waits for its standard input to close. The second `rm` is for a file made by a dying process.
const JANITOR: &str = r#"read -r _; kill -s KILL -- "-$1"
    umount --lazy "$2"/*/mount 2>/dev/null
    rm -rf "$2" 2>/dev/null || { sleep 1; rm -rf "$2"; }"#;

struct Sandbox {
    group_leader: Child,
    _janitor: Child,
    directory: PathBuf,
}

static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| {
    let directory = TempDir::with_prefix("bursar-interop-").expect("a temporary directory").keep();
    let group_leader =
        Command::new("sleep").arg("infinity").process_group(0).spawn().expect("sleep starts");
    let janitor = Command::new("sh")
        .args(["-c", JANITOR, "janitor", &group_leader.id().to_string()])
        .arg(&directory)
        .stdin(Stdio::piped())
        .process_group(0)
        .spawn()
        .expect("sh starts");
    Sandbox { group_leader, _janitor: janitor, directory }
});

/// Makes sure that `command` will not outlive this process.
pub(crate) fn confine(command: &mut Command) -> &mut Command {
    command.process_group(SANDBOX.group_leader.id().cast_signed())
}

/// A new directory that will not outlive this process.
pub(crate) fn directory() -> TempDir {
    TempDir::with_prefix_in("", &SANDBOX.directory).expect("a temporary directory")
}
