"""Requests can be awaited, and the event loop goes on meanwhile."""

import asyncio
import time

import numpy as np
import pytest

from onesided import Lock, World, _awaiting


def test_many_requests_at_once(world: World, peer: int) -> None:
    results = np.zeros((2000, 1), np.int64)

    async def fetch() -> None:
        await asyncio.gather(*(epoch.rget(row, peer, at) for at, row in enumerate(results)))

    with world.expose(np.arange(2000)) as window, window.lock_all() as epoch:
        asyncio.run(fetch())
        assert (results[:, 0] == np.arange(2000)).all()


def test_the_loop_runs_while_a_request_waits(world: World) -> None:
    """Rank 1 holds its own lock until a task of rank 0 tells it to let go."""
    result = np.zeros(1, np.int64)

    async def release() -> None:
        await asyncio.sleep(0.05)
        assert result[0] == 0
        world.barrier()

    async def fetch() -> None:
        request, start = epoch.rget(result, 1, 0), time.thread_time()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(request, 0.3)
        assert time.thread_time() - start < 0.2, "the loop did not sleep"
        assert not _awaiting.by_loop
        await asyncio.gather(request, release())
        assert result[0] == 7
        await request

    with world.expose(np.full(1, 7)) as window:
        if world.rank == 1:
            with window.lock(Lock.EXCLUSIVE, 1):
                world.barrier()
                world.barrier()
            return
        world.barrier()
        if world.rank == 0:
            with window.lock(Lock.SHARED, 1) as epoch:
                asyncio.run(fetch())
        else:
            world.barrier()
