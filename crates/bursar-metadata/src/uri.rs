//! The forms of a metadata URI.

use std::path::PathBuf;

use crate::layout::Layout;
use crate::{Error, Result};

const DEFAULT_ZOOKEEPER_PORT: u16 = 2181;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Uri {
    Sqlite(PathBuf),
    ZooKeeper {
        /// `host:port`, joined by commas.
        servers: String,
        /// An absolute path, without a final slash.
        root: String,
        /// `None` follows the cluster's.
        layout: Option<Layout>,
    },
}

impl Uri {
    pub(crate) fn parse(uri: &str) -> Result<Self> {
        Self::parse_trimmed(uri.trim()).map_err(|advice| {
            Error::Invalid(format!("cannot use the metadata URI {:?}; {advice}", redact(uri)))
        })
    }

    fn parse_trimmed(uri: &str) -> Result<Self, &'static str> {
        const FORMS: &str = "use sqlite:PATH or zk://HOST:PORT/ledgers";
        let (scheme, rest) = uri.split_once(':').ok_or(FORMS)?;
        let scheme = scheme.to_ascii_lowercase();
        match scheme.split_once('+').unwrap_or((&scheme, "null")) {
            ("sqlite", "null") => match rest.strip_prefix("//").unwrap_or(rest) {
                "" => Err("name a file after sqlite:"),
                path => Ok(Self::Sqlite(path.into())),
            },
            ("zk", kind) => {
                let layout = match kind {
                    "null" => None,
                    kind => Some(Layout::from_name(kind).ok_or(
                        "the layouts are zk+hierarchical, zk+longhierarchical and zk+flat",
                    )?),
                };
                let (servers, root) = servers_and_path(rest.strip_prefix("//").ok_or(FORMS)?)?;
                if root.is_empty() {
                    return Err("end it with the cluster's root, usually /ledgers");
                }
                Ok(Self::ZooKeeper { servers, root, layout })
            }
            // Pulsar's form: the path is a chroot, and the options tune its own driver.
            ("metadata-store", "null") => {
                let rest = rest.split_once('?').map_or(rest, |(rest, _)| rest);
                let rest = rest.strip_prefix("zk:").unwrap_or(rest);
                let (servers, chroot) =
                    servers_and_path(rest.strip_prefix("//").unwrap_or(rest))
                        .map_err(|_| "use metadata-store:zk:HOST:PORT, with an optional chroot")?;
                let layout = Some(Layout::Hierarchical);
                Ok(Self::ZooKeeper { servers, root: chroot + "/ledgers", layout })
            }
            _ => Err(FORMS),
        }
    }
}

/// Hides a user and password, or options, which a URI meant for something else may have.
fn redact(uri: &str) -> String {
    let uri = uri.split_once('?').map_or(uri, |(uri, _)| uri);
    uri.rsplit_once('@').map_or_else(|| uri.to_owned(), |(_, host)| format!("...@{host}"))
}

fn servers_and_path(text: &str) -> Result<(String, String), &'static str> {
    let (servers, path) = text.split_at(text.find('/').unwrap_or(text.len()));
    let servers: Option<Vec<_>> = servers.split([';', ',']).map(server).collect();
    let servers = servers.ok_or("list the servers as HOST:PORT, separated by ';'")?;
    let path = path.trim_end_matches('/');
    let is_bad = |name: &str| {
        matches!(name, "" | "." | "..") || name.contains(|c: char| c.is_control() || c == '?')
    };
    if path.split('/').skip(1).any(is_bad) {
        return Err("its path must be like /ledgers");
    }
    Ok((servers.join(","), path.to_owned()))
}

fn server(text: &str) -> Option<String> {
    let text = text.trim();
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, port.parse().ok()?),
        _ => (text, DEFAULT_ZOOKEEPER_PORT),
    };
    let is_valid = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c)),
    };
    (is_valid && !host.is_empty() && port != 0).then(|| format!("{host}:{port}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_names_its_servers_root_and_layout() {
        let hierarchical = Some(Layout::Hierarchical);
        for (uri, servers, root, layout) in [
            ("zk://a:1;b:2/ledgers", "a:1,b:2", "/ledgers", None),
            (" ZK+Null://a,b:2/x/y/ ", "a:2181,b:2", "/x/y", None),
            ("zk+hierarchical://[::1]:7;[::1]/l", "[::1]:7,[::1]:2181", "/l", hierarchical),
            ("zk+longhierarchical://a:1/l", "a:1", "/l", Some(Layout::LongHierarchical)),
            ("zk+flat://a:1/l", "a:1", "/l", Some(Layout::Flat)),
            ("metadata-store:zk:a:1;b:2", "a:1,b:2", "/ledgers", hierarchical),
            ("metadata-store:zk:a:1/pulsar?batch=off", "a:1", "/pulsar/ledgers", hierarchical),
            ("metadata-store:a:1", "a:1", "/ledgers", hierarchical),
        ] {
            let expected = Uri::ZooKeeper { servers: servers.into(), root: root.into(), layout };
            assert_eq!(Uri::parse(uri), Ok(expected));
        }
        for (uri, path) in [("sqlite:a/b.db", "a/b.db"), ("sqlite:///a.db", "/a.db")] {
            assert_eq!(Uri::parse(uri), Ok(Uri::Sqlite(path.into())));
        }
    }

    #[test]
    fn a_bad_uri_is_refused_with_advice_and_without_its_password() {
        for (uri, advice) in [
            ("", "use sqlite:PATH or zk://"),
            ("localhost:2181", "use sqlite:PATH or zk://"),
            ("etcd://a:1/scope", "use sqlite:PATH or zk://"),
            ("sqlite:", "name a file"),
            ("zk://a:1", "usually /ledgers"),
            ("zk:///ledgers", "HOST:PORT"),
            ("zk://a:99999/ledgers", "HOST:PORT"),
            ("zk://user:hunter2@a:1/ledgers", "HOST:PORT"),
            ("zk://a:1/x//y", "like /ledgers"),
            ("zk+ms://a:1/ledgers", "zk+hierarchical"),
            ("metadata-store:oxia://a:1/space", "metadata-store:zk:"),
        ] {
            let error = Uri::parse(uri).unwrap_err().to_string();
            assert!(error.contains(advice) && !error.contains("hunter2"), "{uri}: {error}");
        }
    }
}
