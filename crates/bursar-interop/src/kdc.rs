use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use tempfile::TempDir;

use crate::port::Port;
use crate::process::{Log, Process};
use crate::sandbox;

/// Debian's packages, unpacked by `prepare_kdc` in interop/common.sh.
const UNPACKED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/kdc/usr");

/// An MIT KDC, described in the krb5.conf that `interop/run` names for the whole suite.
pub struct Kdc {
    /// The principal of every bookie.
    pub bookie: Principal,
    /// The principal of a ZooKeeper server.
    pub zookeeper: Principal,
    realm: Realm,
    _process: Process,
    _ports: [Port; 2],
}

/// A principal and its key.
#[derive(Clone)]
pub struct Principal {
    /// With its realm.
    pub name: String,
    /// Holds its key alone.
    pub keytab: PathBuf,
}

impl Principal {
    /// A JAAS section that logs in with the keytab.
    pub fn section(&self, name: &str) -> String {
        let (principal, keytab) = (&self.name, self.keytab.display());
        kerberos_section(
            name,
            &format!("useKeyTab=true storeKey=true keyTab=\"{keytab}\" principal=\"{principal}\""),
        )
    }
}

/// A JAAS section that logs in with a ticket cache.
pub fn cache_section(name: &str, cache: &Path) -> String {
    kerberos_section(name, &format!("useTicketCache=true ticketCache=\"{}\"", cache.display()))
}

fn kerberos_section(name: &str, options: &str) -> String {
    format!("{name} {{ com.sun.security.auth.module.Krb5LoginModule required {options}; }};\n")
}

impl Kdc {
    /// The realm that it serves.
    pub const REALM: &str = "EXAMPLE.COM";
    /// A realm whose KDC's port is closed.
    pub const REALM_THAT_IS_DOWN: &str = "DOWN.EXAMPLE.COM";

    /// The one KDC, which starts on first use.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Kdc> = LazyLock::new(Kdc::start);
        &SHARED
    }

    fn start() -> Self {
        let ports = [Port::reserve(), Port::reserve()];
        let realm = Realm::create(&ports);
        let mut process = Process::spawn(realm.program("krb5kdc").arg("-n"), &realm.log);
        process.wait_until("the KDC listens", || ports[0].connect().is_ok());
        let [bookie, zookeeper] =
            ["bookkeeper/127.0.0.1", "zookeeper/localhost"].map(|name| realm.add(name, ""));
        Self { bookie, zookeeper, realm, _process: process, _ports: ports }
    }

    /// Adds a principal, whose name no other test may use.
    pub fn add(&self, name: &str) -> Principal {
        self.realm.add(name, "")
    }

    /// As [`Self::add`], but its tickets last only for `life`, such as `5s`.
    pub fn add_short_lived(&self, name: &str, life: &str) -> Principal {
        self.realm.add(name, &format!("-maxlife {life}"))
    }

    /// Gives a principal a new key, in a new keytab.
    pub fn rekey(&self, principal: &Principal) -> Principal {
        self.realm.rekey(&principal.name)
    }

    /// Runs `kadmin.local` with these words.
    pub fn administer(&self, request: &str) {
        self.realm.administer(request);
    }

    /// Runs `kinit` with these flags, and returns the new ticket cache.
    pub fn kinit(&self, principal: &Principal, flags: &[&str]) -> PathBuf {
        let (cache, mut kinit) = (self.realm.fresh_path("cache"), Command::new("kinit"));
        kinit.args(flags).arg("-c").arg(&cache).arg("-kt").arg(&principal.keytab);
        run(kinit.arg(&principal.name));
        cache
    }

    /// How many times a principal has logged in with its key.
    pub fn logins(&self, principal: &Principal) -> usize {
        let log = fs::read_to_string(self.realm.directory.path().join("kdc.log")).expect("a log");
        let client = format!(" {} for krbtgt/", principal.name);
        let marks = ["AS_REQ", "ISSUE", &client];
        log.lines().filter(|line| marks.iter().all(|mark| line.contains(mark))).count()
    }

    /// The krb5.conf, which a JVM must be told of.
    pub fn conf(&self) -> PathBuf {
        krb5_conf()
    }
}

struct Realm {
    log: Log,
    /// Two administrators at once may find the database locked.
    administering: Mutex<()>,
    directory: TempDir,
}

impl Realm {
    fn create([port, closed]: &[Port; 2]) -> Self {
        let (realm, down) = (Kdc::REALM, Kdc::REALM_THAT_IS_DOWN);
        let (address, closed) = (port.address, closed.address);
        let clients = format!(
            "[libdefaults]\ndefault_realm = {realm}\nudp_preference_limit = 1\nrdns = false\n\
             dns_lookup_kdc = false\ndns_lookup_realm = false\ndns_uri_lookup = false\n\
             dns_canonicalize_hostname = false\n\
             [realms]\n{realm} = {{\nkdc = {address}\n}}\n{down} = {{\nkdc = {closed}\n}}\n"
        );
        fs::write(krb5_conf(), clients).expect("krb5.conf is written");

        let directory = sandbox::directory();
        let home = directory.path().display();
        let modules =
            format!("{UNPACKED}/lib/{}-linux-gnu/krb5/plugins/kdb", std::env::consts::ARCH);
        let server = format!(
            "[kdcdefaults]\nkdc_listen = \"\"\nkdc_tcp_listen = {address}\n\
             [dbmodules]\ndb_module_dir = {modules}\n[logging]\ndefault = FILE:{home}/kdc.log\n\
             [realms]\n{realm} = {{\ndatabase_name = {home}/db\nkey_stash_file = {home}/stash\n\
             max_renewable_life = 1d\ndefault_principal_flags = +preauth\n}}\n"
        );
        fs::write(directory.path().join("kdc.conf"), server).expect("kdc.conf is written");
        let log = Log::new("the KDC", directory.path());
        let realm = Self { log, administering: Mutex::new(()), directory };
        run(realm.program("kdb5_util").args(["create", "-s", "-P", "only for tests"]));
        realm
    }

    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(format!("{UNPACKED}/sbin/{name}"));
        command.env("KRB5_KDC_PROFILE", self.directory.path().join("kdc.conf"));
        command
    }

    fn administer(&self, request: &str) {
        let _turn = self.administering.lock();
        run(self.program("kadmin.local").args(request.split_whitespace()));
    }

    fn add(&self, name: &str, flags: &str) -> Principal {
        let name = if name.contains('@') { name.into() } else { format!("{name}@{}", Kdc::REALM) };
        self.administer(&format!("addprinc -randkey {flags} {name}"));
        self.rekey(&name)
    }

    fn rekey(&self, name: &str) -> Principal {
        let keytab = self.fresh_path("keytab");
        self.administer(&format!("ktadd -k {} {name}", keytab.display()));
        Principal { name: name.to_owned(), keytab }
    }

    fn fresh_path(&self, kind: &str) -> PathBuf {
        static FILES: AtomicU32 = AtomicU32::new(0);
        self.directory.path().join(format!("{}.{kind}", FILES.fetch_add(1, Ordering::Relaxed)))
    }
}

/// Not `KRB5_CONFIG` itself, which outside the suite may name a file that must not be overwritten.
fn krb5_conf() -> PathBuf {
    let directory = std::env::var_os("BURSAR_KERBEROS_DIR");
    Path::new(&directory.expect("BURSAR_KERBEROS_DIR, which interop/run sets")).join("krb5.conf")
}

fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}
