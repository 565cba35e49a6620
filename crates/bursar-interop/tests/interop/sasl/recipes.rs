//! Follows docs/kerberos.md. The fixtures stand for its `zoo.cfg`.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use bursar_interop::{Bookie, Kdc, Kind, SecuredZooKeeper, Tool, key_store};
use bursar_tls::testing::Profile;
use tempfile::TempDir;

const PAGE: &str = include_str!("../../../../../docs/kerberos.md");
const FILES: [&str; 4] = ["bookie.jaas", "client.jaas", "bk_server.conf", "client.conf"];

/// Each code block under a heading, with the paragraph before it.
fn blocks(heading: &str) -> Vec<(&'static str, String)> {
    let section = PAGE.split("\n## ").find(|text| text.starts_with(heading)).unwrap();
    let parts: Vec<_> = section.split("```").collect();
    let block = |part: &[&'static str]| {
        let (lead, code) = (part[0].trim().rsplit("\n\n").next(), part[1].split_once('\n'));
        (lead.unwrap(), code.unwrap().1.replace("bk1.example.com", "localhost"))
    };
    parts.chunks_exact(2).map(block).collect()
}

/// Sets up a cluster of one bookie in `home` as the sections say, and writes to it.
fn follow(headings: &[&str], uri: &str, home: &Path) {
    let mut bookie = Bookie::new(Kind::Bursar, uri);
    let usual = bookie.set("advertisedAddress", "localhost").write_conf();
    fs::copy(usual, home.join("bk_server.conf")).unwrap();
    fs::write(home.join("client.conf"), format!("metadataServiceUri={uri}\n")).unwrap();
    for (lead, code) in headings.iter().flat_map(|heading| blocks(heading)) {
        for request in code.lines().filter_map(|line| line.strip_prefix("kadmin.local ")) {
            Kdc::shared().administer(&request.replace("-k ", &format!("-k {}/", home.display())));
        }
        for name in FILES.iter().filter(|name| lead.contains(*name)) {
            let mut file = File::options().create(true).append(true).open(home.join(name)).unwrap();
            file.write_all(code.as_bytes()).unwrap();
        }
    }
    Tool::shell(home, "bursar init --conf client.conf").output();
    let mut server = Tool::shell(home, "exec bursar bookie --conf bk_server.conf");
    server.wait_for("registered");
    let (_, round_trip) =
        blocks("Kerberos\n").into_iter().find(|(_, code)| code.contains("bursar write")).unwrap();
    assert_eq!(Tool::shell(home, &round_trip).output(), "hello\n");
    let without_login = "grep -v clientAuth client.conf >bare.conf; bursar read --conf bare.conf 0";
    let refusal = Tool::shell(home, without_login).exit().output;
    assert!(refusal.contains("requires authentication"), "{refusal}");
}

#[test]
fn kerberos_with_a_secured_zookeeper() {
    let (server, home) = (SecuredZooKeeper::kerberos(), TempDir::new().unwrap());
    let keys = key_store(&server.authority, "recipe", Profile::LOOPBACK);
    fs::copy(keys, home.path().join("member.pem")).unwrap();
    fs::copy(server.authority.trust().path, home.path().join("ca.crt")).unwrap();
    let uri = server.secure_uri(&server.plain.fresh_root());
    follow(&["Kerberos\n", "ZooKeeper\n"], &uri, home.path());
}

#[test]
fn digest_md5() {
    follow(&["DIGEST-MD5\n"], "sqlite:cluster.db", TempDir::new().unwrap().path());
}
