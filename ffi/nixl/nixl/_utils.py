"""Bare memory, for the tests and examples that are written against NIXL."""

import ctypes

_allocations: dict[int, ctypes.Array[ctypes.c_char]] = {}


def malloc_passthru(size: int) -> int:
    memory = ctypes.create_string_buffer(size)
    _allocations[ctypes.addressof(memory)] = memory
    return ctypes.addressof(memory)


def free_passthru(addr: int) -> None:
    del _allocations[addr]


def ba_buf(addr: int, size: int) -> None:
    ctypes.memset(addr, 0xBA, size)


def verify_transfer(addr1: int, addr2: int, size: int) -> None:
    if ctypes.string_at(addr1, size) != ctypes.string_at(addr2, size):
        raise AssertionError(f"the {size} bytes at {addr1:#x} and at {addr2:#x} differ")
