"""Windows, epochs and operations give the right values."""

from typing import Any

import numpy as np
import pytest

import onesided
from onesided import Lock, Op, Request, Window, World

Words = Window[np.int64]
DTYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_sums_of_every_dtype(world: World, dtype: str) -> None:
    values = np.array([1, 2, -3]).astype(dtype)
    with world.allocate(3 if world.rank == 0 else 0, dtype) as window:
        assert (window.len_of(0), window.len_of(1), window.local.dtype) == (3, 0, values.dtype)
        with window.fence() as epoch:
            epoch.accumulate(values, 0, 0, Op.SUM)
    if world.rank == 0:
        assert (window.local == values * world.size).all()


@pytest.mark.parametrize(
    ("op", "dtype", "model"),
    [
        (Op.PRODUCT, "c16", np.multiply),
        (Op.MIN, "i1", np.minimum),
        (Op.MAX, "u1", np.maximum),
        (Op.LOGICAL_AND, "?", np.logical_and),
        (Op.LOGICAL_OR, "?", np.logical_or),
        (Op.LOGICAL_XOR, "?", np.logical_xor),
        (Op.BIT_AND, "i4", np.bitwise_and),
        (Op.BIT_OR, "i4", np.bitwise_or),
        (Op.BIT_XOR, "i4", np.bitwise_xor),
        (Op.REPLACE, "f4", lambda _, new: new),
        (Op.NO_OP, "f8", lambda old, _: old),
    ],
)
def test_reductions_match_numpy(world: World, peer: int, op: Op, dtype: str, model: Any) -> None:
    before, data = np.array([[0, 0, 6, -5], [0, 3, 0, 12]]).astype(dtype)
    fetched = np.empty_like(before)
    with world.expose(before.copy()) as window, window.fence() as epoch:
        epoch.get_accumulate(data, fetched, peer, 0, op)
    assert (fetched == before).all()
    assert (window.local == model(before, data)).all()


def test_strided_arrays_move_in_row_major_order(window: Words, peer: int) -> None:
    grid = np.full((4, 6), -1)
    with window.fence() as epoch:
        epoch.get(grid[::-2, 1::2], peer, 6)
    assert grid[3].tolist() == [-1, 6, -1, 7, -1, 8]
    assert grid[1].tolist() == [-1, 9, -1, 10, -1, 11]
    assert (grid[::2] == -1).all()
    with window.fence() as epoch:
        epoch.put(np.arange(6).reshape(2, 3).T, peer, 0)
        epoch.accumulate(np.broadcast_to(np.int64(100), (2, 2)), peer, 6, Op.SUM)
        epoch.put(np.array(-7), peer, 11)
        epoch.put(np.empty((0, 3), np.int64)[:, ::2], peer, 12)
    assert window.local.tolist() == [0, 3, 1, 4, 2, 5, 106, 107, 108, 109, 10, -7]


def test_requests(window: Words, peer: int) -> None:
    results = np.zeros((4, 2), np.int64)
    with window.lock(Lock.SHARED, peer) as epoch:
        pending = [epoch.rget(results[i], peer, 2 * i) for i in range(3)]
        while not pending[0].test():
            pass
        while (index := Request.wait_any(pending, mode="spin")) is not None:
            pending.pop(index).wait(mode="block")
        assert results[:3].ravel().tolist() == list(range(6))
        ones = np.ones(2, np.int64)
        Request.wait_all(
            [
                epoch.rput(ones, peer, 0),
                epoch.raccumulate(ones, peer, 10, Op.SUM),
                epoch.rget_accumulate(ones, results[3], peer, 10, Op.SUM),
            ],
            mode="adaptive",
        )
        assert results[3].tolist() == [11, 12]
        epoch.flush(peer)
        epoch.get(results[0], peer, 0)
        epoch.flush_local(peer)
        assert results[0].tolist() == [1, 1]


def test_tickets_are_distinct(world: World, window: Words) -> None:
    with window.lock_all() as epoch:
        tickets = np.array([epoch.fetch_add(1, 0, 0) for _ in range(20)])
        won = epoch.compare_and_swap(5, 100 + world.rank, 0, 5) == 5
    everyones = np.frombuffer(b"".join(world.allgather(tickets.tobytes())), np.int64)
    assert sorted(everyones) == list(range(20 * world.size))
    assert world.allgather(bytes([bool(won)])).count(b"\1") == 1


def test_post_and_start(world: World, window: Words, peer: int) -> None:
    with window.post([(world.rank - 1) % world.size]), window.start([peer]) as epoch:
        epoch.put(np.array([peer]), peer, 11)
    assert window.local[11] == world.rank


def test_data_arrives_before_its_notification(window: Words, peer: int) -> None:
    with window.lock_all() as epoch:
        epoch.put_notify(np.full(12, 9), peer, 0, 3)
        assert window.wait_notifications(3, 1) == window.notifications(3) == 1
        epoch.sync()
        assert (window.local == 9).all()


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        np.array,
        lambda values: np.array(values, np.uint64),
        lambda values: np.array(values, ">i8"),
        lambda values: np.array(values, np.int16),
        lambda values: np.repeat(values, 2)[::2],
        lambda values: np.frombuffer(b"\0" + np.array(values).tobytes(), np.int64, offset=1),
    ],
)
def test_batches_from_any_integers(window: Words, peer: int, convert: Any) -> None:
    local, remote, lengths = map(convert, ([0, 2, 3], [10, 0, 5], [2, 1, 1]))
    batch = window.prepare(peer, local, remote, lengths, 4, post_size=2)
    picked = np.empty((2, 2), np.int64)
    with window.lock_all() as epoch:
        epoch.rget_batch(batch, picked).wait()
    assert picked.ravel().tolist() == [10, 11, 0, 5]


def test_a_batch_goes_both_ways(window: Words, peer: int) -> None:
    batch = window.prepare(peer, [0, 1], [7, 2], [1, 1], 2)
    data, back = np.array([30, 40]), np.empty(2, np.int64)
    with window.lock(Lock.EXCLUSIVE, peer) as epoch:
        epoch.put_batch(batch, data)
        epoch.flush_all()
        epoch.accumulate_batch(batch, data, Op.SUM)
        epoch.raccumulate_batch(batch, data, Op.SUM).wait()
        epoch.flush_all()
        epoch.get_batch(batch, back)
        epoch.flush_local_all()
        assert back.tolist() == [90, 120]
        epoch.rput_batch(batch, -data).wait()
    with window.lock(Lock.SHARED, peer) as epoch:
        assert epoch.fetch_and_op(0, peer, 2, Op.NO_OP) == -40


def test_a_subgroup_numbers_its_ranks_anew(world: World) -> None:
    backwards = world.subgroup(range(world.size - 1, -1, -1), tag=1)
    assert backwards.rank == world.size - 1 - world.rank
    with backwards.allocate(world.rank, np.uint8) as window:
        assert window.len_of(0) == world.size - 1


def test_a_runtime_starts_from_an_allgather(world: World, peer: int) -> None:
    second = onesided.init_with(world.rank, world.size, world.allgather, route="framed", stats=True)
    with second, second.allocate(1, np.int8) as window, window.fence() as epoch:
        epoch.put(np.ones(1, np.int8), peer, 0)
        assert window.route_to(peer) == "framed"
        assert second.stats()["puts"] == 1
    assert window.local[0] == 1
