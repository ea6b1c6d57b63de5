"""The keys and the values of a map, as the bytes that it compares and stores."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def dtype_of(given: Any) -> np.dtype[Any]:
    """Refuses a dtype whose equal values may differ in their bytes, or that holds references."""
    if given is None:
        raise TypeError("None is no dtype")
    dtype: np.dtype[Any] = np.dtype(given)
    if dtype.hasobject or dtype.itemsize == 0 or dtype.subdtype or not is_packed(dtype):
        raise TypeError(f"a map cannot hold dtype {dtype}; it needs a fixed size and no padding")
    return dtype


def is_packed(dtype: np.dtype[Any]) -> bool:
    if dtype.names is None:
        return dtype.isnative and dtype.char not in "gG"
    fields = [dtype[name] for name in dtype.names]
    sizes = sum(field.itemsize for field in fields)
    return sizes == dtype.itemsize and all(is_packed(field.base) for field in fields)


def exactly(given: Any, dtype: np.dtype[Any], what: str) -> NDArray[Any]:
    """Refuses what would be cut short, wrapped or rounded, so that two keys never become one."""
    if dtype.names:
        return records(given, dtype, what)
    # Large and small integers in one list would be taken for floats.
    is_listed = dtype.kind in "iu" and isinstance(given, list | tuple)
    source = np.asarray(given, object if is_listed else None)
    result = source.astype(dtype, order="C", copy=False)
    if source.dtype != dtype:
        is_same = result.astype(source.dtype) == source
        if dtype.kind in "iu" and source.dtype.kind in "iu":
            is_same &= (result < 0) == (source < 0)
        if not np.all(is_same):
            raise ValueError(f"the {what} {source[~is_same][0]} is no {dtype}")
    return result


def records(given: Any, dtype: np.dtype[Any], what: str) -> NDArray[Any]:
    """Converts each field as it would be on its own. Fields are matched by position."""
    names = dtype.names or ()
    if isinstance(given, np.ndarray) and given.dtype == dtype:
        return np.asarray(given, order="C")
    if isinstance(given, np.ndarray) and len(given.dtype.names or ()) == len(names):
        columns = [given[name] for name in given.dtype.names or ()]
    else:
        given = np.array(tuples(given, len(names), what), [(name, object) for name in names])
        columns = [given[name].tolist() for name in names]
    result = np.empty(given.shape, dtype)
    if result.size == 0:
        return result
    for name, column in zip(names, columns, strict=True):
        field = dtype[name]
        may_round = what == "value" and field.base.kind in "fc"
        exact = column if may_round else exactly(column, field.base, what)
        if np.shape(exact) != result[name].shape:
            raise ValueError(f"the field {name!r} of a {what} must have the shape {field.shape}")
        np.copyto(result[name], exact)
    return result


def tuples(given: Any, fields: int, what: str) -> Any:
    """Refuses any other record, which numpy would copy into every field."""
    is_record = isinstance(given, tuple | np.void)
    if is_record and len(given) == fields:
        return tuple(given[number] for number in range(fields))
    if isinstance(given, list) or (isinstance(given, np.ndarray) and given.ndim > 0):
        return [tuples(part, fields, what) for part in given]
    raise TypeError(f"the {what} {given!r} is no tuple of {fields} fields")


def values_of(given: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """They are broadcast as numpy would. Only floats may be rounded."""
    if dtype.kind not in "fc":
        given = exactly(given, dtype, "value")
    if isinstance(given, np.ndarray) and (given.shape, given.dtype) == (shape, dtype):
        return np.ascontiguousarray(given)
    values = np.empty(shape, dtype)
    np.copyto(values, given)
    return values


def bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)
