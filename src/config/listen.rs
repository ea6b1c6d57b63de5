//! Finds the addresses that the settings `listen` and `advertise` name.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6, ToSocketAddrs};

use if_addrs::Interface;

use super::Settings;
use crate::error::{Result, ensure, error};

/// A peer dials all of an agent's addresses at once.
const MOST_ADVERTISED: usize = 16;

impl Settings {
    /// Where an agent is to listen. Port 0 stands for any, and a link-local address has its scope.
    pub(crate) fn listen_address(&self) -> Result<SocketAddr> {
        address_among(&self.listen, &devices()?).map_err(|error| error.during("ONESIDED_LISTEN"))
    }

    /// Where the peers of an agent that listens at `place` are sent, the likeliest first. Port 0 stands
    /// for the one that it gets.
    pub(crate) fn advertised_addresses(&self, place: SocketAddr) -> Result<Vec<SocketAddr>> {
        let named = |setting: &str| -> Result<_> {
            let address = address_among(setting, &devices()?)?;
            ensure!(
                !address.ip().is_unspecified(),
                Setting,
                "peers cannot be sent to {setting}; name one device, host or address"
            );
            Ok(vec![address])
        };
        match &self.advertise {
            Some(setting) => named(setting).map_err(|error| error.during("ONESIDED_ADVERTISE")),
            None if place.ip().is_unspecified() => {
                Ok(all_addresses(place.is_ipv6(), devices()?, default_device().as_deref()))
            }
            None => Ok(vec![place]),
        }
    }
}

fn devices() -> Result<Vec<Interface>> {
    if_addrs::get_if_addrs()
        .map_err(|cause| error!(Resource, "cannot list the network devices: {cause}"))
}

/// The device of the default route.
fn default_device() -> Option<String> {
    let routes = std::fs::read_to_string("/proc/net/route").ok()?;
    let mut fields = routes.lines().filter_map(|route| route.split_once('\t'));
    fields.find(|(_, rest)| rest.starts_with("00000000")).map(|(name, _)| name.into())
}

/// Those at which other hosts may reach this one, or else loopback.
pub(super) fn all_addresses(
    with_ipv6: bool,
    mut devices: Vec<Interface>,
    preferred: Option<&str>,
) -> Vec<SocketAddr> {
    devices.retain(|it| !it.is_loopback() && it.is_oper_up() && (with_ipv6 || it.ip().is_ipv4()));
    if !devices.iter().all(Interface::is_link_local) {
        devices.retain(|it| !it.is_link_local());
    }
    devices.sort_by_key(|it| (Some(&*it.name) != preferred, it.ip().is_ipv6()));
    let loopback = devices.is_empty().then_some(Ipv4Addr::LOCALHOST.into());
    let all = devices.iter().map(Interface::ip).chain(loopback);
    all.take(MOST_ADVERTISED).map(|ip| SocketAddr::new(ip, 0)).collect()
}

pub(super) fn address_among(setting: &str, devices: &[Interface]) -> Result<SocketAddr> {
    // The name of a device's alias looks as if it had a port.
    let is_device = |name: &str| devices.iter().any(|device| device.name == name);
    let (name, port) = if is_device(setting) { (setting, 0) } else { split_port(setting) };
    let of_device = devices.iter().filter(|device| device.name == name);
    let found = match is_device(name) {
        true => Vec::from_iter(of_device.map(|device| SocketAddr::new(device.ip(), port))),
        false => (name, port).to_socket_addrs().into_iter().flatten().collect(),
    };
    // A host's own name often stands for a loopback address too.
    let rank = |it: &SocketAddr| (link_local(it).is_some(), it.ip().is_loopback(), it.is_ipv6());
    let best = found.into_iter().min_by_key(rank);
    let address = best.ok_or_else(|| {
        let mut names = Vec::from_iter(devices.iter().map(|device| &*device.name));
        names.sort_unstable();
        names.dedup();
        error!(
            Setting,
            "`{name}` is no address, no known host, and no device with an address: {}",
            names.join(", ")
        )
    })?;
    let Some(mut scoped) = link_local(&address).filter(|address| address.scope_id() == 0) else {
        return Ok(address);
    };
    let mut owners = devices.iter().filter(|device| device.ip() == address.ip());
    let owner = owners.find(|device| device.name == name || !is_device(name));
    let scope = owner.and_then(|device| device.index);
    scoped.set_scope_id(scope.ok_or_else(|| error!(Setting, "no device has the address {name}"))?);
    Ok(scoped.into())
}

/// An IPv6 address takes a port only after brackets.
fn split_port(setting: &str) -> (&str, u16) {
    let split =
        setting.rsplit_once(':').filter(|(name, _)| name.ends_with(']') || !name.contains(':'));
    let split = split.and_then(|(name, port)| Some((name, port.parse().ok()?)));
    let (name, port) = split.unwrap_or((setting, 0));
    (name.trim_matches(['[', ']']), port)
}

fn link_local(address: &SocketAddr) -> Option<SocketAddrV6> {
    match address {
        SocketAddr::V6(address) if address.ip().is_unicast_link_local() => Some(*address),
        _ => None,
    }
}
