"""What holds when a call is interrupted, or an exception leaves a block."""

import contextlib
import ctypes
import functools
import signal
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from mishaps import processes, repeated, stalled

from onesided import Lock, Op, Window, World

Words = Window[np.int64]
ONE = np.ones(1, np.int64)


class PressesCtrlC:
    """An offset or index. Converting it leaves a signal that no Python code has seen."""

    def __init__(self) -> None:
        self.presses = iter([signal.SIGALRM])

    @property
    def __index__(self) -> Callable[[], int]:
        # `sum` is native, and unlike `os.kill`, C's `raise` runs no handler.
        presses = map(ctypes.CDLL(None)["raise"], self.presses)
        return functools.partial(sum, presses)


def test_ctrl_c_never_comes_from_a_call_that_has_issued(world: World, window: Words) -> None:
    scalar: Any = ONE.reshape(())
    with world.array(1, np.int64) as array, window.lock_all() as epoch:
        writes: list[Callable[[Any], object]] = [
            lambda zero: array.scatter([zero], ONE, Op.SUM),
            lambda zero: array.accumulate(slice(zero, 1), ONE, Op.SUM),
            lambda zero: epoch.accumulate(ONE, 0, zero, Op.SUM),
            lambda zero: epoch.raccumulate(ONE, 0, zero, Op.SUM),
            lambda zero: epoch.fetch_add(scalar, 0, zero),
            lambda zero: world.reduce(1, Op.SUM, zero),
        ]
        for write in writes:
            zero = PressesCtrlC()
            repeated(lambda: write(zero))  # noqa: B023
            assert not list(zero.presses)
        array.sync()
        assert array[:].tolist() == [2 * world.size]
    world.barrier()
    assert window.local[0] == (3 * world.size if world.rank == 0 else 0)


def test_a_late_ctrl_c_stops_the_next_call(world: World, window: Words) -> None:
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    zero: Any = PressesCtrlC()
    with window.lock_all() as epoch:
        try:
            reached = 0
            epoch.accumulate(ONE, world.rank, zero, Op.SUM)
            reached = 1
            epoch.accumulate(ONE, world.rank, 0, Op.SUM)
            reached = 2
        except KeyboardInterrupt:
            pass
    assert reached == window.local[0] == 1


def test_an_interrupted_atomic_is_applied_once(world: World, window: Words) -> None:
    owner = processes(world)[1]
    if world.rank == 0:
        with window.lock_all() as epoch:
            for expected in 3, 4:
                with stalled(owner, 0.15):
                    assert repeated(lambda: epoch.fetch_add(1, 1, 3), 0.01) == expected
    world.barrier()
    assert window.local[3] == (5 if world.rank == 1 else 3)


@pytest.mark.parametrize("raised", [KeyError, KeyboardInterrupt])
def test_an_exception_lets_locks_go(
    world: World, window: Words, raised: type[BaseException]
) -> None:
    if world.rank == 0:
        with pytest.raises(raised), window.lock(Lock.EXCLUSIVE, 1) as epoch:
            raise raised(epoch.fetch_add(1, 1, 0))
    world.barrier()
    if world.rank == 1:
        with window.lock(Lock.EXCLUSIVE, 1) as epoch:
            assert epoch.fetch_add(1, 1, 0) == 1


def test_a_stalled_peer_does_not_hold_the_way_out_of_a_lock(world: World, window: Words) -> None:
    owner = processes(world)[1]
    if world.rank == 0:
        epoch = window.lock(Lock.EXCLUSIVE, 1).__enter__()
        epoch.fetch_add(1, 1, 0)
        with stalled(owner) as timer:
            epoch.accumulate(ONE.copy(), 1, 0, Op.SUM)
            epoch.__exit__(KeyError, KeyError(), None)
            with window.lock(Lock.SHARED, 0) as other:
                assert other.fetch_add(0, 0, 5) == 5
            assert timer.is_alive()
    world.barrier()
    if world.rank == 1:
        with window.lock(Lock.EXCLUSIVE, 1) as epoch:
            assert epoch.fetch_add(1, 1, 0) == 2


def test_a_late_peer_does_not_hold_the_way_out_of_a_fence(world: World, window: Words) -> None:
    """The others end the fence only once rank 0 is out, and it does not come back for them."""
    with contextlib.suppress(KeyError), window.fence() as epoch:
        if world.rank == 0:
            epoch.put(-ONE, 1, 0)
            raise KeyError
        world.barrier()
        epoch.put(-ONE, 0, world.rank)
    if world.rank == 0:
        world.barrier()
    assert world.allreduce(window.local[0] if world.rank else 0, Op.MIN) == -1
    assert window.local[1] == (-1 if world.rank == 0 else 1)


def test_a_destructor_may_use_the_window(world: World) -> None:
    """It runs when the package lets go of an array, which is under none of its locks."""
    window = world.expose(np.arange(4))
    ran: list[object] = []
    with window.lock_all() as epoch:
        result = np.zeros(4, np.int64)
        weakref.finalize(result, lambda: ran.append(epoch.fetch_add(0, world.rank, 3)))
        epoch.get(result, (world.rank + 1) % world.size, 0)
        del result
        epoch.flush_all()
        assert ran == [3]
    with window.fence() as epoch:
        result = np.zeros(4, np.int64)
        epoch.get(result, (world.rank + 1) % world.size, 0)
        weakref.finalize(result, lambda: ran.append(window.len_of(0)))
        del result
    assert ran == [3, 4]
    window.free()
