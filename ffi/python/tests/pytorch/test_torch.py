"""Jobs that PyTorch starts. `make test-torch` runs them."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).parent / "tensors.py"
LOOPBACK = {"UCX_NET_DEVICES": "lo", "GLOO_SOCKET_IFNAME": "lo"}


def output(*arguments: str | Path, **variables: str) -> str:
    job = subprocess.run(
        ["timeout", "300", sys.executable, *arguments],
        env={**os.environ, **LOOPBACK, **variables},
        capture_output=True,
        text=True,
        check=False,
    )
    assert job.returncode == 0, job.stdout + job.stderr
    return job.stdout


def torchrun(ranks: int, *flags: str) -> list[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = "--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"
    return ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *address, *flags]


@pytest.mark.parametrize(("ranks", "shm"), [(3, "on"), (2, "off")])
def test_torchrun(ranks: int, shm: str) -> None:
    assert output(*torchrun(ranks), PROGRAM, "plain", ONESIDED_SHM=shm) == f"{ranks} ranks\n"


def test_before_and_inside_a_process_group() -> None:
    assert output(*torchrun(2), PROGRAM, "group") == "2 ranks\n" * 2


def test_workers_that_torchrun_restarts() -> None:
    assert output(*torchrun(2, "--max-restarts=1"), PROGRAM, "restart") == "2 ranks\n"


def test_a_process_group_without_a_launcher() -> None:
    assert output(PROGRAM, "spawn") == "2 ranks\n"
