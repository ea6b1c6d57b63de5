"""Agents, which need no launcher."""

import asyncio
import gc
import mmap
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from peers import Peer, fails, offer

import onesided
from onesided import Access, Agent, Op

pytest_plugins = ["peers"]


def test_operations(owner: Agent, origin: Agent, route: str) -> None:
    region = owner.allocate(12, np.float16, Access.READ_WRITE)
    remote = origin.open(region.handle)
    assert (remote.route, remote.dtype, len(remote)) == (route, np.dtype("float16"), 12)
    assert remote.access == Access.READ_WRITE
    values, old = np.arange(12, dtype=np.float16), np.zeros(2, np.float16)
    remote.rput(values, 0).wait()
    column = onesided.Layout.strided(3, 1, 4, np.float16)
    remote.raccumulate(values[::4], column.at(1), Op.SUM)
    remote.rget_accumulate(values[1:3], old, 8, Op.PRODUCT).wait(mode="block")
    assert old.tolist() == [8, 17]

    batch = remote.prepare([0, 1], np.array([11, 2]), [1, 1], 2)
    remote.rput_batch(batch, values[3:5])
    remote.raccumulate_batch(batch, values[5:7], Op.SUM)
    onesided.Request.wait_all([remote.rget_batch(batch, old)])
    assert old.tolist() == [8, 10]
    remote.notify(1)
    assert region.wait_notifications(1, 1) == region.notifications(1) == 1
    assert region.local.tolist() == [0, 1, 10, 3, 4, 9, 6, 7, 8, 34, 10, 8]


def test_a_region_has_every_operation_of_an_epoch(owner: Agent, origin: Agent) -> None:
    of_epochs = {"flush_all", "flush_local", "flush_local_all", "segment", "sync"}
    assert set(dir(onesided.Epoch)) - set(dir(onesided.Remote)) == {*of_epochs, "_refuse"}
    region = owner.allocate(4, np.int32, Access.READ_WRITE)
    remote, old = origin.open(region.handle), np.zeros((3, 2), np.int32)
    ends, batch = onesided.Layout.strided(2, 1, 3, np.int32).at(0), remote.prepare([0], [1], [2], 2)
    remote.put(np.arange(4, dtype=np.int32), 0)
    assert [remote.fetch_add(5, 1), remote.fetch_and_op(3, 1, Op.PRODUCT)] == [1, 6]
    assert [remote.compare_and_swap(expected, 9, 2) for expected in (0, 2, 2)] == [2, 2, 9]
    remote.accumulate(np.ones(2, np.int32), ends, Op.SUM)
    remote.get_accumulate(np.ones(2, np.int32), old[0], ends, Op.SUM)
    remote.accumulate_batch(batch, np.ones(2, np.int32), Op.SUM)
    remote.get_batch(batch, old[1])
    remote.get_notify(old[2], ends, 3)
    with fails("argument", "counter"):
        remote.put_notify(np.zeros(4, np.int32), 0, 16)
    remote.put_notify(np.array([7], np.int32), 0, 3)
    remote.flush()
    assert old.tolist() == [[1, 4], [19, 10], [2, 5]]
    assert (region.notifications(3), region.local.tolist()) == (2, [7, 19, 10, 5])


def test_statistics(owner: Agent) -> None:
    with Agent(stats=True) as agent:
        agent.open(offer(owner, 8)).put(b"abc", 0)
        assert (agent.stats()["puts"], agent.stats()["bytes"]) == (1, 3)


def test_requests_are_awaited(owner: Agent, origin: Agent) -> None:
    remote = origin.open(owner.expose(np.arange(1 << 20), Access.READ).handle)

    async def read(at: int) -> int:
        result = np.empty(1 << 18, np.int64)
        await remote.rget(result, at)
        return int(result[-1])

    async def main() -> list[int]:
        return await asyncio.gather(*map(read, range(4)))

    assert asyncio.run(main()) == [(1 << 18) - 1 + at for at in range(4)]


