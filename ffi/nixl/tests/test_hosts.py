"""Two hosts, each a network namespace that vanishes with its process."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import pytest

OWNER = """
import sys, nixl, nixl._utils
agent = nixl.nixl_agent("owner", nixl.nixl_agent_config(enable_listen_thread=True))
start = nixl._utils.malloc_passthru(64)
nixl._utils.ba_buf(start, 64)
agent.register_memory([(start, 64, 0, "")], "DRAM")
print(start, flush=True)
sys.stdin.read()
print(agent.get_new_notifs())
"""

READER = """
import sys, nixl, numpy
agent, room = nixl.nixl_agent("reader"), numpy.zeros(64, numpy.uint8)
ours = agent.register_memory([(room.ctypes.data, 64, 0, "")], "DRAM").trim()
theirs = agent.get_xfer_descs([(int(sys.argv[2]), 64, 0)], "DRAM")
agent.fetch_remote_metadata("owner", sys.argv[1])
handle = agent.initialize_xfer("READ", ours, theirs, "owner", b"read")
agent.transfer(handle)
while agent.check_xfer_state(handle) != "DONE":
    pass
assert (room == 0xBA).all()
"""

# These ranges are reserved for documentation.
IPV4, IPV6 = "192.0.2.{}/24", "2001:db8::{}/64 nodad"


def output(*command: str) -> str:
    return subprocess.check_output(command, text=True, timeout=60)


def new_host(stack: contextlib.ExitStack) -> list[str]:
    """Returns the words that run a program there. The third is the host's process."""
    # UCX looks for its devices in /sys.
    script = "mount -t sysfs sys /sys && ip link set lo up && echo up && cat"
    command = ["unshare", "--net", "--mount", "sh", "-c", script]
    keeper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    stack.enter_context(keeper)
    assert keeper.stdout
    if not keeper.stdout.readline():
        pytest.skip("this user may not make network namespaces")
    return ["nsenter", "--target", str(keeper.pid), "--net", "--mount", "--root", "--wd"]


def join(hosts: list[list[str]], address: str) -> None:
    output(*hosts[0], "ip", *f"link add link0 type veth peer link0 netns {hosts[1][2]}".split())
    for number, host in enumerate(hosts, start=1):
        output(*host, "ip", "address", "add", *address.format(number).split(), "dev", "link0")
        output(*host, "ip", "link", "set", "link0", "up")
    deadline = time.monotonic() + 60
    while not all("state UP" in output(*host, "ip", "link", "show", "link0") for host in hosts):
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("address", "settings"),
    [
        (IPV4, []),
        (IPV6, []),
        (IPV4, ["UCX_NET_DEVICES=lo,link0"]),
        (IPV4, ["ONESIDED_LISTEN=0.0.0.0"]),
    ],
    ids=["ipv4", "ipv6", "devices", "everywhere"],
)
def test_another_host_reaches_an_agent(
    address: str, settings: list[str], monkeypatch: pytest.MonkeyPatch
) -> None:
    if address == IPV6 and not Path("/proc/net/if_inet6").exists():
        pytest.skip("the kernel has no IPv6")
    for name in ("UCX_NET_DEVICES", "ONESIDED_LISTEN", "ONESIDED_ADVERTISE"):
        monkeypatch.delenv(name, raising=False)
    with contextlib.ExitStack() as stack:
        hosts = [new_host(stack), new_host(stack)]
        join(hosts, address)
        command = [*hosts[0], "env", *settings, sys.executable, "-c", OWNER]
        owner = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        stack.enter_context(owner)
        assert owner.stdout
        place, start = address.format(1).partition("/")[0], owner.stdout.readline()
        output(*hosts[1], sys.executable, "-c", READER, place, start)
        assert owner.communicate(timeout=60)[0] == "{'reader': [b'read']}\n"
