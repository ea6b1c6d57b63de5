"""Random programs that time out, are interrupted, overlap their buffers and pass bad arguments.

Every rank draws the same program from the seed, and keeps a numpy model of all memory. After each
step the two must agree. `SEEDS=100-200` runs other seeds.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pytest
from mishaps import collectives, created, impatient_twin, processes, repeated, spoiled, stalled
from numpy.testing import assert_equal
from numpy.typing import NDArray

import onesided
from onesided import Distribution, Lock, Op, World

T = TypeVar("T")
Words = NDArray[np.int64]
FIRST, LAST = map(int, os.environ.get("SEEDS", "0-7").split("-"))
STEPS = 15
WINDOW = 40_000
# Each rank's part is more than an array lets be under way, so that a write waits between pieces.
LARGE_PART = 1_200_000
UFUNCS: dict[Op, np.ufunc] = {Op.SUM: np.add, Op.BIT_XOR: np.bitwise_xor, Op.MAX: np.maximum}


@dataclass
class Modelled:
    """An array, or a window with a row for each rank, and what it should hold."""

    real: Any
    model: Words
    mine: Any

    def reset(self) -> None:
        self.model[...] = np.arange(self.model.size).reshape(self.model.shape)
        self.real.local[...] = self.model[self.mine]


@dataclass
class Memory:
    arrays: list[Modelled]
    windows: list[Modelled]


@pytest.fixture(scope="module")
def memory(world: World) -> Iterator[Memory]:
    """Some of it is in a job whose waits time out."""

    def array(real: onesided.Array[Any]) -> Modelled:
        return Modelled(real, np.empty(real.shape, np.int64), real.local_slices)

    def window(real: onesided.Window[Any]) -> Modelled:
        return Modelled(real, np.empty((world.size, WINDOW), np.int64), world.rank)

    twin, large = impatient_twin(world, in_flight="64KiB"), world.size * LARGE_PART
    memory = Memory(
        arrays=[
            array(created(world, twin, lambda group: group.array(large, np.int64))),
            array(world.array(world.size * WINDOW, np.int64)),
            array(world.array((37, 29), np.int64, Distribution.CYCLIC)),
            array(created(world, twin, lambda group: group.array((150, 170), np.int64))),
        ],
        windows=[
            window(world.allocate(WINDOW, np.int64)),
            window(created(world, twin, lambda group: group.expose(np.zeros(WINDOW, np.int64)))),
        ],
    )
    yield memory
    for each in memory.arrays + memory.windows:
        repeated(each.real.free)
    world.barrier()
    with suppress(onesided.Error):
        twin.finalize()


class Program:
    """Its draws do not depend on the rank, or on what happens."""

    def __init__(self, world: World, memory: Memory, seed: int) -> None:
        self.world, self.memory, self.random = world, memory, np.random.default_rng(seed)
        self.processes, self.notes = processes(world), [""]
        # A program of few kinds of step gets further with each.
        self.kinds = [self.one_of(STEP_KINDS) for _ in range(4)]

    def below(self, limit: int) -> int:
        return int(self.random.integers(limit))

    def one_of(self, options: list[T]) -> T:
        return options[self.below(len(options))]

    def span(self, limit: int) -> slice:
        """Often nearly all, and often little."""
        count = self.one_of([limit - self.below(3), 1 + self.below(min(limit, 20))])
        start = self.below(limit - count + 1)
        return slice(start, start + count)

    def step(self) -> None:
        self.actor = self.below(self.world.size)
        self.other = (self.actor + 1 + self.below(self.world.size - 1)) % self.world.size
        self.is_actor, self.stalls = self.world.rank == self.actor, self.below(4) == 0
        self.ctrl_c_after = self.one_of([0, 1e-5, 1e-4, 1e-3, 1e-2]) * (1 + self.random.random())
        kind = self.one_of(self.kinds)
        self.notes = [f"{kind.__name__} by rank {self.actor}", "stalled" * self.stalls]
        self.notes.append(f"Ctrl-C after {self.ctrl_c_after:.1e} s" * (self.ctrl_c_after > 0))
        touched = kind(self)
        self.world.barrier()
        if touched:
            assert np.array_equal(touched.real.local, touched.model[touched.mine]), "wrong memory"
        self.world.barrier()

    def stall(self) -> AbstractContextManager[object]:
        return stalled(self.processes[self.other], 0.12) if self.stalls else nullcontext()

    def troubled(self, call: Callable[[], T]) -> T:
        with self.stall():
            return repeated(call, self.ctrl_c_after)

    def source(self, memory: Modelled, count: int, of: Any) -> tuple[Words, Words]:
        """Values and their model. They may lie in the actor's own memory, `of` in the model."""
        own = memory.model[of].reshape(-1)
        if count > own.size or self.below(2):
            values = self.random.integers(1, 1000, count)
            return values, values
        start, step = self.below(own.size - count + 1), self.one_of([1, 1, -1])
        self.notes.append("overlapping")
        real = memory.real.local.reshape(-1)[start : start + count][::step]
        return real, own[start : start + count][::step].copy()

    def slices_of_actor(self, array: Modelled) -> tuple[slice, ...]:
        mine = [(side.start, side.stop, side.step) for side in array.mine]
        theirs = self.world.allgatherv(np.ravel(mine))[self.actor]
        return tuple(slice(*map(int, side)) for side in theirs.reshape(-1, 3))

    def write_a_tile(self) -> Modelled:
        array, op = self.one_of(self.memory.arrays), self.one_of([None, None, *UFUNCS])
        own = self.slices_of_actor(array)
        tile = tuple(map(self.span, array.model.shape))
        if array.model.ndim == 1 and self.below(2):
            within = self.span(own[0].stop - own[0].start)
            tile = (slice(own[0].start + within.start, own[0].start + within.stop),)
        target = array.model[tile]
        values, model = self.source(array, target.size, own)
        self.notes.append(f"{op} on {tile}")
        if self.is_actor:
            values = values.reshape(target.shape)
            if op is None:
                self.troubled(lambda: array.real.put(tile, values))
            else:
                self.troubled(lambda: array.real.accumulate(tile, values, op))
            repeated(array.real.flush)
        model = model.reshape(target.shape)
        target[...] = model if op is None else UFUNCS[op](target, model)
        return array

    def scatter(self) -> Modelled:
        array, op = self.one_of(self.memory.arrays), self.one_of(list(UFUNCS))
        indices = self.random.integers(array.model.size, size=self.one_of([1, 50, 20_000]))
        values, model = self.source(array, indices.size, self.slices_of_actor(array))
        if self.is_actor:
            self.troubled(lambda: array.real.scatter(indices, values, op))
            repeated(array.real.flush)
        UFUNCS[op].at(array.model.reshape(-1), indices, model)
        return array

    def read_an_array(self) -> None:
        array = self.one_of(self.memory.arrays[1:])
        tile = tuple(map(self.span, array.model.shape))
        indices = self.random.integers(array.model.size, size=100)
        if self.is_actor:
            assert_equal(self.troubled(lambda: array.real[tile]), array.model[tile])
            assert_equal(repeated(lambda: array.real.gather(indices)), array.model.flat[indices])

    def write_an_array_badly(self) -> Modelled:
        array = self.one_of(self.memory.arrays)
        indices, values = self.random.integers(array.model.size, size=5000), np.ones(5000, np.int64)
        indices[self.below(5000)] = self.one_of([-1, array.model.size])
        wrong: Callable[[], None] = self.one_of(
            [
                lambda: array.real.scatter(indices, values, Op.SUM),
                lambda: array.real.scatter([0, 1], [1, 2.5], Op.SUM),
                lambda: array.real.put(slice(0, array.model.shape[0] + 1), 1),
                lambda: array.real.accumulate(slice(0, 3), values, Op.SUM),
            ]
        )
        if self.is_actor:
            with pytest.raises((onesided.Error, TypeError, ValueError)):
                wrong()
            repeated(array.real.flush)
        return array

    @contextmanager
    def locked(self, window: Modelled, rank: int) -> Iterator[Any]:
        epoch = window.real.lock(Lock.EXCLUSIVE, rank)
        yield repeated(epoch.__enter__)
        repeated(epoch.close)

    def transfer(self) -> Modelled:
        window, rank = self.one_of(self.memory.windows), self.one_of([self.actor, self.other])
        span, op = self.span(WINDOW), self.one_of([None, *UFUNCS])
        target = window.model[rank, span]
        values, model = self.source(window, target.size, self.actor)
        result = np.empty_like(target)
        self.notes.append(f"{op} on {span} of rank {rank}")
        target[...] = model if op is None else UFUNCS[op](target, model)
        if self.is_actor:
            with self.locked(window, rank) as epoch:
                if op is None:
                    self.troubled(lambda: epoch.put(values, rank, span.start))
                else:
                    self.troubled(lambda: epoch.accumulate(values, rank, span.start, op))
                repeated(lambda: epoch.flush(rank))
                repeated(repeated(lambda: epoch.rget(result, rank, span.start)).wait)
            assert np.array_equal(result, target), "wrong memory"
        return window

    def atomic(self) -> Modelled:
        window, at, swaps = self.one_of(self.memory.windows), self.below(WINDOW), self.below(2)
        rank, old = self.other, window.model[self.other, at]
        if self.is_actor:
            with self.locked(window, rank) as epoch:
                if swaps:
                    got = self.troubled(lambda: epoch.compare_and_swap(old, old + 7, rank, at))
                else:
                    got = self.troubled(lambda: epoch.fetch_add(7, rank, at))
            assert got == old, "wrong fetched value"
        window.model[rank, at] += 7
        return window

    def leave_a_lock(self) -> Modelled:
        """The block's exception is caught, and another rank wants the lock."""
        window, at = self.memory.windows[0], self.below(WINDOW)
        raised = self.one_of([KeyError, KeyboardInterrupt])
        self.notes.append(raised.__name__)
        if self.is_actor:
            with suppress(raised), window.real.lock(Lock.EXCLUSIVE, self.other) as epoch:
                epoch.fetch_add(1, self.other, at)
                raise raised
        self.world.barrier()
        if self.world.rank == self.other:
            with window.real.lock(Lock.EXCLUSIVE, self.other) as epoch:
                epoch.fetch_add(1, self.other, at)
        window.model[self.other, at] += 2
        return window

    def meet_late(self) -> None:
        meet = self.one_of([self.world.barrier, *(each.real.sync for each in self.memory.arrays)])
        time.sleep(0.08 * (self.stalls and not self.is_actor))
        repeated(lambda: meet(), self.ctrl_c_after * self.is_actor)

    def collective(self) -> None:
        world, size, root = self.world, self.world.size, self.other
        rows = self.random.integers(1000, size=(size, size, self.one_of([1, 300])))
        mine, flat = rows[world.rank].copy(), [row.reshape(-1) for row in rows]
        results = {
            "allgather": [row.tobytes() for row in rows],
            "allgatherv": flat,
            "allreduce": rows.sum(0),
            "alltoall": rows[:, world.rank],
            "alltoallv": list(rows[:, world.rank]),
            "gather": rows if world.rank == root else None,
            "gatherv": flat if world.rank == root else None,
            "reduce": rows.sum(0) if world.rank == root else None,
            "scan": rows[: world.rank + 1].sum(0),
        }
        calls = collectives(size, mine, root)
        name = self.one_of(list(calls))
        self.refused(getattr(world, name), calls[name])
        name = name if name in results else "allreduce"
        assert_equal(getattr(world, name)(**calls[name]), results[name])

    def end_badly(self) -> None:
        array, window = self.memory.arrays[1].real, self.memory.windows[0].real
        self.refused(self.one_of([array.sync, array.free, window.free]), {})

    def refused(self, method: Callable[..., object], parameters: dict[str, Any]) -> None:
        wrong = self.one_of(spoiled(parameters))
        self.notes.append(f"{method.__qualname__} with {wrong!r:.200}")
        if self.is_actor:
            with pytest.raises(Exception):  # noqa: B017, PT011
                method(*wrong.arguments, **wrong.keywords)
        else:
            with pytest.raises(onesided.Error):
                method(**parameters)


STEP_KINDS: list[Callable[[Program], Modelled | None]] = [
    *[Program.write_a_tile, Program.transfer, Program.collective] * 3,
    *[Program.scatter, Program.atomic] * 2,
    Program.read_an_array,
    Program.write_an_array_badly,
    Program.leave_a_lock,
    Program.meet_late,
    Program.end_badly,
]


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_a_wrong_program(world: World, memory: Memory, seed: int) -> None:
    for each in memory.arrays + memory.windows:
        each.reset()
    program = Program(world, memory, seed)
    for step in range(STEPS):
        try:
            program.step()
        except BaseException as raised:
            raised.add_note(f"seed {seed}, step {step}: {', '.join(filter(None, program.notes))}")
            raise
