"""Fixtures for tests of agents: each route, and an owner in another process.

The tests import it before they name it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import contextlib
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from onesided import Access, Agent, Error

WAYS = {"mapped": {}, "framed": {"shm": "off"}, "rdma": {"route": "rdma"}}


@pytest.fixture(params=WAYS)
def route(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> str:
    for name, value in {"timeout": "60s", **WAYS[request.param]}.items():
        monkeypatch.setenv(f"ONESIDED_{name.upper()}", value)
    monkeypatch.setenv("UCX_NET_DEVICES", "lo")
    return str(request.param)


@pytest.fixture
def owner(route: str) -> Iterator[Agent]:
    with Agent() as agent:
        yield agent


@pytest.fixture
def origin(owner: Agent) -> Iterator[Agent]:
    with Agent() as agent:
        yield agent


@pytest.fixture
def peer(route: str) -> Iterator["Peer"]:
    peer = Peer()
    yield peer
    peer.kill()


def fails(kind: str, words: str | None = None) -> AbstractContextManager[object]:
    return pytest.raises(Error, match=words, check=lambda error: error.kind == kind)


def pattern(size: int) -> NDArray[np.uint8]:
    """Bytes that are not 0 and whose period is a prime, so that a misplaced block shows."""
    return np.resize(np.arange(1, 252, dtype=np.uint8), size)


class Peer:
    """Another process with an agent. Calling it runs `function(agent, *arguments)` there."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["numpy", "onesided", "pytest"])
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, dict(os.environ)), daemon=True)
        self.process.start()
        self.pid = self.process.pid or 0
        theirs.close()

    def __call__(self, function: Callable[..., Any], *arguments: object) -> Any:
        self.pipe.send((function, arguments))
        assert self.pipe.poll(60)
        return self.pipe.recv()

    def stall(self) -> None:
        os.kill(self.pid, signal.SIGSTOP)
        for thread in Path(f"/proc/{self.pid}/task").iterdir():
            while (thread / "stat").read_text().rpartition(") ")[2][0] != "T":
                time.sleep(0.001)

    def resume(self) -> None:
        os.kill(self.pid, signal.SIGCONT)

    def kill(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def serve(pipe: Connection, environment: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(environment)
    agent = Agent()
    with contextlib.suppress(EOFError):
        while True:
            function, arguments = pipe.recv()
            pipe.send(function(agent, *arguments))


def offer(agent: Agent, size: int) -> bytes:
    return agent.expose(pattern(size), Access.READ_WRITE).handle


def read(agent: Agent, handle: bytes) -> NDArray[np.uint8]:
    with agent.open(handle, np.uint8) as remote:
        result = np.empty(len(remote), np.uint8)
        remote.rget(result, 0).wait()
    return result
