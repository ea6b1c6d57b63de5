"""Whole jobs: each test starts its own, with the launcher that `$MPIRUN` gives."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
TCP = {"ONESIDED_SHM": "off", "UCX_TLS": "tcp,self"}


def launch(
    ranks: int, *arguments: str | Path, **variables: str
) -> subprocess.CompletedProcess[str]:
    mpirun = [*shlex.split(os.environ.get("MPIRUN", "mpirun")), "-n", str(ranks)]
    return subprocess.run(
        ["timeout", "180", *(mpirun if ranks > 1 else []), sys.executable, *arguments],
        env={"UCX_NET_DEVICES": "lo", **os.environ, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )


@pytest.mark.parametrize(
    ("ranks", "variables"),
    [(3, {}), (2, TCP), (2, {"ONESIDED_ROUTE": "rdma"})],
    ids=["auto", "tcp", "rdma"],
)
def test_ranks(ranks: int, variables: dict[str, str]) -> None:
    options = "-q", "-s", "--tb=short", "--color=no", "-p", "no:cacheprovider"
    job = launch(ranks, "-m", "pytest", *options, HERE / "ranks", **variables)
    assert job.returncode == 0, job.stdout
    assert job.stdout.count(" passed") == ranks


@pytest.mark.parametrize("ranks", [1, 4])
def test_example(ranks: int) -> None:
    job = launch(ranks, HERE.parent / "examples" / "sparse_rows.py")
    assert (job.returncode, job.stdout) == (0, f"each of {ranks} ranks fetched 1000 rows\n")


PROGRAM = """
import sys, numpy as np, onesided
with onesided.init() as world, world.allocate(1, np.int64) as window, window.lock_all() as epoch:
    epoch.put(np.ones(1, np.int64), 0, 0)
    {}
"""


def test_an_exception_on_one_rank_ends_the_job() -> None:
    job = launch(2, "-c", PROGRAM.format("1 / world.rank; world.barrier()"))
    assert job.returncode not in (0, 124), job.stdout
    assert "ZeroDivisionError" in job.stdout


def test_a_successful_exit_shuts_down_cleanly() -> None:
    job = launch(2, "-c", PROGRAM.format("sys.exit()"))
    assert (job.returncode, job.stdout) == (0, "")


LOST_REQUEST = """
import numpy as np, onesided, pytest
world = onesided.init()
window = world.expose(np.zeros(1))
if world.rank == 1:
    window.lock(onesided.Lock.EXCLUSIVE, 1).__enter__()
world.barrier()
if world.rank == 0:
    request = window.lock_all().__enter__().rget(np.zeros(1), 1, 0)
world.finalize()
if world.rank == 0:
    for call in lambda: onesided.Request.wait_any([request]), request.wait, request.test:
        pytest.raises(onesided.Error, call)
"""


def test_a_lost_request_fails_every_call_on_it() -> None:
    job = launch(2, "-c", LOST_REQUEST)
    assert (job.returncode, job.stdout) == (0, "")


LATE_TO_A_FENCE = """
import sys, time, numpy as np, onesided
with onesided.init(watchdog=0.2, profile=sys.argv[1]) as world, world.allocate(1, np.int64) as win:
    win.set_name("halo")
    end = time.monotonic() + 1.5 * world.rank
    while time.monotonic() < end:
        pass
    with win.fence():
        pass
"""


def test_a_hang_is_explained_while_its_culprit_holds_the_interpreter(tmp_path: Path) -> None:
    job = launch(2, "-c", LATE_TO_A_FENCE, tmp_path)
    assert job.returncode == 0, job.stdout
    assert 'fence on window "halo"; missing: rank 1\nonesided:   rank 1 is running' in job.stdout
    assert ['"name":"halo"' in file.read_text() for file in tmp_path.iterdir()] == [True, True]
