//! A cluster in a secured ZooKeeper, whose parties of both kinds share one JAAS file.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bursar_client::{Client, ClientBuilder};
use bursar_interop::{Bookie, JavaClient, Kdc, Kind, SecuredZooKeeper, key_store};
use bursar_metadata::{ConnectOptions, Metadata, ZooKeeperSecurity};
use bursar_runtime::Env;
use bursar_sasl::{Jaas, SaslClient};
use bursar_tls::testing::Profile;
use bursar_tls::{ClientOptions, KeyFiles, StoreFile, TlsClient};
use futures::StreamExt;
use tempfile::TempDir;
use zookeeper_client::{self as zk, AuthId, Permission};

pub type Settings = Vec<(String, String)>;

pub fn settings(pairs: &[(&str, &str)]) -> Settings {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

pub fn sasl_bookie() -> Settings {
    let class = "org.apache.bookkeeper.sasl.SASLBookieAuthProviderFactory";
    settings(&[("bookieAuthProviderFactoryClass", class)])
}

pub fn sasl_client(section: &str) -> Settings {
    let class = "org.apache.bookkeeper.sasl.SASLClientProviderFactory";
    settings(&[("clientAuthProviderFactoryClass", class), ("saslJaasClientSectionName", section)])
}

#[derive(Clone, Copy, PartialEq)]
pub enum Port {
    Plain,
    Tls,
}

pub struct Site {
    pub server: &'static SecuredZooKeeper,
    uri: String,
    pub root: String,
    pub metadata: Metadata,
    /// System properties for a JVM, and keys for Bursar.
    properties: Settings,
    zookeeper: ZooKeeperSecurity,
    jaas: Jaas,
    pub directory: TempDir,
}

impl Site {
    /// ZooKeeper gets SASL if `jaas` has a `Client` section.
    pub async fn new(server: &'static SecuredZooKeeper, port: Port, jaas: &str) -> Self {
        let (directory, root) = (TempDir::new().unwrap(), server.plain.fresh_root());
        let jaas_file = directory.path().join("jaas.conf");
        fs::write(&jaas_file, jaas).unwrap();
        let mut properties = settings(&[("java.security.auth.login.config", text(&jaas_file))]);
        let jaas = Jaas::read(&jaas_file).unwrap();
        let mut zookeeper = ZooKeeperSecurity { creator_only: true, ..Default::default() };
        if jaas.has("Client") {
            zookeeper.sasl = Some(Arc::new(SaslClient::for_zookeeper(&jaas, "Client").unwrap()));
        }
        let mut uri = server.plain.uri(&root);
        if port == Port::Tls {
            let trust = server.authority.trust();
            let store = key_store(&server.authority, &root[1..], Profile::LOOPBACK);
            properties.extend(settings(&[
                ("zookeeper.client.secure", "true"),
                ("zookeeper.clientCnxnSocket", "org.apache.zookeeper.ClientCnxnSocketNetty"),
                ("zookeeper.ssl.keyStore.location", text(&store)),
                ("zookeeper.ssl.trustStore.location", text(&trust.path)),
                ("zookeeper.ssl.trustStore.type", "PEM"),
            ]));
            let keys = Some(KeyFiles { store: StoreFile::new(store), certificate: None });
            zookeeper.tls =
                TlsClient::new(ClientOptions { keys, ..ClientOptions::new(trust) }).ok();
            uri = server.secure_uri(&root);
        }
        let options = ConnectOptions {
            session_timeout: Duration::from_secs(60),
            connect_timeout: Duration::from_secs(60),
            create: true,
            zookeeper: zookeeper.clone(),
            ..ConnectOptions::default()
        };
        let metadata = Metadata::connect(&uri, options, &Env::system()).await.unwrap();
        Self { server, uri, root, metadata, properties, zookeeper, jaas, directory }
    }

    /// Starts a bookie, and waits until it is registered.
    pub async fn bookie(&self, kind: Kind, settings: &Settings) -> Bookie {
        let mut bookie = Bookie::new(kind, &self.uri);
        bookie.jvm_properties = self.jvm_flags();
        for (key, value) in settings.iter().chain(&self.properties) {
            bookie.set(key, value);
        }
        bookie.set("zkEnableSecurity", true).spawn();
        bookie.wait_until_serving();
        let (id, mut registry) = (bookie.id().parse().unwrap(), self.metadata.watch_bookies());
        while !registry.next().await.unwrap().unwrap().writable.contains(&id) {}
        bookie
    }

    /// A client without TLS or SASL towards bookies, in a JVM of its own.
    pub fn java_client(&self) -> JavaClient {
        let flags = self.jvm_flags();
        let quick = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];
        let flags: Vec<_> = flags.iter().map(String::as_str).chain(quick).collect();
        JavaClient::in_own_jvm(&self.uri, &flags, &for_java(&Settings::new()))
    }

    pub fn java_client_beside(&self, other: &JavaClient, settings: &Settings) -> JavaClient {
        other.beside(&self.uri, &for_java(settings))
    }

    fn jvm_flags(&self) -> Vec<String> {
        let krb5 = Kdc::shared().conf();
        // In FIPS mode, ZooKeeper's client will not speak DIGEST-MD5.
        let more =
            settings(&[("java.security.krb5.conf", text(&krb5)), ("zookeeper.fips-mode", "false")]);
        self.properties.iter().chain(&more).map(|(key, value)| format!("-D{key}={value}")).collect()
    }

    pub fn login(&self, section: &str) -> SaslClient {
        SaslClient::for_bookies(&self.jaas, section).unwrap()
    }

    pub fn logged_in(&self, section: &str) -> ClientBuilder {
        Client::builder().auth(Arc::new(self.login(section)))
    }

    pub async fn client(&self, builder: ClientBuilder) -> Client {
        let patient = builder.request_timeout(Duration::from_secs(60));
        patient.zookeeper(self.zookeeper.clone()).connect(&self.uri).await.unwrap()
    }

    /// The paths of all nodes, each of which must be closed to all but one and the same identity.
    pub async fn nodes_of_one_owner(&self) -> Vec<String> {
        let superuser =
            zk::Client::connector().with_auth("digest", SecuredZooKeeper::SUPERUSER.as_bytes());
        let superuser = superuser.connect(&self.server.plain.address().to_string()).await.unwrap();
        let (owner, _) = superuser.get_acl(&self.root).await.unwrap();
        assert!(
            owner.iter().all(
                |acl| acl.permission() == Permission::ALL && *acl.auth_id() != AuthId::anyone()
            )
        );
        let (mut paths, mut unvisited) = (Vec::new(), vec![self.root.clone()]);
        while let Some(path) = unvisited.pop() {
            match futures::try_join!(superuser.get_acl(&path), superuser.list_children(&path)) {
                // Sessions that end take their nodes with them.
                Err(zk::Error::NoNode) => {}
                found => {
                    let ((acls, _), children) = found.unwrap();
                    assert_eq!(acls, owner, "{path}");
                    unvisited.extend(children.iter().map(|name| format!("{path}/{name}")));
                    paths.push(path);
                }
            }
        }
        paths
    }

    /// Writes a settings file for commands.
    pub fn write_conf(&self, name: &str, more: &Settings) {
        let own = settings(&[("metadataServiceUri", &self.uri), ("zkEnableSecurity", "true")]);
        let lines = own.iter().chain(&self.properties).chain(more);
        let text: String = lines.map(|(key, value)| format!("{key}={value}\n")).collect();
        fs::write(self.directory.path().join(name), text).unwrap();
    }
}

fn for_java(settings: &Settings) -> Vec<(&str, &str)> {
    let usual = [
        ("zkEnableSecurity", "true"),
        ("zkTimeout", "60000"),
        ("addEntryTimeoutSec", "60"),
        ("readEntryTimeoutSec", "60"),
    ];
    settings.iter().map(|(key, value)| (&**key, &**value)).chain(usual).collect()
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}
