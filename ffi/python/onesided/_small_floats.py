"""Arrays of bfloat16 and 8-bit floats that other libraries can take."""

from typing import Any

import numpy as np

from ._native import _retype


class SmallFloats(np.ndarray[Any, np.dtype[Any]]):
    """An array that offers DLPack, which numpy does not for the dtypes of `ml_dtypes`."""

    def __dlpack__(self, /, **keywords: Any) -> Any:
        plain = self.view(np.ndarray)
        if self.dtype.type.__module__ != "ml_dtypes":
            return plain.__dlpack__(**keywords)
        capsule = plain.view(f"u{self.itemsize}").__dlpack__(**keywords)
        _retype(capsule, self.dtype.name)
        return capsule

    def __array_wrap__(self, array: Any, context: Any = None, is_scalar: bool = False, /) -> Any:
        """What is computed from it is an ordinary array or number."""
        return array[()] if is_scalar else array
