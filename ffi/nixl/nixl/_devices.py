"""Where an agent listens, so that it is reached as NIXL's would be."""

import logging
import os
import socket
from pathlib import Path

from ._errors import nixlInvalidParamError


def places_to_listen() -> list[str | None]:
    """The first that has an address serves. None leaves it to ONESIDED_LISTEN."""
    if os.environ.get("ONESIDED_LISTEN", "").strip():
        return [None]
    setting = os.environ.get("UCX_NET_DEVICES", "").strip()
    names = [name.strip() for name in setting.removeprefix("^").split(",")]
    if not setting or "all" in names:
        return ["::" if has_ipv6() else "0.0.0.0"]
    named = [device for name in names for device in devices_of(name)]
    present = [name for _, name in socket.if_nameindex()]
    if setting.startswith("^"):
        allowed = [name for name in present if name not in named]
    else:
        allowed = [name for name in named if name in present]
    if not allowed and not any(adapter(name).exists() for name in names):
        known = ", ".join(present)
        raise nixlInvalidParamError(f"UCX_NET_DEVICES={setting} allows none of the devices {known}")
    return [*sorted(allowed, key=lambda name: name == "lo")]


def warn_of_loopback() -> None:
    logging.getLogger("nixl").warning(
        "no device in UCX_NET_DEVICES has an IP address, so only this host can reach the agent; "
        "set ONESIDED_LISTEN to a device that has one"
    )


def adapter(name: str) -> Path:
    return Path("/sys/class/infiniband", name.partition(":")[0] or "-")


def devices_of(name: str) -> list[str]:
    """An adapter's port, such as mlx5_0:1, stands for the network devices of that adapter."""
    return sorted(path.name for path in adapter(name).glob("device/net/*")) or [name]


def has_ipv6() -> bool:
    addresses = Path("/proc/net/if_inet6")
    return addresses.exists() and bool(addresses.read_text())
