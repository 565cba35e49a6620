//! Servers' principals, made as Java makes them whatever krb5.conf says about DNS.

use super::gss::realm_of;

#[derive(Clone, Debug)]
pub(crate) struct Service {
    pub name: String,
    /// Stands for every host.
    pub principal: Option<String>,
    pub canonical_hosts: bool,
}

impl Service {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), principal: None, canonical_hosts: false }
    }

    /// Its realm is the one that krb5.conf gives the host, or else that of `client`.
    pub(super) fn principal_at(&self, host: &str, client: &str) -> String {
        let (name, host) = match &self.principal {
            Some(principal) if principal.contains('@') => return principal.clone(),
            Some(principal) => {
                (principal.clone(), principal.split_once('/').map_or(host, |(_, host)| host).into())
            }
            None => {
                let canonical = self.canonical_hosts.then(|| canonical_name(host)).flatten();
                let host =
                    canonical.as_deref().unwrap_or(host).trim_end_matches('.').to_lowercase();
                let escaped = host.replace('\\', r"\\").replace('/', r"\/").replace('@', r"\@");
                (format!("{}/{escaped}", self.name), host)
            }
        };
        let clients_realm = client.rsplit_once('@').map_or("", |(_, realm)| realm);
        format!("{name}@{}", realm_of(&host).as_deref().unwrap_or(clients_realm))
    }
}

/// The name that the host's address resolves to, if that leads back to the same address.
fn canonical_name(host: &str) -> Option<String> {
    let address = dns_lookup::lookup_host(host).ok()?.next()?;
    let name = dns_lookup::lookup_addr(&address).ok()?;
    let leads_back = dns_lookup::lookup_host(&name).ok()?.any(|found| found == address);
    leads_back.then_some(name)
}
