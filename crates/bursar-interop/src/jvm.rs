use std::path::Path;
use std::process::Command;

/// Filled by `prepare_java` in interop/common.sh.
const JAVA_DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/interop");

/// Which of BookKeeper's jars to run.
#[derive(Clone, Copy)]
pub(crate) enum Release {
    Current,
    BeforeBatchReads,
}

/// Packages whose internals BookKeeper and Netty reach into.
const OPENED_PACKAGES: [&str; 6] =
    ["java.io", "java.nio", "sun.nio.ch", "java.lang", "java.util.zip", "jdk.internal.misc"];

/// Flags that give up peak speed for a quick start and a small footprint.
pub(crate) const QUICK_START: &[&str] =
    &["-Xmx512m", "-XX:MaxDirectMemorySize=512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];

/// A command that runs `main_class` and keeps its temporary files in `directory`.
pub(crate) fn java(flags: &[&str], directory: &Path, main_class: &str) -> Command {
    java_of(Release::Current, flags, directory, main_class)
}

pub(crate) fn java_of(
    release: Release,
    flags: &[&str],
    directory: &Path,
    main_class: &str,
) -> Command {
    let jars = match release {
        Release::Current => "lib",
        Release::BeforeBatchReads => "old/lib",
    };
    assert!(
        Path::new(JAVA_DIR).join("classes").is_dir(),
        "the Java side is not built: start this through interop/run or bench/run"
    );
    let mut command = Command::new("java");
    command
        .current_dir(directory)
        .args(flags)
        .args(OPENED_PACKAGES.map(|name| format!("--add-opens=java.base/{name}=ALL-UNNAMED")))
        .args(["-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true"])
        .arg(format!("-Djava.io.tmpdir={}", directory.display()))
        .args(["-cp", &format!("{JAVA_DIR}/classes:{JAVA_DIR}/{jars}/*"), main_class]);
    command
}
