"""These tests run under mpirun, on two ranks or more. Each rank works on the next in a ring."""

import faulthandler
from collections.abc import Iterator

import numpy as np
import pytest

import onesided

SECONDS_PER_TEST = 60
worlds: list[onesided.World] = []


@pytest.fixture(scope="session", autouse=True)
def world() -> Iterator[onesided.World]:
    with onesided.init(stats=False, timeout=SECONDS_PER_TEST) as world:
        assert world.size > 1, "start these tests with mpirun"
        worlds.append(world)
        yield world


@pytest.fixture(autouse=True)
def time_limit() -> Iterator[None]:
    faulthandler.dump_traceback_later(SECONDS_PER_TEST, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def peer(world: onesided.World) -> int:
    return (world.rank + 1) % world.size


@pytest.fixture
def window(world: onesided.World) -> Iterator[onesided.Window[np.int64]]:
    """The numbers 0 to 11 on each rank."""
    with world.allocate(12, np.int64) as window:
        window.local[:] = np.arange(12)
        world.barrier()
        yield window


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    """Ends the job at the first failure, which leaves the ranks out of step."""
    if report.failed and worlds:
        worlds[0].abort(1, f"{report.nodeid}\n{report.longreprtext}")
