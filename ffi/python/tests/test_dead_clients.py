"""A server that makes a world of two with each client, which is then killed."""

import multiprocessing
import os
import time
import weakref
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import pytest

import onesided


def join(rank: int, peer: Connection, shm: bool) -> onesided.World:
    def allgather(mine: bytes) -> list[bytes]:
        peer.send(mine)
        return [mine, peer.recv()][:: 1 - 2 * rank]

    return onesided.init_with(rank, 2, allgather, shm=shm, timeout=60)


def client(server: Connection, shm: bool) -> None:
    world = join(1, server, shm)
    _counts, window = world.array(8, np.uint8), world.allocate(0, np.uint8)
    with window.lock_all() as epoch:
        while True:
            request = epoch.rget(np.empty(16 << 20, np.uint8), 0, 0)
            server.send("reading")
            request.wait()


def serve_one(shm: bool, finalizes: bool) -> weakref.ref[object]:
    context = multiprocessing.get_context("spawn")
    mine, theirs = context.Pipe()
    process = context.Process(target=client, args=(theirs, shm), daemon=True)
    process.start()
    theirs.close()
    world, memory = join(0, mine, shm), np.ones(16 << 20, np.uint8)
    _counts, window = world.array(8, np.uint8), world.expose(memory)
    mine.recv()
    process.kill()
    process.join()
    process.close()
    for end in [window.free, world.finalize] if finalizes else []:
        with suppress(onesided.Error):
            end()
    return weakref.ref(memory)


def held() -> list[int]:
    return [len([*Path("/proc/self", name).iterdir()]) for name in ["fd", "task"]]


@pytest.mark.parametrize("shm", [True, False])
def test_a_dead_clients_world_is_let_go(shm: bool, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("UCX_NET_DEVICES", "lo")
    monkeypatch.syspath_prepend(Path(__file__).parent)
    serve_one(shm, True)
    time.sleep(0.3)
    before, clients = held(), int(os.environ.get("CLIENTS", "2"))
    memories = [serve_one(shm, client % 2 == 0) for client in range(clients)]
    assert all(memory() is None for memory in memories)
    # A progress thread notices at its next waking that it is the last owner.
    deadline = time.monotonic() + 30
    while any(now > then for now, then in zip(held(), before, strict=True)):
        assert time.monotonic() < deadline, (before, held())
        time.sleep(0.02)
