"""The memory that an agent has registered, which NIXL knows only by its addresses."""

import collections
import ctypes
import mmap
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

import onesided

from ._errors import nixlInvalidParamError, nixlNotFoundError, translating

Range = tuple[int, int]

msync = ctypes.CDLL(None).msync
msync.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]


class Bytes:
    """Shows numpy memory that the program keeps valid."""

    def __init__(self, address: int, length: int) -> None:
        # Without flags it does nothing, but fails on a page that is not mapped.
        into_page = address % mmap.PAGESIZE
        if address + length >= 1 << 63 or msync(address - into_page, into_page + length, 0):
            raise nixlInvalidParamError(f"the {length} bytes at {address:#x} are not host memory")
        data = (address, False)
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (length,),
            "data": data,
        }


class Registry:
    """A range that is registered twice stays until it has been deregistered twice."""

    def __init__(self, agent: onesided.Agent) -> None:
        # The garbage collector may deregister in the middle of any call.
        self.agent, self.lock = agent, threading.RLock()
        self.regions: dict[Range, onesided.Exposed[Any]] = {}
        self.counts = collections.Counter[Range]()

    def add(self, ranges: list[Range]) -> None:
        arrays = [np.asarray(Bytes(*each)) for each in ranges]
        with self.lock, translating():
            for done, (each, array) in enumerate(zip(ranges, arrays, strict=True)):
                try:
                    if each not in self.regions:
                        self.regions[each] = self.agent.expose(array, onesided.Access.READ_WRITE)
                except BaseException:
                    self.remove(ranges[:done])
                    raise
                self.counts[each] += 1

    def remove(self, ranges: list[Range]) -> None:
        with self.lock, translating():
            self.find(ranges)
            for each in ranges:
                if self.counts[each] > 1:
                    self.counts[each] -= 1
                elif each in self.regions:
                    self.regions[each].revoke()
                    del self.regions[each], self.counts[each]

    def find(self, ranges: Iterable[Range]) -> list[onesided.Exposed[Any]]:
        try:
            return [self.regions[each] for each in ranges]
        except KeyError as error:
            address, length = error.args[0]
            raise nixlNotFoundError(f"{length} bytes at {address:#x} are not registered") from None
