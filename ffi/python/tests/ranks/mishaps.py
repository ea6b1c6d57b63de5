"""What goes wrong around a call: stalled peers, Ctrl-C, timeouts and bad arguments."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

import onesided
from onesided import Distribution, Op, World

T = TypeVar("T")


def processes(world: World) -> list[int]:
    return [int(part[0]) for part in world.allgatherv([os.getpid()])]


@contextmanager
def stalled(process: int, seconds: float = 30) -> Iterator[threading.Timer]:
    """Stops a process until the block ends, or for so long. The timer lives while it is stopped."""
    os.kill(process, signal.SIGSTOP)
    while Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "T":
        time.sleep(0.001)
    resume = threading.Timer(seconds, os.kill, (process, signal.SIGCONT))
    resume.start()
    try:
        yield resume
    finally:
        resume.cancel()
        resume.join()
        os.kill(process, signal.SIGCONT)


def repeated(call: Callable[[], T], ctrl_c_after: float = 0) -> T:
    """Repeats a call that ends in a timeout or Ctrl-C, as the manual advises."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    has_returned = False
    while not has_returned:
        try:
            delay, ctrl_c_after = ctrl_c_after, 0
            signal.setitimer(signal.ITIMER_REAL, delay)
            while not has_returned:
                try:
                    result = call()
                    has_returned = True
                except onesided.Error as error:
                    if error.kind != "timeout":
                        raise
        except KeyboardInterrupt:
            pass
        finally:
            # Python raises a late Ctrl-C at the end of this native call at the latest.
            try:  # noqa: SIM105
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                pass
    return result


def impatient_twin(world: World, **settings: Any) -> World:
    """The same ranks, in a job whose waits time out soon."""
    return onesided.init_with(world.rank, world.size, world.allgather, timeout=0.04, **settings)


def created(world: World, twin: World, create: Callable[[World], T]) -> T:
    """Tries until the creation has not timed out on any rank, each time in a new group."""
    while True:
        tag = int(world.allreduce(time.monotonic_ns(), Op.MAX))
        made = None
        with suppress(onesided.Error):
            made = create(twin.subgroup(range(world.size), tag))
        if world.allreduce(made is not None, Op.LOGICAL_AND) and made is not None:
            return made


class Unconvertible:
    def __array__(self, *_: object, **__: object) -> Any:
        raise ZeroDivisionError

    def __index__(self) -> int:
        raise ZeroDivisionError


JUNK = [object(), Unconvertible(), "\ud800", range(2**62)]
WRONG_FOR: dict[str, list[Any]] = {
    "root": [-1, 2**70, 10**6, 0.0, None],
    "op": ["sum", 0, None],
    "len": [-1, 2**62, 1.5, None],
    "dtype": [object, "no such type", ">i8", None],
    "key": [object, "no such type", "S", None],
    "value": [object, "(2,)f4", ">i8", None],
    "shape": [-1, (2**40, 2**40), [1.5]],
    "distribution": [None, "block"],
    "values": [[[1], [1, 2]], ["text"], None],
    "array": [[1, 2], np.zeros(4, np.int64)[::2], None],
    "parts": [[], [[1]], 3],
    "mine": ["text", None],
}


class Call(NamedTuple):
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


def spoiled(parameters: dict[str, Any]) -> list[Call]:
    """Many wrong ways to make the call whose right arguments are these."""
    names, right = list(parameters), tuple(parameters.values())
    calls = [Call((*right, 0), {}), Call(right, {"no_such": 0})]
    for index, name in enumerate(names):
        calls.append(Call(right, {name: parameters[name]}))
        if name != "distribution":
            calls.append(Call((), {key: parameters[key] for key in names if key != name}))
        for wrong in [*JUNK, *WRONG_FOR[name]]:
            calls.append(Call((*right[:index], wrong, *right[index + 1 :]), {}))
            calls.append(Call((), {**parameters, name: wrong}))
    return calls


def collectives(size: int, mine: Any, root: int) -> dict[str, dict[str, Any]]:
    """The right arguments of each collective call of a world. `mine` has a row for each rank."""
    return {
        "barrier": {},
        "allgather": {"mine": mine.tobytes()},
        "broadcast": {"array": mine, "root": root},
        "allreduce": {"values": mine, "op": Op.SUM},
        "map": {"key": np.int64, "value": np.int64},
        "reduce": {"values": mine, "op": Op.SUM, "root": root},
        "scan": {"values": mine, "op": Op.SUM},
        "gather": {"values": mine, "root": root},
        "gatherv": {"values": mine, "root": root},
        "allgatherv": {"values": mine},
        "alltoall": {"values": mine},
        "alltoallv": {"parts": list(mine)},
        "array": {"shape": (size, 2), "dtype": np.int64, "distribution": Distribution.BLOCK},
        "allocate": {"len": 2, "dtype": np.int64},
        "allocate_shared": {"len": 2, "dtype": np.int64},
        "dynamic": {"dtype": np.int64},
        "expose": {"array": mine},
    }
