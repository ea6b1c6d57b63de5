"""No array dies while the runtime or a peer can reach it, and none is kept for longer."""

import gc
import weakref
from typing import Any

import numpy as np
import pytest

from onesided import Error, Lock, Window, World

Words = Window[np.int64]


@pytest.mark.parametrize("operation", ["get", "rget", "put", "rput"])
def test_an_array_in_flight_lives_until_completion(
    world: World, window: Words, operation: str
) -> None:
    """Rank 1 holds its own lock, so nothing that rank 0 issues can complete."""
    if window.route_to(1 - min(world.rank, 1)) == "mapped":
        pytest.skip("operations on this route are complete when they return")
    if world.rank == 1:
        with window.lock(Lock.EXCLUSIVE, 1):
            world.barrier()
            world.barrier()
        return
    world.barrier()
    if world.rank != 0:
        world.barrier()
        return
    with window.lock(Lock.SHARED, 1) as epoch:
        array = np.zeros(12, np.int64)
        watch = weakref.ref(array)
        getattr(epoch, operation)(array, 1, 0)
        del array
        gc.collect()
        assert watch() is not None or operation.endswith("put")
        with pytest.raises(Error) as caught:
            epoch.flush(1, timeout=0.01)
        assert caught.value.kind == "timeout"
        assert watch() is not None or operation.endswith("put")
        world.barrier()
    assert watch() is None


def test_temporaries_arrive_intact(world: World, peer: int) -> None:
    count = 1 << 17
    with world.allocate(8 * count, np.int64) as window:
        with window.fence() as epoch:
            for piece in range(8):
                epoch.put(np.full(count, piece), peer, piece * count)
        assert (window.local == np.repeat(np.arange(8), count)).all()


def test_a_finished_request_lets_its_array_go(window: Words, peer: int) -> None:
    with window.lock_all() as epoch:
        array = np.zeros(12, np.int64)
        watch, request = weakref.ref(array), epoch.rget(array, peer, 0)
        del array
        request.wait()
        assert watch() is None


def test_an_array_outlives_its_window(world: World) -> None:
    with world.allocate(1000, np.int64) as window:
        view = window.local[10:20]
        view[:] = 7
    del window
    gc.collect()
    with world.allocate(1000, np.int64) as successor:
        successor.local[:] = -1
        assert (view == 7).all()


def test_an_exposed_array_lives_until_free(world: World) -> None:
    window = world.expose(np.zeros(4, np.int64))
    watch = weakref.ref(window.local)
    with pytest.raises(ValueError, match="resize"):
        window.local.resize(1 << 20)
    window.free()
    del window
    assert watch() is None


@pytest.mark.parametrize("view", [lambda all: all, lambda all: all[1:], memoryview])
def test_an_exposed_array_is_not_resized_by_force(world: World, view: Any) -> None:
    memory = np.zeros(4, np.int64)
    with world.expose(view(memory)), pytest.raises(ValueError, match="resize"):
        memory.resize(1 << 20, refcheck=False)
    memory.resize(1 << 20, refcheck=False)


def test_a_dropped_window_stays_reachable(world: World) -> None:
    window = world.expose(np.full(1 << 16, 5))
    if world.rank == 1:
        watch = weakref.ref(window.local)
        del window
        gc.collect()
        assert watch() is not None
    world.barrier()
    if world.rank == 0:
        with window.lock(Lock.SHARED, 1) as epoch:
            assert epoch.fetch_add(1, 1, 60_000) == 5
    world.barrier()
