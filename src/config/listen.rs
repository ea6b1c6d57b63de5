//! Finds the address that the `listen` setting names.

use std::net::{SocketAddr, SocketAddrV6, ToSocketAddrs};

use if_addrs::Interface;

use super::Settings;
use crate::error::{Result, ensure, error};

impl Settings {
    /// Where an agent is to listen. Port 0 stands for any, and a link-local address has its scope.
    pub(crate) fn listen_address(&self) -> Result<SocketAddr> {
        let devices = if_addrs::get_if_addrs()
            .map_err(|cause| error!(Resource, "cannot list the network devices: {cause}"))?;
        address_among(&self.listen, &devices).map_err(|error| error.during("ONESIDED_LISTEN"))
    }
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
    let best =
        found.into_iter().min_by_key(|address| (address.is_ipv6(), link_local(address).is_some()));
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
    ensure!(
        !address.ip().is_unspecified(),
        Setting,
        "a handle cannot send peers to {setting}; name one device or address"
    );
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
