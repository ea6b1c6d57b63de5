"""Shared and dynamic windows, layouts at the target, and notified gets."""

import weakref

import numpy as np
import pytest

import onesided
from onesided import Layout, Op


def test_layouts_at_the_target(window: onesided.Window[np.int64], peer: int) -> None:
    column = Layout.strided(3, 1, 4, np.int64)
    cases = [
        (column.at(1), [1, 5, 9]),
        (column.repeat(2, 1).at(2), [2, 6, 10, 3, 7, 11]),
        (Layout.subarray([3, 4], [2, 2], [1, 1], np.int64).at(0), [5, 6, 9, 10]),
        (Layout.indexed([(-1, 1), (3, 2)], np.int64).at(4), [3, 7, 8]),
        (Layout.composite([(3, column), (0, column)], np.int64).at(0), [3, 7, 11, 0, 4, 8]),
    ]
    for place, expected in cases:
        result = np.zeros(len(expected), np.int64)
        with window.fence() as epoch:
            epoch.get(result, peer, place)
        assert list(result) == expected

    with window.fence() as epoch:
        epoch.accumulate(np.full(len(column), 100), peer, column.at(0), Op.SUM)
        with pytest.raises(onesided.Error, match="outside"):
            epoch.put(np.zeros(3, np.int64), peer, column.at(4))
        with pytest.raises(TypeError, match="float64"):
            epoch.put(np.zeros(3, np.int64), peer, Layout.strided(3, 1, 4, float).at(0))
    assert list(window.local[::4]) == [100, 104, 108]


def test_a_notified_get(window: onesided.Window[np.int64], peer: int) -> None:
    result = np.zeros(12, np.int64)
    with window.lock_all() as epoch:
        epoch.get_notify(result, peer, 0, 5)
        window.wait_notifications(5, 1)
        window.local[:] = -1
    assert list(result) == list(range(12))


@pytest.mark.parametrize("keep_a_view", [False, True])
def test_a_shared_window(world: onesided.World, peer: int, keep_a_view: bool) -> None:
    kept = None
    with world.allocate_shared(1 + world.rank, np.float32) as window:
        window.local[:] = world.rank
        with window.fence() as epoch:
            assert list(epoch.segment(peer)) == [peer] * (1 + peer)
            if keep_a_view and world.rank == 0:
                kept = epoch.segment(peer)[1:]
    with pytest.raises(onesided.Error, match="freed"):
        _ = window.local
    with world.allocate_shared(4, np.float32) as other:
        other.local[:] = -1
        world.barrier()
        assert kept is None or list(kept) == [1]


def test_a_dynamic_window(world: onesided.World, peer: int) -> None:
    with world.dynamic(np.int16) as window:
        mine = np.zeros(4, np.int16)
        addresses = world.allgatherv([window.attach(mine)])
        alive = weakref.ref(mine)
        del mine
        with window.fence() as epoch:
            epoch.put(np.array([7, 8], np.int16), peer, int(addresses[peer][0]) + 2)
        attached = alive()
        assert attached is not None
        assert list(attached) == [0, 7, 8, 0]
        window.detach(attached)
        with pytest.raises(onesided.Error, match="attached"):
            window.detach(attached)
        with pytest.raises(TypeError, match="int16"):
            window.attach(np.zeros(4))
        del attached
        assert alive() is None
