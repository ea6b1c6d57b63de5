"""Subscripts of a distributed array, by numpy's rules.

One that picks a box becomes a tile, and any other a list of indices. Neither takes memory for the
elements that it leaves out.
"""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._native import Array, Op


class Selection:
    """The elements that a subscript picks from an array of `shape`.

    It keeps the coordinates that the subscript names along each axis. Those span a box, to which
    `key` does what the subscript does to the array.
    """

    def __init__(self, subscript: object, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.axes: list[range | NDArray[np.intp]] = []
        self.key: list[Any] = []
        # For each axis that an array indexes, the place of that array in `key`.
        self.advanced: dict[int, int] = {}
        given = subscript if isinstance(subscript, tuple) else (subscript,)
        parts = [plain(part) for part in given]
        skipped = len(shape) - sum(map(axes_of, parts))
        if skipped < 0:
            raise IndexError(f"too many indices for an array of shape {shape}")
        if sum(part is ... for part in parts) > 1:
            raise IndexError("an index can have only one ellipsis")
        for part in parts:
            self.add(part, skipped)
        self.axes += map(range, shape[len(self.axes) :])
        self.box = tuple(map(len, self.axes))

    def add(self, part: Any, skipped: int) -> None:
        rest = self.shape[len(self.axes) :]
        if axes_of(part) == 0:
            self.axes += map(range, rest[: skipped if part is ... else 0])
            self.key.append(part)
        elif isinstance(part, slice):
            self.axes.append(range(rest[0])[part])
            self.key.append(slice(None))
        elif isinstance(part, int):
            self.check(part, part)
            self.axes.append(range(part % rest[0], part % rest[0] + 1))
            self.key.append(0)
        elif part.dtype == bool:
            if part.shape != rest[: part.ndim]:
                raise IndexError(f"a mask of shape {part.shape} does not fit axes of {rest}")
            for indices in part.nonzero():
                self.add(indices, skipped)
        else:
            if part.size > 0:
                self.check(int(part.min()), int(part.max()))
            indices = part.astype(np.intp).ravel()
            self.advanced[len(self.axes)] = len(self.key)
            self.axes.append(np.where(indices < 0, indices + rest[0], indices))
            self.key.append(np.arange(part.size).reshape(part.shape))

    def check(self, least: int, greatest: int) -> None:
        axis = len(self.axes)
        size = self.shape[axis]
        for index in least, greatest:
            if not -size <= index < size:
                raise IndexError(f"index {index} is out of bounds for axis {axis} of size {size}")

    def tile(self) -> tuple[slice, ...] | None:
        sides = [axis for axis in self.axes if isinstance(axis, range) and axis.step == 1]
        has_mask = any(isinstance(part, np.ndarray) for part in self.key)
        if has_mask or len(sides) < len(self.axes):
            return None
        return tuple(slice(side.start, side.start + len(side)) for side in sides)

    def indices(self) -> NDArray[np.intp]:
        """Those of the elements in row-major order, in the shape of the result."""
        flat: Any = 0
        for number, (axis, size) in enumerate(zip(self.axes, self.shape, strict=True)):
            along = np.arange(axis.start, axis.stop, axis.step) if isinstance(axis, range) else axis
            column = along.reshape(len(along), *[1] * (len(self.shape) - number - 1))
            flat = flat * size + self.pick(column, number)
        return np.asarray(flat)

    def pick(self, column: NDArray[Any], axis: int) -> Any:
        """Applies `key` to a box that varies only along `axis`.

        The other advanced axes get length 1, since numpy refuses even a view of N**3 elements for a
        large N.
        """
        box, key = list(self.box), list(self.key)
        for other, place in self.advanced.items():
            if other != axis:
                box[other], key[place] = 1, np.broadcast_to(0, key[place].shape)
        return np.broadcast_to(column, box)[tuple(key)]


def plain(part: Any) -> Any:
    """A part of a subscript as None, an ellipsis, a slice, an int, or an array of ints or bools."""
    if part is None or part is ... or isinstance(part, slice) or type(part) is int:
        return part
    array = np.asarray(part)
    if array.dtype.kind in "iu":
        return array if array.ndim > 0 else operator.index(part)
    if array.dtype != bool and array.size > 0:
        raise IndexError(f"an index is an integer, a slice or an array of them, not {array.dtype}")
    return array


def axes_of(part: Any) -> int:
    if isinstance(part, np.ndarray) and part.dtype == bool:
        return part.ndim
    return 0 if part is None or part is ... else 1


def read(array: Array[Any], subscript: object) -> Any:
    selection = Selection(subscript, array.shape)
    if (tile := selection.tile()) is not None:
        return array.get(tile)[tuple(selection.key)]
    indices = selection.indices()
    return array.gather(indices.ravel()).reshape(indices.shape)


def write(array: Array[Any], subscript: object, values: Any) -> None:
    selection = Selection(subscript, array.shape)
    if (tile := selection.tile()) is None:
        indices = selection.indices()
        array.scatter(indices.ravel(), spread(values, indices.shape, array).ravel(), Op.REPLACE)
        return
    shape = np.broadcast_to(0, selection.box)[tuple(selection.key)].shape
    if shape != selection.box:
        values = spread(values, shape, array).reshape(selection.box)
    array.put(tile, values)


def spread(values: Any, shape: tuple[int, ...], array: Array[Any]) -> NDArray[Any]:
    """Like the array's own writes, it refuses to change a value's kind, as 1.5 to 1."""
    result = np.empty(shape, array.dtype)
    np.copyto(result, values)
    return result
