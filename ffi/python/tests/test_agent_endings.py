"""What an agent guarantees when something ends, forks or stalls, and what bystanders cost."""

import asyncio
import contextlib
import mmap
import os
import resource
import signal
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from peers import Peer, fails, offer, pattern, read

from onesided import Access, Agent, Error, Op, Request

pytest_plugins = ["peers"]
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
KIB, MIB = 1 << 10, 1 << 20
ONE = np.ones(1, np.uint8)


@pytest.mark.parametrize("keeps_the_request", [False, True])
def test_a_clean_exit_loses_no_put(owner: Agent, keeps_the_request: bool) -> None:
    region = owner.expose(np.zeros(16 * MIB, np.uint8), Access.READ_WRITE)
    data = pattern(16 * MIB)
    with Agent() as agent:
        _kept = [agent.open(region.handle).rput(data, 0)][:keeps_the_request]
    assert np.array_equal(region.local[-KIB:], data[-KIB:])
    assert np.array_equal(region.local, data)


def test_nothing_is_written_after_close(peer: Peer, route: str) -> None:
    handle, result = peer(offer, MIB), np.zeros(MIB, np.uint8)
    agent = Agent(route="framed")
    remote = agent.open(handle)
    peer.stall()
    request = remote.rget(result, 0)
    agent.close(timeout=0.05)
    peer.resume()
    assert read(Agent(), handle).all()
    assert not result.any()
    with pytest.raises(Error):
        request.wait()


def test_a_stalled_owner_does_not_hold_the_way_out(peer: Peer) -> None:
    def work() -> None:
        with Agent(timeout=False) as agent:
            remote = agent.open(peer(offer, 1))
            peer.stall()
            remote.raccumulate(ONE, 0, Op.SUM)
            raise KeyError

    with ThreadPoolExecutor() as pool:
        try:
            assert isinstance(pool.submit(work).exception(30), KeyError)
        finally:
            peer.kill()


def test_revoke_loses_no_store_of_the_owner(owner: Agent, peer: Peer) -> None:
    region = owner.allocate(2 * MIB, np.int64, Access.READ_WRITE)
    assert not peer(is_all_set, region.handle)
    counters, has_begun, is_over = region.local[::512], threading.Event(), threading.Event()

    def count() -> int:
        rounds = 0
        while not is_over.is_set():
            np.add(counters, 1, out=counters)
            rounds += 1
            has_begun.set()
        return rounds

    with ThreadPoolExecutor() as pool:
        rounds = pool.submit(count)
        has_begun.wait()
        try:
            region.revoke()
        finally:
            is_over.set()
    assert (counters == rounds.result()).all()


def is_all_set(agent: Agent, handle: bytes) -> bool:
    return bool(read(agent, handle).all())


def test_closing_commits_no_memory(route: str, peer: Peer) -> None:
    def resident() -> int:
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    with Agent() as agent:
        pool = agent.allocate(256 * MIB, np.uint8, Access.READ_WRITE)
        peer(put_one, pool.handle)
        before = resident()
    assert resident() - before < 32 * MIB
    assert pool.local[0] == 1


def put_one(agent: Agent, handle: bytes) -> None:
    agent.open(handle).rput(ONE, 0).wait()


def test_no_get_sees_a_store_after_revoke(owner: Agent, origin: Agent) -> None:
    region = owner.allocate(16 * MIB, np.uint8, Access.READ)
    remote, result = origin.open(region.handle), np.zeros(16 * MIB, np.uint8)
    has_begun = threading.Event()

    def read_until_revoked() -> None:
        while True:
            request = remote.rget(result, 0)
            has_begun.set()
            request.wait()

    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read_until_revoked)
        has_begun.wait(60)
        region.revoke()
        region.local[-MIB:] = 1
        with fails("revoked"):
            reading.result(60)
    assert not result.any()


def in_a_child(work: Callable[[], object]) -> int:
    """Returns its exit status."""
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1]


def test_a_forked_child_has_a_copy(owner: Agent, origin: Agent) -> None:
    region = owner.allocate(4 * KIB, np.uint8, Access.READ)
    memory = region.local
    assert in_a_child(lambda: memory.fill(99)) == 0
    assert not read(origin, region.handle).any()


def test_forked_children_leave_their_parents_work_alone(
    peer: Peer, origin: Agent, route: str
) -> None:
    handle = peer(offer, 2)
    remote, requests = origin.open(handle), list[Request]()

    def work() -> None:
        requests.clear()
        # UCX cannot start again in the child of a process that runs it.
        with Agent(route="framed" if route == "rdma" else None) as agent:
            agent.open(handle).raccumulate(ONE, 1, Op.SUM)

    for _ in range(8):
        remote.raccumulate(ONE, 0, Op.SUM)
        requests.append(remote.raccumulate(ONE, 0, Op.SUM))
        assert in_a_child(work) == 0
    remote.flush()
    assert (read(origin, handle) - pattern(2)).tolist() == [16, 8]


def test_a_forked_child_leaves_awaiting_tasks_alone(peer: Peer, origin: Agent) -> None:
    remote = origin.open(peer(offer, 1))
    peer.stall()

    async def add() -> None:
        await remote.raccumulate(ONE, 0, Op.SUM)

    async def main() -> None:
        task = asyncio.create_task(adding := add())
        await asyncio.sleep(0.02)
        assert in_a_child(adding.close) == 0
        peer.resume()
        await asyncio.wait_for(task, 30)

    asyncio.run(main())


