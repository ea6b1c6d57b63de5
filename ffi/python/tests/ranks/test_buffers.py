"""Buffers, DLPack, small floats and read-only memory. `../pytorch` has PyTorch's tensors."""

import array
import gc
import mmap
import tempfile
import weakref
from typing import Any

import ml_dtypes
import numpy as np
import pytest

from onesided import Error, Layout, Op, Window, World


class Tensor:
    """Offers nothing but DLPack."""

    def __init__(self, values: Any, device: int = 1) -> None:
        self.values, self.device = values, device

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.values.__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device, 0


class OldTensor(Tensor):
    def __dlpack__(self) -> Any:  # type: ignore[override]
        return self.values.__dlpack__()


KINDS: dict[str, Any] = {
    "bytearray": lambda memory: memory,
    "memoryview": lambda memory: memoryview(memory).cast("q"),
    "dlpack": lambda memory: Tensor(np.frombuffer(memory, np.float32).reshape(2, 2)),
    "old dlpack": lambda memory: OldTensor(np.frombuffer(memory, np.complex64)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_memory_is_used_in_place(world: World, peer: int, kind: str) -> None:
    exposed, result, wrap = bytearray(16), bytearray(16), KINDS[kind]
    with world.expose(wrap(exposed)) as window:
        with window.fence() as epoch:
            epoch.put(wrap(bytearray(range(peer, peer + 16))), peer, 0)
        assert exposed == bytes(range(world.rank, world.rank + 16))
        with window.fence() as epoch:
            epoch.get(wrap(result), peer, 0)
        assert result == bytes(range(peer, peer + 16))


def test_exposed_memory_stays_in_place_until_free(world: World, peer: int) -> None:
    with mmap.mmap(-1, 4096) as mapping, world.expose(mapping) as window:
        with window.fence() as epoch:
            epoch.put(b"text", peer, 10)
        with pytest.raises(BufferError):
            mapping.close()
        assert mapping[10:14] == b"text"
    numbers = array.array("d", [1, 2])
    with world.expose(numbers) as window, pytest.raises(BufferError):
        numbers.append(3)
    numbers.append(3)
    assert window.local.tolist() == [1, 2, 3]


def test_a_tensor_lives_as_long_as_its_window(world: World) -> None:
    tensor = Tensor(np.zeros(4))
    watch, window = weakref.ref(tensor.values), world.expose(tensor)
    del tensor.values
    gc.collect()
    assert watch() is not None
    window.free()
    assert watch() is None


def test_strides_batches_and_collectives(world: World, window: Window[np.int64], peer: int) -> None:
    grid, picked = np.zeros((2, 4), np.int64), array.array("q", [0, 0])
    batch = window.prepare(peer, array.array("i", [0, 1]), Tensor(np.array([7, 3])), [1, 1], 2)
    with window.fence() as epoch:
        epoch.get(Tensor(grid[:, ::-2]), peer, 1)
        epoch.get_batch(batch, picked)
    assert (grid.tolist(), picked.tolist()) == ([[0, 2, 0, 1], [0, 4, 0, 3]], [7, 3])
    text = bytearray(b"root" if world.rank == 0 else b"....")
    world.broadcast(text, 0)
    assert text == b"root"
    assert world.allreduce(Tensor(np.ones(2)), Op.SUM).tolist() == [world.size] * 2


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_floats_are_summed(world: World, dtype: str) -> None:
    values = (np.arange(1000) % 16 / 4).astype(dtype)
    with world.allocate(1001, dtype) as window:
        with window.fence() as epoch:
            epoch.accumulate(values, 0, 0, Op.SUM)
            epoch.fetch_add(0.5, 0, 1000)
        if world.rank == 0:
            assert window.local.dtype == dtype
            assert window.local.tolist() == [*(values * world.size).tolist(), world.size / 2]
    assert (world.allreduce(-values * world.rank, Op.MIN) == -values * (world.size - 1)).all()


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2"])
def test_small_floats_offer_dlpack(world: World, peer: int, dtype: str) -> None:
    with world.allocate(6, dtype) as window:
        window.local[:] = range(6)
        with window.fence() as epoch:
            epoch.put(Tensor(window.local[4:0:-3]), peer, 2)
            epoch.put(OldTensor(window.local[:1]), peer, 5)
        assert window.local.tolist() == [0, 1, 4, 1, 4, 0]
        assert type(window.local.max()) is np.dtype(dtype).type


def test_floats_of_8_bits_move_but_are_not_summed(world: World, peer: int) -> None:
    values = np.array([1.5, -2, 448]).astype(ml_dtypes.float8_e4m3fn)
    with world.allocate(3, "float8_e4m3fn") as window:
        with window.fence() as epoch:
            epoch.put(values, peer, 0)
            with pytest.raises(Error, match="Sum is not defined"):
                epoch.accumulate(values, peer, 0, Op.SUM)
            with pytest.raises(TypeError, match="float8_e5m2, but the window holds float8_e4m3fn"):
                epoch.put(values.astype(ml_dtypes.float8_e5m2), peer, 0)
        assert window.local.tolist() == [1.5, -2, 448]


def test_read_only_memory_can_only_be_read(world: World) -> None:
    """Rank 0 exposes pages that a store would crash on, and the others writable ones."""
    # The ranks would race to clean up the folder that `tmp_path` shares.
    with tempfile.TemporaryFile() as file:
        np.arange(1 << 16).tofile(file)
        memory = np.memmap(file, np.int64, "r" if world.rank == 0 else "c")
    one, all_of_it = np.ones(1, np.int64), np.zeros(1 << 16, np.int64)
    with world.expose(memory) as window, window.lock_all() as epoch:
        batch = window.prepare(0, [0], [5], [1], 1)
        writes: list[Any] = [
            lambda: epoch.put(one, 0, 0),
            lambda: epoch.put(one[:0], 0, 0),
            lambda: epoch.put(all_of_it, 0, 0),
            lambda: epoch.rput(one, 0, Layout.strided(1, 1, 2, np.int64).at(0)),
            lambda: epoch.put_notify(one, 0, 0, 0),
            lambda: epoch.put_batch(batch, one),
            lambda: epoch.accumulate(one, 0, 0, Op.SUM),
            lambda: epoch.fetch_and_op(0, 0, 0, Op.NO_OP),
            lambda: epoch.compare_and_swap(0, 1, 0, 0),
        ]
        for write in writes:
            with pytest.raises(Error, match="rank 0 is read-only") as caught:
                write()
            assert caught.value.kind == "access"
        epoch.put(one, 1, world.rank)
        epoch.rget(all_of_it, 0, 0).wait()
        epoch.rget_batch(batch, one).wait()
        assert one[0] == 5
        assert (all_of_it == np.arange(1 << 16)).all()


def test_a_read_only_view_of_mapped_memory(world: World, window: Window[np.int64]) -> None:
    view = window.local[:]
    view.flags.writeable = False
    with world.expose(Tensor(view)) as second, second.fence() as epoch:
        with pytest.raises(Error, match="read-only"):
            epoch.put(view, 1, 0)
        with pytest.raises(ValueError, match="read-only"):
            epoch.get(Tensor(view), 1, 0)


def test_a_device_buffer_is_refused(world: World, window: Window[np.int64]) -> None:
    class Cuda:
        __cuda_array_interface__ = None

    buffers: list[Any] = [Tensor(None, device=2), Cuda()]
    for buffer in buffers:
        with window.fence() as epoch, pytest.raises(BufferError, match=r"CUDA.*only host memory"):
            epoch.put(buffer, 0, 0)
        with pytest.raises((BufferError, Error), match="only host memory"):
            world.expose(buffer if world.rank == 1 else bytearray(1))
