//! Follows docs/security.md, with certificates from the real OpenSSL.

use std::fs;

use bursar_interop::{Solo, Tool};
use tempfile::TempDir;

const PAGE: &str = include_str!("../../../../docs/security.md");

#[test]
fn each_recipe_works_on_top_of_the_one_before() {
    let (mut solo, home) = (Solo::stopped(), TempDir::new().unwrap());
    let mut client = format!("metadataServiceUri={}\n", solo.uri);
    let (mut definitions, mut round_trip) = (String::new(), "");
    for heading in ["TLS\n", "Mutual TLS\n", "Roles\n"] {
        let section = PAGE.split("\n## ").find(|text| text.starts_with(heading)).unwrap();
        for part in section.split("```").collect::<Vec<_>>().chunks_exact(2) {
            match part[1].split_once('\n').unwrap() {
                ("sh", script) if script.contains("bursar") => round_trip = script,
                ("sh", script) => {
                    Tool::shell(home.path(), &format!("set -e\n{definitions}{script}")).output();
                    if let Some(start) = script.find("issue()") {
                        definitions = script[start..script.find("\n}\n").unwrap() + 3].to_owned();
                    }
                }
                (_, lines) if part[0].contains("client.conf") => client += lines,
                (_, lines) => {
                    for (key, value) in lines.lines().map(|line| line.split_once('=').unwrap()) {
                        let file = home.path().join(value);
                        let value = if file.exists() { file.to_str().unwrap() } else { value };
                        solo.bookie.set(key, value);
                    }
                }
            }
        }
        solo.restart();
        fs::write(home.path().join("client.conf"), &client).unwrap();
        assert_eq!(Tool::shell(home.path(), round_trip).output(), "hello\n", "{heading}");
    }

    fs::write(home.path().join("client.conf"), client + "tlsKeyStorePasswordPath=password")
        .unwrap();
    for convert in [
        "pkcs8 -topk8 -v2 aes256 -in plain.key",
        "pkcs12 -export -inkey plain.key -in app.crt -certfile ca.crt",
        "rsa -traditional -in plain.key",
    ] {
        let script = format!(
            "set -e; echo sesame >password; [ -e plain.key ] || mv app.key plain.key
             openssl {convert} -passout file:password -out app.key 2>/dev/null\n{round_trip}"
        );
        assert_eq!(Tool::shell(home.path(), &script).output(), "hello\n", "{convert}");
    }
}
