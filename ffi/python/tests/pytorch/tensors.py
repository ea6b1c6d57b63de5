"""A job that moves PyTorch's tensors. `test_torch.py` starts it, and the argument says how."""

import asyncio
import os
import sys
import tempfile
from typing import Any

import pytest
import torch
import torch.distributed as dist

import onesided
from onesided import Op, World

DTYPES = """bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64
    float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu""".split()  # noqa: SIM905


def every_dtype_moves_in_place(world: World, peer: int) -> None:
    for name in DTYPES:
        dtype = getattr(torch, name)
        exposed, values = torch.ones(2, 3).to(dtype), (2.0 ** torch.arange(6)).to(dtype)
        with world.expose(exposed) as window:
            assert (window.local.ctypes.data, window.local.dtype.name) == (exposed.data_ptr(), name)
            with window.fence() as epoch:
                epoch.put(values.reshape(3, 2).t(), peer, 0)
                epoch.put(values[:0], peer, 0)
            assert exposed.tolist() == values.reshape(3, 2).t().tolist(), name


def half_floats_round_as_pytorch_does(world: World, peer: int) -> None:
    for dtype in torch.float16, torch.bfloat16:
        # Every bit pattern, infinities, NaNs and subnormal numbers among them.
        first = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
        second, result = first[torch.randperm(2**16)], torch.empty_like(first)
        with world.allocate(2**16, dtype) as window, window.lock_all() as epoch:
            for op, expected in (Op.SUM, first + second), (Op.PRODUCT, first * second):
                epoch.accumulate(first, peer, 0, Op.REPLACE)
                epoch.accumulate(second, peer, 0, op)
                epoch.flush(peer)
                epoch.rget(result, peer, 0).wait()
                torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


def bad_tensors_are_refused(world: World, peer: int) -> None:
    with world.allocate(2, torch.float32) as window, window.fence() as epoch:
        with pytest.raises(BufferError, match="resolve_neg"):
            epoch.put(torch.ones(2, dtype=torch.complex64).conj().imag, peer, 0)
        with pytest.raises(BufferError, match="meta"):
            epoch.put(torch.ones(2, device="meta"), peer, 0)
        with pytest.raises(TypeError, match="bfloat16, but the window holds float32"):
            epoch.put(torch.ones(2, dtype=torch.bfloat16), peer, 0)


def tensors_stay_in_place(world: World, peer: int) -> None:
    tensor = torch.full((1 << 18,), 5.0)
    with world.expose(tensor) as window, window.lock_all() as epoch:
        result = torch.zeros_like(tensor)
        request, seen = epoch.rget(result, peer, 0), result[:]
        result.set_()
        request.wait()
        for move in tensor.share_memory_, lambda: tensor.untyped_storage().resize_(0):
            with pytest.raises((BufferError, RuntimeError)):
                move()
        tensor.data = torch.zeros(1)
        _others = [torch.full((1 << 18,), 42.0) for _ in range(8)]
        world.barrier()
        assert epoch.fetch_add(0, peer, 1000) == seen[-1] == 5


def agents_move_tensors(world: World, peer: int) -> None:
    cache, block = torch.ones(4, 8, dtype=torch.bfloat16), torch.empty(8, dtype=torch.bfloat16)

    async def update(remote: onesided.Remote[Any]) -> None:
        await remote.raccumulate(torch.full_like(block, 0.5), 8, Op.SUM)
        await remote.rget(block, 8)

    with (
        onesided.Agent(timeout=60) as agent,
        agent.expose(cache, onesided.Access.READ_WRITE) as exposed,
    ):
        with agent.open(world.allgather(exposed.handle)[peer], torch.bfloat16) as remote:
            asyncio.run(update(remote))
        world.barrier()
    assert (block.tolist(), cache[:, 0].tolist()) == ([1.5] * 8, [1, 1.5, 1, 1])


def run(rank: int, size: int) -> None:
    with onesided.init(timeout=60) as world:
        assert (world.rank, world.size) == (rank, size)
        every_dtype_moves_in_place(world, (rank + 1) % size)
        half_floats_round_as_pytorch_does(world, (rank + 1) % size)
        bad_tensors_are_refused(world, (rank + 1) % size)
        tensors_stay_in_place(world, (rank + 1) % size)
        agents_move_tensors(world, (rank + 1) % size)
        total = world.allreduce(torch.ones(1, dtype=torch.bfloat16), Op.SUM)
    if rank == 0:
        print(f"{int(total[0])} ranks")


def run_in_a_group(rank: int, size: int, method: str) -> None:
    dist.init_process_group("gloo", method, rank=rank, world_size=size)
    run(rank, size)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    if sys.argv[1] == "spawn":
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(run_in_a_group, (2, f"file://{folder}/store"), 2)
        sys.exit()
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if sys.argv[1] == "restart" and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        onesided.init().finalize()
        sys.exit(1)
    if sys.argv[1] == "group":
        run(rank, size)
        run_in_a_group(rank, size, "env://")
    else:
        run(rank, size)
