use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use bursar_tls::testing::{Authority, Profile};
use tempfile::TempDir;

use crate::port::Port;
use crate::{Kdc, ZooKeeper, sandbox};

/// A shared ZooKeeper server with SASL, and a second port that takes TLS with client certificates.
pub struct SecuredZooKeeper {
    /// The server, at its plain port.
    pub plain: ZooKeeper,
    /// Vouches for the server and its clients.
    pub authority: Authority,
    secure_port: Port,
    _directory: TempDir,
}

impl SecuredZooKeeper {
    /// Credentials in the `digest` scheme that no ACL stops.
    pub const SUPERUSER: &str = "super:inspect";

    /// Takes Kerberos, and knows a principal by its first part. It also serves strangers.
    pub fn kerberos() -> &'static Self {
        static SHARED: LazyLock<SecuredZooKeeper> = LazyLock::new(|| {
            let kdc = Kdc::shared();
            SecuredZooKeeper::start(
                &kdc.zookeeper.section("Server"),
                "kerberos.removeHostFromPrincipal=true\nkerberos.removeRealmFromPrincipal=true\n",
                vec![format!("-Djava.security.krb5.conf={}", kdc.conf().display())],
            )
        });
        &SHARED
    }

    /// Takes DIGEST-MD5 from the user `cluster` with the password `pässword`, and serves no
    /// strangers.
    pub fn digest() -> &'static Self {
        static SHARED: LazyLock<SecuredZooKeeper> = LazyLock::new(|| {
            SecuredZooKeeper::start(
                &digest_section("Server", "user_cluster=\"pässword\""),
                "enforce.auth.enabled=true\nenforce.auth.schemes=sasl,digest\n",
                Vec::new(),
            )
        });
        &SHARED
    }

    fn start(jaas: &str, settings: &str, mut properties: Vec<String>) -> Self {
        let (directory, secure_port) = (sandbox::directory(), Port::reserve());
        let jaas_file = directory.path().join("jaas.conf");
        fs::write(&jaas_file, jaas).expect("jaas.conf is written");
        properties.push(format!("-Djava.security.auth.login.config={}", jaas_file.display()));
        let authority = Authority::new(directory.path(), "zookeeper-ca");
        let keys =
            key_store(&authority, "server", Profile { hosts: &["localhost"], ..Profile::LOOPBACK });
        let settings = format!(
            "{settings}authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider\n\
             DigestAuthenticationProvider.superDigest=super:eIB3lyFy09caK7IoFLT1DOPct/4=\n\
             serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n\
             secureClientPortAddress={}\nsecureClientPort={}\n\
             ssl.keyStore.location={}\nssl.trustStore.location={}\nssl.trustStore.type=PEM\n",
            secure_port.address.ip(),
            secure_port.address.port(),
            keys.display(),
            authority.trust().path.display(),
        );
        let plain = ZooKeeper::start_with(&settings, properties);
        crate::wait_until("ZooKeeper takes TLS", || secure_port.connect().is_ok());
        Self { plain, authority, secure_port, _directory: directory }
    }

    /// The metadata URI of a cluster under `root`, at the secure port. The server's certificate
    /// names `localhost` alone.
    pub fn secure_uri(&self, root: &str) -> String {
        format!("zk+hierarchical://localhost:{}{root}", self.secure_port.address.port())
    }
}

/// A JAAS section for DIGEST-MD5.
pub fn digest_section(name: &str, options: &str) -> String {
    format!(
        "{name} {{ org.apache.zookeeper.server.auth.DigestLoginModule required {options}; }};\n"
    )
}

/// Issues a certificate, in one PEM file with its key, as ZooKeeper wants it.
pub fn key_store(authority: &Authority, name: &str, profile: Profile<'_>) -> PathBuf {
    let keys = authority.issue(name, profile);
    let parts = [&keys.store.path, keys.certificate.as_ref().expect("a PEM chain")];
    let path = keys.store.path.with_extension("pem");
    fs::write(&path, parts.map(|part| fs::read(part).expect("a PEM file")).concat())
        .expect("the store is written");
    path
}
