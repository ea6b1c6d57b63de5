"""Whatever one rank passes to a collective call, all ranks raise, and the next call is in step."""

import itertools
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pytest
from mishaps import JUNK, collectives, spoiled

import onesided
from onesided import Layout, Op, Request, Window, World

NAMES = list(collectives(1, np.zeros(1), 0))
LOCAL = ["abort", "progress", "rank", "size", "stats", "subgroup"]


def refuse_in_every_way(
    world: World,
    method: Callable[..., Any],
    parameters: dict[str, Any],
    right: Callable[[], object] | None = None,
) -> None:
    for turn, wrong in enumerate(spoiled(parameters)):
        culprit = turn % world.size
        if world.rank == culprit:
            with pytest.raises(Exception):  # noqa: B017, PT011
                method(*wrong.arguments, **wrong.keywords)
        else:
            with pytest.raises(onesided.Error) as caught:
                right() if right else method(**parameters)
            assert caught.value.kind in ("argument", "resource"), (wrong, caught.value)
        assert world.allreduce(turn, Op.SUM) == turn * world.size


def test_every_call_of_a_world_is_tried() -> None:
    public = [name for name in dir(World) if not name.startswith("_")]
    assert public == sorted([*NAMES, *LOCAL, "finalize"])


@pytest.mark.parametrize("name", NAMES)
def test_a_call_of_a_world(world: World, name: str) -> None:
    parameters = collectives(world.size, np.ones((world.size, 2), np.int64), 1)[name]
    refuse_in_every_way(world, getattr(world, name), parameters)


def test_the_others_hear_who_and_why(world: World) -> None:
    with pytest.raises((OverflowError, onesided.Error), match="negative") as caught:
        world.reduce(1, Op.SUM, -1 if world.rank == 1 else 0)
    assert world.rank == 1 or "rank 1" in str(caught.value)


def test_the_calls_of_an_array(world: World) -> None:
    with world.array(world.size, np.int64) as array:
        refuse_in_every_way(world, array.sync, {})
        refuse_in_every_way(world, array.free, {})
        array.scatter(range(world.size), 1, Op.SUM)
        array.sync()
        assert array.local.tolist() == [world.size]


@pytest.mark.parametrize("kind", ["allocate", "allocate_shared"])
def test_the_calls_of_a_window(world: World, peer: int, kind: str) -> None:
    if kind == "allocate_shared" and not is_on_one_host(world):
        pytest.skip("the ranks share no memory")
    with getattr(world, kind)(1, np.int64) as window:
        refuse_in_every_way(world, window.free, {})
        refuse_in_every_way(world, window.fence, {}, lambda: window.fence().__enter__())
        with window.fence() as epoch:
            refuse_in_every_way(world, epoch.close, {})
            epoch.put(np.array([7]), peer, 0)
        assert window.local.tolist() == [7]


def is_on_one_host(world: World) -> bool:
    with suppress(onesided.Error), world.allocate_shared(0, np.uint8):
        return True
    return False


def test_start_up_and_its_end(world: World) -> None:
    settings: Any = {"wait": "sometimes"} if world.rank == 1 else {}
    with pytest.raises(onesided.Error, match="sometimes"):
        onesided.init_with(world.rank, world.size, world.allgather, **settings)
    with onesided.init_with(world.rank, world.size, world.allgather, timeout=30) as second:
        # It ends the job whatever becomes of it, so a bad argument must not begin it.
        if world.rank == 1:
            with pytest.raises(TypeError):
                second.finalize(0)  # type: ignore[call-arg]


def test_a_refused_creation_keeps_no_memory(world: World) -> None:
    memory = np.zeros(4)
    watch = weakref.ref(memory)
    with suppress(TypeError, onesided.Error):
        world.expose(*[memory] * (1 + (world.rank == 1)))
    del memory
    assert watch() is None


def test_no_argument_panics(world: World, window: Window[np.int64]) -> None:
    """A panic is no `Exception`, and so would end the test."""
    sizes = [-1, 0, 1, 2**31, 2**62, 2**63, 2**64 - 1]
    arrays = [np.zeros(0, np.int64), np.zeros((), np.int64), np.zeros((2, 0, 2), np.int64)]
    values = [*JUNK, *sizes, *arrays, [2**63] * 2, [(2**62, 2**62)], slice(2**63, 1), None]
    alone, one, strided = world.subgroup([world.rank]), np.ones(1, np.int64), Layout.strided
    with alone.array((3, 3), np.int64) as array, window.lock_all() as epoch:
        calls: list[tuple[Callable[..., Any], tuple[Any, ...]]] = [
            *(
                (getattr(alone, name), (*given.values(),))
                for name, given in collectives(1, one, 0).items()
            ),
            (world.subgroup, ([world.rank], 0)),
            (array.accumulate, (slice(0, 1), 1, Op.SUM)),
            (array.scatter, ([0], 1, Op.SUM)),
            (array.gather, ([0],)),
            (array.locate, (0,)),
            (window.prepare, (0, [0], [0], [1], 1)),
            (window.start, ([0],)),
            (window.notifications, (0,)),
            (epoch.put_notify, (one, 0, 0, 0)),
            (epoch.get_accumulate, (one, one.copy(), 0, 0, Op.SUM)),
            (epoch.compare_and_swap, (0, 0, 0, 0)),
            (strided, (1, 1, 1, np.int64)),
            (strided(2, 1, 2, np.int64).repeat, (1, 1)),
            (Layout.subarray, ([2], [1], [0], np.int64)),
            (Layout.indexed, ([(0, 1)], np.int64)),
            (Request.wait_all, ([],)),
        ]
        for (method, right), value in itertools.product(calls, values):
            for index in range(len(right)):
                with suppress(Exception):
                    made = method(*right[:index], value, *right[index + 1 :])
                    getattr(made, "free", int)()
        assert alone.allreduce(3, Op.SUM) == 3