def test_buffers_are_exposed_in_place(owner: Agent, origin: Agent, tmp_path: Path) -> None:
    text, result = bytearray(b"one-sided"), bytearray(3)
    with owner.expose(text, Access.READ_WRITE) as region:
        origin.open(region.handle).rput(b"two", 0).wait()
        with pytest.raises(BufferError):
            text.clear()
    text += b"!"
    assert text == b"two-sided!"

    (tmp_path / "weights").write_bytes(b"abcdef")
    with (tmp_path / "weights").open() as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with pytest.raises(ValueError, match="read-only"):
        owner.expose(mapping, Access.READ_WRITE)
    with mapping, owner.expose(mapping, Access.READ) as region:
        remote = origin.open(region.handle)
        remote.rget(result, 3).wait()
        with fails("access", "only be read"):
            remote.rput(result, 0)
    assert result == b"def"


def test_revocation(owner: Agent, origin: Agent) -> None:
    region = owner.allocate(4, np.int64, Access.READ_WRITE)
    local, remote = region.local, origin.open(region.handle)
    remote.rput(np.array([7]), 2).wait()
    region.revoke()
    region.revoke()
    with fails("revoked", "has revoked"):
        remote.rput(np.array([8]), 2).wait()
    with fails("revoked", "stale"):
        origin.open(region.handle)
    del region
    gc.collect()
    assert local.tolist() == [0, 0, 7, 0]


def test_bad_input(owner: Agent, origin: Agent) -> None:
    handle = owner.expose(np.zeros(4, np.float32), Access.READ_WRITE).handle
    for bad, words in [(handle[:30], "truncated"), (handle[::-1], "foreign")]:
        with fails("handle", words):
            origin.open(bad)
    with fails("type", "holds f32"):
        origin.open(handle, np.int32)
    assert len(origin.open(handle, np.uint8)) == 16
    with pytest.raises(ValueError, match="contiguous"):
        owner.expose(np.zeros(4)[::2], Access.READ)
    with origin.open(handle) as remote:
        with pytest.raises(TypeError, match="float64"):
            remote.rput(np.zeros(1), 0)
        with fails("range", "entry 0"):
            remote.prepare([0], np.array([-1]), [1], 1)
    with fails("argument", "closed"):
        remote.rget(np.zeros(1, np.float32), 0)
    with fails("setting", "no/such"):
        Agent(listen="no/such")


def test_a_closed_agent_leaves_no_descriptor_or_thread_once_it_is_dropped(route: str) -> None:
    def use() -> None:
        with Agent() as agent:
            region = agent.expose(np.zeros(4), Access.READ_WRITE)
            remote = agent.open(region.handle)
            remote.rput(np.ones(4), 0)
            remote.flush()

    def count(kind: str) -> int:
        return len([*Path("/proc/self", kind).iterdir()])

    gc.collect()
    use()
    descriptors, threads = count("fd"), count("task")
    for _ in range(4):
        use()
        assert count("fd") == descriptors
    # The kernel lists a thread for a moment after it has been joined.
    deadline = time.monotonic() + 30
    while count("task") > threads:
        assert time.monotonic() < deadline


def test_closing_finishes_dropped_requests_to_itself(route: str) -> None:
    sums = np.zeros(4)
    with Agent() as agent:
        remote = agent.open(agent.expose(sums, Access.READ_WRITE).handle)
        remote.raccumulate(np.ones(4), 0, Op.SUM)
    assert sums.tolist() == [1] * 4


def test_a_signal_ends_a_wait(peer: Peer, origin: Agent) -> None:
    remote = origin.open(peer(offer, 1))
    peer.stall()
    request = remote.raccumulate(b"1", 0, Op.SUM)
    former = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        request.wait()
    signal.signal(signal.SIGALRM, former)
    peer.resume()
    request.wait()


@pytest.mark.parametrize(("shm", "route"), [("on", "mapped"), ("off", "framed")])
def test_example(shm: str, route: str) -> None:
    example = Path(__file__).parents[1] / "examples" / "kv_cache.py"
    environment = {**os.environ, "ONESIDED_SHM": shm}
    output = subprocess.check_output([sys.executable, example], env=environment, timeout=180)
    assert f"on the {route} route".encode() in output
    assert output.count(b"found 8192 blocks right") == 2
