//! Where a bookie listens, and the host that it gives to clients, by BookKeeper's rules.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};

use anyhow::{Context, Result, ensure};

use super::values::Values;

pub struct Hosts {
    pub listen: IpAddr,
    pub advertised: String,
}

pub fn hosts(values: &Values) -> Result<Hosts> {
    let interface = interface_addresses(values)?;
    let (advertised, ip) = match values.text("advertisedAddress")? {
        Some(host) => {
            let problem = "must be a host name that resolves or an IP address, without a port";
            let ip = resolve(&host).ok_or_else(|| values.error("advertisedAddress", problem))?;
            (host, ip)
        }
        None => {
            let ip = interface.first().copied().map_or_else(own_address, Ok)?;
            (own_host(values, ip)?, ip)
        }
    };
    ensure!(
        values.boolean("allowLoopback")? == Some(true) || !ip.is_loopback(),
        "{advertised} is a loopback address, which other machines cannot reach; set \
         advertisedAddress or listeningInterface to another, or set allowLoopback=true"
    );
    let listen = match interface.first() {
        Some(_) if interface.contains(&ip) => ip,
        Some(&first) => first,
        None if ip.is_ipv4() => Ipv4Addr::UNSPECIFIED.into(),
        None => Ipv6Addr::UNSPECIFIED.into(),
    };
    Ok(Hosts { listen, advertised })
}

/// The addresses of `listeningInterface`, IPv4 first. Empty only if the key is not set.
fn interface_addresses(values: &Values) -> Result<Vec<IpAddr>> {
    let Some(name) = values.text("listeningInterface")? else { return Ok(Vec::new()) };
    let interfaces = if_addrs::get_if_addrs().context("cannot list the network interfaces")?;
    let named = interfaces.iter().filter(|interface| interface.name == name);
    let mut addresses: Vec<IpAddr> = named.map(|interface| interface.ip()).collect();
    if addresses.is_empty() {
        let mut names: Vec<&str> = interfaces.iter().map(|other| other.name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        let problem = format!("must be one of this machine's interfaces: {}", names.join(", "));
        return Err(values.error("listeningInterface", problem));
    }
    addresses.sort_by_key(IpAddr::is_ipv6);
    Ok(addresses)
}

fn own_address() -> Result<IpAddr> {
    let name = dns_lookup::get_hostname().context("cannot get this machine's name")?;
    resolve(&name).with_context(|| {
        format!("this machine's name, {name}, does not resolve; set advertisedAddress")
    })
}

fn own_host(values: &Values, ip: IpAddr) -> Result<String> {
    if values.boolean("useHostNameAsBookieID")? != Some(true) {
        return Ok(ip.to_string());
    }
    let name = dns_lookup::lookup_addr(&ip).map_err(|_| {
        values.error("useHostNameAsBookieID", format!("needs a name for {ip}, which has none"))
    })?;
    Ok(match name.split_once('.') {
        Some((short, _)) if values.boolean("useShortHostName")? == Some(true) => short.to_owned(),
        _ => name,
    })
}

/// Prefers IPv4, as Java does.
fn resolve(host: &str) -> Option<IpAddr> {
    (host, 0).to_socket_addrs().ok()?.map(|address| address.ip()).min_by_key(IpAddr::is_ipv6)
}
