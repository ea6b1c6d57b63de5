"""Bad input raises an exception that says why, and the window stays usable."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytest

import onesided
from onesided import Op, Window, World

Words = Window[np.int64]


@contextmanager
def fails(kind: str, match: str | None = None) -> Iterator[None]:
    with pytest.raises(onesided.Error, match=match) as caught:
        yield
    assert caught.value.kind == kind


def read_only(count: int) -> Any:
    return np.frombuffer(bytes(8 * count), np.int64)


def test_bad_arrays(window: Words, peer: int) -> None:
    wrong: Any
    with window.fence() as epoch:
        for wrong in np.zeros(1), np.zeros(1, ">i8"), np.zeros(1, "u8"), np.zeros(1, object):
            with pytest.raises(TypeError, match="but the window holds int64"):
                epoch.put(wrong, peer, 0)
        with pytest.raises(TypeError, match="ndarray"):
            epoch.put([1], peer, 0)  # type: ignore[arg-type]
        with pytest.raises(ValueError, match="read-only"):
            epoch.get(read_only(1), peer, 0)
        with fails("layout"):
            epoch.get_accumulate(np.ones(2, np.int64), np.ones(3, np.int64), peer, 0, Op.SUM)
        epoch.put(read_only(2), peer, 1)
    assert window.local[:4].tolist() == [0, 0, 0, 3]


def test_bad_numbers(world: World, window: Words, peer: int) -> None:
    one = np.ones(1, np.int64)
    with window.lock_all() as epoch:
        with fails("rank"):
            epoch.put(one, world.size, 0)
        with fails("range"):
            epoch.put(one, peer, 12)
        with pytest.raises(OverflowError):
            epoch.put(one, peer, -1)
        with pytest.raises(TypeError, match="cast"):
            epoch.fetch_add(1.5, peer, 0)
        with pytest.raises(OverflowError):
            epoch.fetch_add(2**63, peer, 0)
        with fails("setting", "adaptive"):
            epoch.flush(peer, mode="sometimes")  # type: ignore[arg-type]
        with pytest.raises(ValueError, match="timeout"):
            epoch.flush(peer, timeout=-1)
        assert epoch.fetch_add(0, peer, 11) == 11


def test_bad_batches(world: World, window: Words, peer: int) -> None:
    with fails("range", "entry 1"):
        window.prepare(peer, [0, 1], np.array([0, -1]), [1, 1], 2)
    with fails("range", "entry 0"):
        window.prepare(peer, [2], [0], [1], 2)
    with fails("argument"):
        window.prepare(peer, [0, 1], [0], [1], 2)
    with pytest.raises(TypeError, match="`remote` must be a 1-D array of integers"):
        window.prepare(peer, [0], np.zeros(1), [1], 1)
    with pytest.raises(OverflowError, match="`lengths`"):
        window.prepare(peer, [0], [0], [-1], 1)

    batch = window.prepare(peer, [2], [0], [2], 4)
    with window.lock_all() as epoch:
        with pytest.raises(ValueError, match="4 elements, but this one has 3"):
            epoch.get_batch(batch, np.empty(3, np.int64))
        with pytest.raises(ValueError, match="C-contiguous"):
            epoch.get_batch(batch, np.empty(8, np.int64)[::2])
        with pytest.raises(ValueError, match="read-only"):
            epoch.get_batch(batch, read_only(4))
    with world.allocate(1, np.int64) as other, other.lock_all() as epoch, fails("range"):
        epoch.put_batch(batch, read_only(4))


def test_misused_epochs(window: Words, peer: int) -> None:
    one, epoch = np.ones(1, np.int64), window.lock_all()
    with fails("epoch", "with"):
        epoch.put(one, peer, 0)
    with epoch:
        with fails("epoch"), window.lock_all():
            pass
        with fails("epoch"):
            window.free()
    with pytest.raises(KeyError), epoch:
        raise KeyError
    with fails("epoch"):
        epoch.put(one, peer, 0)
    window.free()
    with fails("epoch", "freed"):
        window.len_of(peer)
    with fails("epoch", "freed"), epoch:
        pass


@pytest.mark.parametrize(
    ("create", "raised"),
    [
        (lambda world: world.allocate(1, object), TypeError),
        (lambda world: world.allocate(-1, np.int64), OverflowError),
        (lambda world: world.allocate(2**62, np.int64), onesided.Error),
        (lambda world: world.expose([1, 2]), TypeError),
        (lambda world: world.expose(np.zeros(4, np.int64)[::2]), ValueError),
    ],
)
def test_one_ranks_mistake_fails_a_creation_on_all(world: World, create: Any, raised: Any) -> None:
    if world.rank == 1:
        with pytest.raises(raised):
            create(world)
    else:
        with pytest.raises(onesided.Error, match="rank 1"):
            world.allocate(1, np.int64)


def test_ranks_must_agree_on_the_dtype(world: World) -> None:
    with pytest.raises(onesided.Error, match=r"float64.*int64|int64.*float64") as caught:
        world.allocate(1, np.float64 if world.rank == 1 else np.int64)
    assert caught.value.kind == "argument"


def test_bad_start_up(world: World) -> None:
    with fails("setting", "ONESIDED_WAIT"):
        onesided.init(wait="sometimes")
    with pytest.raises(ZeroDivisionError):
        onesided.init_with(world.rank, world.size, lambda _: [bytes(1 // 0)])
    with pytest.raises(ValueError, match="each rank"):
        onesided.init_with(world.rank, world.size, lambda mine: [mine])


def test_a_creation_and_an_allgather_do_not_satisfy_each_other(world: World) -> None:
    group = world.subgroup(range(world.size), tag=3)
    with pytest.raises(onesided.Error, match=r"allgather.*creation"):
        group.allgather(b"") if world.rank == 1 else group.allocate(1, np.int64)
