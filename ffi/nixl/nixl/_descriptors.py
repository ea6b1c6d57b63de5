"""Lists of descriptors, each of which is an address, a length and a device."""

import enum
import io
import pickle
import sys
from array import array
from collections.abc import Sequence
from itertools import chain
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ._errors import nixlNotSupportedError

Row: TypeAlias = tuple[Any, ...]
Table: TypeAlias = NDArray[np.integer[Any]]


class nixl_mem_t(enum.IntEnum):
    DRAM_SEG = 0
    VRAM_SEG = 1
    BLK_SEG = 2
    OBJ_SEG = 3
    FILE_SEG = 4


def require_host_memory(kind: nixl_mem_t) -> None:
    if kind != nixl_mem_t.DRAM_SEG:
        name = kind.name.removesuffix("_SEG")
        raise nixlNotSupportedError(f"onesided-nixl moves only host memory (DRAM), not {name}")


class Descriptors:
    """The numbers lie in one flat array, so that a long list costs no Python object for each."""

    WIDTH = 3

    def __init__(self, type: int, descs: Sequence[Row] | Table = ()) -> None:
        self.kind, self.numbers = nixl_mem_t(type), array("Q")
        # The fourth field of each, in a list that has one.
        self.labels: list[bytes] = []
        if not isinstance(descs, np.ndarray):
            self.extend(descs)
        elif descs.shape[1:] != (3,) or descs.dtype.kind not in "iu":
            raise ValueError(f"descriptors are N x 3 integers, not {descs.shape} of {descs.dtype}")
        else:
            self.numbers.frombytes(descs.astype(np.uint64, copy=False).tobytes())
            self.labels = [b""] * len(descs) * (self.WIDTH - 3)

    def extend(self, descs: Sequence[Row]) -> None:
        if set(map(len, descs)) - {self.WIDTH}:
            raise TypeError(f"each descriptor of a {type(self).__name__} has {self.WIDTH} fields")
        numbers = descs if self.WIDTH == 3 else [desc[:3] for desc in descs]
        self.numbers += array("Q", chain.from_iterable(numbers))
        if self.WIDTH > 3:
            self.labels += [as_bytes(desc[3]) for desc in descs]

    def table(self) -> Table:
        return np.array(self.numbers, np.uint64).reshape(-1, 3)

    def ranges(self) -> list[tuple[int, int]]:
        require_host_memory(self.kind)
        return list(zip(self.numbers[::3], self.numbers[1::3], strict=True))

    def getType(self) -> nixl_mem_t:
        return self.kind

    def descCount(self) -> int:
        return len(self.numbers) // 3

    def isEmpty(self) -> bool:
        return not self.numbers

    def addDesc(self, desc: Row) -> None:
        self.extend([desc])

    append = addDesc

    def remDesc(self, index: int) -> None:
        index = range(self.descCount())[index]
        del self.numbers[3 * index : 3 * index + 3], self.labels[index : index + 1]

    def clear(self) -> None:
        del self.numbers[:], self.labels[:]

    def print(self) -> None:
        print(self)

    def __getitem__(self, index: int) -> Row:
        index = range(self.descCount())[index]
        return *self.numbers[3 * index : 3 * index + 3], *self.labels[index : index + 1]

    def __setitem__(self, index: int, desc: Row) -> None:
        index, new = range(self.descCount())[index], type(self)(self.kind, [desc])
        self.numbers[3 * index : 3 * index + 3] = new.numbers
        self.labels[index : index + 1] = new.labels

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        rows = [self[index] for index in range(self.descCount())]
        return f"{type(self).__name__}({self.kind.name}, {rows})"

    def __reduce__(self) -> tuple[type[Self], tuple[int], tuple[bytes, list[bytes]]]:
        return type(self), (int(self.kind),), (self.numbers.tobytes(), self.labels)

    def __setstate__(self, state: tuple[bytes, list[bytes]]) -> None:
        self.numbers, self.labels = array("Q", state[0]), list(state[1])


class nixlXferDList(Descriptors):
    """The blocks of a transfer."""


class nixlRegDList(Descriptors):
    """Regions to register. Each has a label too, which host memory does not use."""

    WIDTH = 4

    def trim(self) -> nixlXferDList:
        return nixlXferDList(self.kind, self.table())


List = TypeVar("List", bound=Descriptors)
KINDS = {
    "DRAM": nixl_mem_t.DRAM_SEG,
    "VRAM": nixl_mem_t.VRAM_SEG,
    "BLOCK": nixl_mem_t.BLK_SEG,
    "OBJ": nixl_mem_t.OBJ_SEG,
    "FILE": nixl_mem_t.FILE_SEG,
    "cpu": nixl_mem_t.DRAM_SEG,
    "cuda": nixl_mem_t.VRAM_SEG,
}


class Unsuitable(ValueError):
    """Says why a value makes no list."""


def as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


def list_of(wanted: type[List], given: Any, mem_type: str | None) -> List:
    """Takes such a list, tuples, an N x 3 array, a tensor, or tensors."""
    if isinstance(given, wanted):
        return given
    if isinstance(given, Descriptors):
        raise Unsuitable(f"a {wanted.__name__} is needed here, not a {type(given).__name__}")
    # A program that has a tensor has imported PyTorch, and the others should not wait for that.
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    items = [given] if isinstance(given, tensor) else given
    if len(items) and isinstance(items[0], tensor):
        return wanted(*table_of_tensors(items))
    if mem_type is None:
        raise Unsuitable("descriptors that are not tensors need a mem_type")
    try:
        return wanted(KINDS[mem_type], items)
    except (TypeError, ValueError, OverflowError) as error:
        raise Unsuitable(str(error)) from error


def table_of_tensors(tensors: Sequence[Any]) -> tuple[nixl_mem_t, Table]:
    device = tensors[0].device
    if not all(each.is_contiguous() and each.device == device for each in tensors):
        raise Unsuitable("tensors must be contiguous, and on one device")
    rows = [(each.data_ptr(), each.nbytes, device.index or 0) for each in tensors]
    return KINDS["DRAM" if device.type == "cpu" else "VRAM"], np.array(rows, np.uint64)


class Unpickler(pickle.Unpickler):
    """Serialized lists come from other processes, so they may name no other class."""

    def find_class(self, module: str, name: str) -> type:
        for known in (nixlXferDList, nixlRegDList):
            if (module, name) == (known.__module__, known.__name__):
                return known
        raise pickle.UnpicklingError(f"{module}.{name} is no descriptor list of onesided-nixl")


def deserialized(data: bytes) -> Any:
    return Unpickler(io.BytesIO(data)).load()
