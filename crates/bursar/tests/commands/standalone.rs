use rustix::process::Signal;

use crate::support::{CLUSTER, Sandbox, seq};

#[test]
fn ledgers_outlive_a_signal_and_kill_9() {
    let sandbox = Sandbox::new();
    let mut ledgers = Vec::new();
    for (signal, code) in [(Signal::KILL, None), (Signal::TERM, Some(0)), (Signal::INT, Some(0))] {
        let mut standalone = sandbox.standalone("");
        ledgers.push(sandbox.write("", &seq(1000)));
        standalone.signal(signal);
        assert_eq!(standalone.exit_code(), code);
    }
    let _standalone = sandbox.standalone("");
    for id in ledgers {
        assert_eq!(sandbox.run(&format!("read {id}")).bytes(), seq(1000));
    }
}

#[test]
fn the_default_quorum_fits_a_standalone_as_it_grows() {
    let sandbox = Sandbox::new();
    let mut ledgers = Vec::new();
    for flags in ["--bookies 1", "", "--bookies 2", "--bookies 4"] {
        let _standalone = sandbox.standalone(flags);
        ledgers.push(sandbox.write("", b"line\n"));
        for id in &ledgers {
            assert_eq!(sandbox.run(&format!("read {id}")).text(), "line\n");
        }
    }
    sandbox.run("standalone --bookies 3").assert_refused(2, &["holds 4 bookies"]);
}

#[test]
fn the_directory_remembers_where_its_metadata_is() {
    let sandbox = Sandbox::new();
    let standalone = sandbox.standalone(&format!("--metadata {CLUSTER}"));
    let id = sandbox.write("", b"line\n");
    drop(standalone);

    sandbox.run("init --metadata sqlite:other.db").text();
    assert_eq!(sandbox.run("standalone --metadata sqlite:other.db").0.status.code(), Some(2));

    let _standalone = sandbox.standalone("");
    assert_eq!(sandbox.run(&format!("read {id}")).text(), "line\n");
    assert_eq!(sandbox.run(&format!("read {id} --metadata {CLUSTER}")).text(), "line\n");
}
