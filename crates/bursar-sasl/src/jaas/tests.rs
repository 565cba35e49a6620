use super::*;
use crate::{SaslBookie, SaslClient};

const FILE: &str = r#"/* Logins,
   with a * and a / in the comment. **/
Bookie {
  com.sun.security.auth.module.Krb5LoginModule REQUIRED // a comment
  useKeyTab=true storeKey="TRUE"
  keyTab = "/etc//security/bookie.keytab" /* not "this" */
  principal="bookkeeper/bk1.example.com@EXAMPLE.COM";
};
"Client" {
  org.apache.zookeeper.server.auth.DigestLoginModule required
  username=app password="a;b}c/*d";
};
Unused { Module optional path="${never.set.anywhere}"; };
"#;

fn value(jaas: &Jaas, section: &str, key: &str) -> Result<Option<String>, Error> {
    jaas.section(section)?.text(key)
}

fn password(quoted: &str) -> Result<String, Error> {
    let jaas = Jaas::parse("jaas.conf", &format!("A {{ M required\npassword={quoted}; }};"))?;
    Ok(value(&jaas, "A", "password")?.unwrap())
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let utf16 = format!("\u{feff}{FILE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved: [Vec<u8>; _] = [
        FILE.into(),
        FILE.trim_end().into(),
        format!("\u{feff}{}", FILE.replace('\n', "\r\n")).into(),
        FILE.replace('\n', "\r").into(),
        FILE.replace("\n  ", " \n\n\t\u{a0}").into(),
        utf16,
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    for bytes in saved {
        std::fs::write(&file, bytes).unwrap();
        let jaas = Jaas::read(&file).unwrap();
        let bookie = jaas.section("Bookie").unwrap().kerberos().unwrap();
        assert_eq!(
            ["useKeyTab", "storeKey", "debug"].map(|key| bookie.is_on(key).unwrap()),
            [true, true, false]
        );
        assert_eq!(bookie.text("keyTab").unwrap().unwrap(), "/etc//security/bookie.keytab");
        assert!(jaas.section("Client").unwrap().kerberos().is_none());
        assert_eq!(value(&jaas, "Client", "username").unwrap().unwrap(), "app");
        assert_eq!(value(&jaas, "Client", "password").unwrap().unwrap(), "a;b}c/*d");
    }
}

#[test]
fn escapes_and_references_mean_what_they_do_in_java() {
    let home = env::home_dir().unwrap().display().to_string();
    for (quoted, meant) in [
        (r#""a\"b\\c\td\u0041""#, "a\"b\\c\tdu0041"),
        (r#""\101\7\477\18""#, "A\x07'7\x018"),
        (r#""pä$$ {x} ${ open""#, "pä$$ {x} ${ open"),
        (r#""${{self}}""#, "${{self}}"),
        (r#""${user.home}${/}keytab""#, &format!("{home}/keytab")),
        (r#""${CARGO.PKG.NAME}""#, "bursar-sasl"),
        (r#""""#, ""),
    ] {
        assert_eq!(password(quoted).as_deref(), Ok(meant));
    }
}

#[test]
fn a_mistake_is_reported_with_its_line_and_without_the_password() {
    for (quoted, advice) in [
        ("\"hunter2", "must end on the line"),
        ("my hunter2", "expected an option"),
        ("'hunter2'", "straight double quotes"),
        ("“hunter2”", "straight double quotes"),
        ("/hunter2", "straight double quotes"),
        ("hunter2!", "straight double quotes"),
        ("\"x\" # hunter2", "start a comment with //"),
        ("\"x\" /* hunter2", "never ends"),
        ("\"hunter2\"\n}", "expected ;"),
        ("\"x\"; user_a=\"hunter2\"", "a flag, such as required"),
        ("\"${hunter2}\"", "the value of password refers to something unset"),
        ("\"${}${a=hunter2}\"", "refers to something unset"),
        ("\"hunter2\u{fffd}\"", "not UTF-8"),
        ("\"hunter2\"; }; A { M required", "same name"),
    ] {
        let error = password(quoted).unwrap_err().to_string();
        assert!(error.starts_with("jaas.conf:2: ") && error.contains(advice), "{quoted}: {error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_file_cut_short_inside_a_section_is_refused() {
    let section = "A { M required user=\"a\"; }";
    for end in 1..section.len() {
        assert!(Jaas::parse("jaas.conf", &section[..end]).is_err(), "{}", &section[..end]);
    }
}

#[test]
fn an_endless_file_is_refused() {
    assert!(Jaas::read("/dev/zero").unwrap_err().to_string().contains("over 16 MiB"));
}

#[test]
fn a_section_that_cannot_log_in_says_what_it_lacks() {
    let jaas = |options: &str| Jaas::parse("jaas.conf", &format!("A {{ {options}; }};")).unwrap();
    let client = |options| SaslClient::for_bookies(&jaas(options), "A").unwrap_err().to_string();
    let bookie = |options| SaslBookie::new(&jaas(options), "A", ".*").unwrap_err().to_string();
    let missing = r#"Krb5LoginModule required useKeyTab=true principal=a keyTab="/no/such""#;
    for (error, advice) in [
        (client("DigestLoginModule required username=a"), "set username and password"),
        (bookie("DigestLoginModule required username=a password=b"), "user_<name>"),
        (client("Krb5LoginModule required principal=a"), "useKeyTab=true or useTicketCache=true"),
        (client("Krb5LoginModule required useKeyTab=true"), "needs keyTab and principal"),
        (bookie("Krb5LoginModule required useTicketCache=true"), "a bookie needs useKeyTab=true"),
        (client(missing), "cannot read the keytab /no/such"),
        (bookie(missing), "cannot read the keytab /no/such"),
    ] {
        assert!(error.starts_with("section A of jaas.conf: ") && error.contains(advice), "{error}");
    }
    let error = SaslClient::for_zookeeper(&jaas("M required"), "Client").unwrap_err();
    assert_eq!(error.to_string(), "the JAAS file jaas.conf has no section Client; add one");
}

#[test]
fn passwords_stay_out_of_debug_output() {
    let text = "A { M required username=app password=hunter2 user_app=hunter2; };";
    let jaas = Jaas::parse("jaas.conf", text).unwrap();
    let ends = (SaslClient::for_bookies(&jaas, "A"), SaslBookie::new(&jaas, "A", ".*"));
    let shown = format!("{jaas:?} {:?} {:?}", ends.0.unwrap(), ends.1.unwrap());
    assert!(shown.contains("app") && !shown.contains("hunter2"), "{shown}");
}
