"""Waits release the GIL, time out, and honour Ctrl-C."""

import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import pytest

from onesided import Error, Window, World

Words = Window[np.int64]
Mode = Literal["adaptive", "spin", "block"]
every_mode = pytest.mark.parametrize("mode", ["adaptive", "spin", "block"])


def press_ctrl_c_soon() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()


@every_mode
def test_another_thread_runs_during_a_wait(world: World, window: Words, mode: Mode) -> None:
    with window.lock_all() as epoch:
        notify = threading.Timer(0.02, epoch.put_notify, (np.ones(1, np.int64), world.rank, 0, 0))
        notify.start()
        assert window.wait_notifications(0, 1, mode=mode) == 1
        notify.join()


@every_mode
def test_a_wait_times_out(window: Words, mode: Mode) -> None:
    with pytest.raises(Error) as caught:
        window.wait_notifications(0, 1, mode=mode, timeout=0.01)
    assert caught.value.kind == "timeout"


@every_mode
def test_ctrl_c_ends_a_wait(window: Words, mode: Mode) -> None:
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        press_ctrl_c_soon()
        window.wait_notifications(0, 1, mode=mode)


def test_an_interrupted_epoch_can_be_closed_later(world: World, window: Words) -> None:
    side = world.subgroup(range(world.size), tag=2)
    epoch = window.fence().__enter__()
    if world.rank == 0:
        epoch.put(np.array([-1]), 1, 0)
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            press_ctrl_c_soon()
            epoch.close()
    side.barrier()
    epoch.close()
    assert window.local[0] == (-1 if world.rank == 1 else 0)


def test_ctrl_c_in_a_fence_waits_for_nobody(window: Words, peer: int) -> None:
    with pytest.raises(KeyboardInterrupt), window.fence() as epoch:
        raise KeyboardInterrupt
    assert epoch.fetch_add(0, peer, 3) == 3
    epoch.close()


def test_threads_share_an_epoch(world: World, window: Words) -> None:
    with window.lock_all() as epoch, ThreadPoolExecutor(4) as pool:
        tickets = set(pool.map(lambda _: int(epoch.fetch_add(1, 0, 0)), range(200)))
    assert len(tickets) == 200
    world.barrier()
    assert window.local[0] == (200 * world.size if world.rank == 0 else 0)


def test_ctrl_c_ends_a_loop_of_polls(window: Words) -> None:
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        press_ctrl_c_soon()
        all(window.notifications(0) == 0 for _ in itertools.count())


def test_a_window_is_not_freed_under_another_thread(window: Words) -> None:
    """A signal handler stands in for the thread: it runs in the middle of the wait."""
    signal.signal(signal.SIGALRM, lambda *_: window.free())
    with pytest.raises(Error, match="is using the window"):  # noqa: PT012
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        window.wait_notifications(0, 1)