def use_up_descriptors(_: Agent) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    with contextlib.suppress(OSError):
        while True:
            os.open(os.devnull, os.O_RDONLY)


def test_an_owner_without_descriptors_answers(peer: Peer, origin: Agent) -> None:
    handle = peer(offer, KIB)
    peer(use_up_descriptors)
    kind = "served"
    try:
        origin.open(handle, timeout=20)
    except Error as error:
        kind = error.kind
    assert kind != "timeout"


def offer_a_file(agent: Agent, path: Path) -> bytes:
    with path.open("rb") as file:
        return agent.expose(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), Access.READ).handle


@pytest.mark.parametrize("route", ["mapped", "framed"], indirect=True)
def test_a_file_that_is_cut_short_fails_alone(peer: Peer, origin: Agent, tmp_path: Path) -> None:
    (tmp_path / "file").write_bytes(bytes(MIB))
    cut, healthy = peer(offer_a_file, tmp_path / "file"), peer(offer, MIB)
    remote = origin.open(cut)
    os.truncate(tmp_path / "file", 0)
    for size in 1, MIB:
        with pytest.raises(Error, check=lambda error: error.kind != "peer_failed"):
            remote.rget(bytearray(size), 0).wait()
    assert np.array_equal(read(origin, healthy), pattern(MIB))


def test_a_stalled_owner_blocks_no_post(peer: Peer, route: str) -> None:
    """They are many times what may be in flight, and a wait for room would time out."""
    handle, block = peer(offer, 256), np.ones(256, np.uint8)
    with Agent(in_flight="64KiB", timeout=20) as agent, agent.open(handle) as remote:
        peer.stall()
        for _ in range(3000):
            remote.raccumulate(block, 0, Op.SUM)
        peer.resume()
    assert np.array_equal(read(Agent(), handle), pattern(256) + 3000 % 256)


def test_waiting_tasks_are_not_woken(
    owner: Agent, origin: Agent, peer: Peer, monkeypatch: pytest.MonkeyPatch
) -> None:
    slow, fast = origin.open(peer(offer, 1)), origin.open(offer(owner, 1))
    peer.stall()
    waiting = [slow.raccumulate(ONE, 0, Op.SUM) for _ in range(200)]
    polls, poll = dict.fromkeys(waiting, 0), Request._poll

    def counted(request: Request, *arguments: Any) -> bool:
        polls[request] = polls.get(request, 0) + 1
        return poll(request, *arguments)

    async def main() -> None:
        tasks, before = asyncio.gather(*waiting), -1
        # A new wait polls for a moment before it sleeps.
        while before != (before := sum(map(polls.__getitem__, waiting))):
            await asyncio.sleep(0.05)
        for _ in range(50):
            await fast.raccumulate(ONE, 0, Op.SUM)
            await asyncio.sleep(0.001)
        woken = sum(map(polls.__getitem__, waiting)) - before
        peer.resume()
        await tasks
        assert woken <= 2 * len(waiting)

    monkeypatch.setattr(Request, "_poll", counted)
    asyncio.run(asyncio.wait_for(main(), 30))


def test_a_task_hears_that_another_call_saw_its_request_end(peer: Peer, origin: Agent) -> None:
    remote = origin.open(peer(offer, 1))
    peer.stall()
    request = remote.raccumulate(ONE, 0, Op.SUM)

    async def main() -> None:
        first, second = asyncio.ensure_future(request), asyncio.ensure_future(request)
        await asyncio.sleep(0.02)
        peer.resume()
        request.wait()
        await asyncio.wait_for(asyncio.gather(first, second), 30)

    asyncio.run(main())


def test_opening_for_each_request_makes_one_connection(peer: Peer, origin: Agent) -> None:
    def sockets() -> set[str]:
        descriptors = [*Path(f"/proc/{peer.pid}/fd").iterdir()]
        return {str(link.readlink()) for link in descriptors if link.is_socket()}

    handle = peer(offer, KIB)
    with origin.open(handle):
        first = sockets()
    for _ in range(20):
        assert np.array_equal(read(origin, handle), pattern(KIB))
    with origin.open(handle):
        assert sockets() == first


def allocate_many(agent: Agent, count: int) -> list[bytes]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    return [agent.allocate(8, np.uint8, Access.READ_WRITE).handle for _ in range(count)]


def test_regions_outnumber_descriptors(peer: Peer, origin: Agent) -> None:
    remotes = [origin.open(handle) for handle in peer(allocate_many, 400)]
    Request.wait_all([remote.rput(ONE, 0) for remote in remotes])


def test_a_dropped_request_keeps_its_array_until_the_owner_dies(peer: Peer, origin: Agent) -> None:
    remote, data = origin.open(peer(offer, MIB)), np.zeros(MIB, np.uint8)
    peer.stall()
    alive = weakref.ref(data)
    remote.rget_accumulate(data, data.copy(), 0, Op.SUM)
    del data
    with fails("timeout", "the agent at"):
        remote.flush(timeout=0.02)
    assert alive() is not None
    peer.kill()
    with fails("peer_failed"):
        remote.close()
    assert alive() is None
