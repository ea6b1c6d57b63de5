"""A tensor's memory stays where it is while the package uses it. `make test-torch` runs these."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import pytest
import torch
import torch.multiprocessing

from onesided import Access, Agent, Exposed

COUNT = 1 << 18
MOVES: dict[str, Callable[[Any], object]] = {
    "resize_": lambda tensor: tensor.resize_(4 * COUNT),
    "out": lambda tensor: torch.ones(4 * COUNT, out=tensor.resize_(0)),
    "storage": lambda tensor: tensor.untyped_storage().resize_(0),
    "share_memory_": lambda tensor: tensor.share_memory_(),
    "a view's share_memory_": lambda tensor: tensor[1:].share_memory_(),
    "multiprocessing": ForkingPickler.dumps,
}
REPLACEMENTS: dict[str, Callable[[Any], object]] = {
    "set_": lambda tensor: tensor.set_(),
    "data": lambda tensor: setattr(tensor, "data", torch.zeros(1)),
}


@pytest.fixture
def agent() -> Iterator[Agent]:
    with Agent(timeout=60) as agent:
        yield agent


def served(agent: Agent, region: Exposed[Any]) -> set[float]:
    """Freed memory would show the values of newer tensors."""
    _newer, result = [torch.full((COUNT,), 42.0) for _ in range(8)], np.empty(COUNT, np.float32)
    with agent.open(region.handle, np.float32) as remote:
        remote.rget(result, 0).wait()
    return set(result.tolist())


@pytest.mark.parametrize("move", MOVES)
def test_an_exposed_storage_moves_only_afterwards(agent: Agent, move: str) -> None:
    tensor = torch.ones(COUNT)
    first, second = agent.expose(tensor, Access.READ), agent.expose(tensor[:], Access.READ)
    first.revoke()
    with pytest.raises((BufferError, RuntimeError), match=r"cannot move|not resizable"):
        MOVES[move](tensor[:])
    assert served(agent, second) == {1}
    second.revoke()
    if hasattr(torch.UntypedStorage, "_swap_data_ptr_"):
        address = tensor.data_ptr()
        MOVES[move](tensor)
        assert tensor.untyped_storage().data_ptr() != address


@pytest.mark.parametrize("replace", REPLACEMENTS)
def test_a_replaced_storage_is_still_served(agent: Agent, replace: str) -> None:
    tensor = torch.ones(COUNT)
    region = agent.expose(tensor, Access.READ)
    REPLACEMENTS[replace](tensor)
    assert served(agent, region) == set(region.local.tolist()) == {1}


def test_a_storage_in_flight_stays() -> None:
    program = (
        "import numpy, onesided; agent = onesided.Agent()\n"
        "print(agent.expose(numpy.ones(9, 'f'), onesided.Access.READ).handle.hex(), flush=True)\n"
        "input()"
    )
    pipe, result = subprocess.PIPE, torch.zeros(9)
    with subprocess.Popen([sys.executable, "-c", program], stdin=pipe, stdout=pipe) as owner:
        try:
            assert owner.stdout
            handle = bytes.fromhex(owner.stdout.readline().decode())
            remote = Agent(route="framed", timeout=60).open(handle)
            owner.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, owner.pid, os.WSTOPPED)
            request = remote.rget(result, 0)
            for move in MOVES.values():
                with pytest.raises((BufferError, RuntimeError)):
                    move(result[:])
            owner.send_signal(signal.SIGCONT)
            request.wait()
        finally:
            owner.kill()
    assert result.share_memory_().tolist() == [1] * 9


def test_shared_memory_stays_shared(agent: Agent) -> None:
    tensor = torch.ones(COUNT).share_memory_()
    region = agent.expose(tensor, Access.READ)
    assert tensor.share_memory_().is_shared()
    with pytest.raises(RuntimeError):
        tensor[:].resize_(2 * COUNT)
    assert served(agent, region) == {1}


def test_a_tensor_that_outgrows_its_storage_is_refused(agent: Agent) -> None:
    tensor = torch.ones(COUNT)
    tensor.untyped_storage().resize_(8)
    with pytest.raises(BufferError, match="out of bounds"):
        agent.expose(tensor, Access.READ)


def test_parameters_and_storages_are_exposed(agent: Agent) -> None:
    weights = torch.nn.Parameter(torch.zeros(COUNT))
    region = agent.expose(weights, Access.READ_WRITE)
    agent.open(region.handle).rput(torch.nn.Parameter(torch.ones(COUNT)), 0).wait()
    weights.square().sum().backward()
    assert set(weights.grad.tolist()) == {2}
    whole = agent.expose(weights.untyped_storage(), Access.READ)
    assert (whole.local.dtype.name, served(agent, whole)) == ("uint8", {1})


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float32])
def test_local_memory_becomes_a_tensor(agent: Agent, dtype: Any) -> None:
    region = agent.allocate(6, dtype, Access.READ_WRITE)
    tensor = torch.from_dlpack(region.local.reshape(2, 3)[:, 1:])
    agent.open(region.handle).rput(torch.arange(6).to(dtype), 0).wait()
    assert (tensor.dtype, tensor.tolist()) == (dtype, [[1, 2], [4, 5]])
