"""Start-up among the ranks of PyTorch, through its key-value store and so with any backend."""

import importlib
import itertools
import os
import secrets
import sys
import time
from collections.abc import Callable
from typing import Any

Job = tuple[int, int, Callable[[bytes], list[bytes]]]


def job() -> Job | None:
    """The arguments of `init_with`, if PyTorch has made this process one of several."""
    distributed: Any = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        rank, size = distributed.get_rank(), distributed.get_world_size()
        if size > 1:
            return meet(distributed.distributed_c10d._get_default_store(), rank, size)
    if "TORCHELASTIC_RUN_ID" in os.environ:
        distributed = importlib.import_module("torch.distributed")
        return meet(*next(distributed.rendezvous("env://")))
    return None


def meet(store: Any, rank: int, size: int) -> Job:
    name, rounds = agree_on_a_name(store, rank, size), itertools.count()

    def allgather(mine: bytes) -> list[bytes]:
        prefix = f"onesided/{name}/{next(rounds)}"
        store.set(f"{prefix}/{rank}", mine)
        return list(store.multi_get([f"{prefix}/{other}" for other in range(size)]))

    return rank, size, allgather


def agree_on_a_name(store: Any, rank: int, size: int) -> str:
    """A name that is new to the store, which outlives the workers when torchrun restarts them."""
    mine, deadline = secrets.token_hex(16), time.monotonic() + store.timeout.total_seconds()

    def has(key: str, awaited: int) -> bool:
        if store.check([f"onesided/{key}"]):
            return True
        if time.monotonic() > deadline:
            raise TimeoutError(f"rank {awaited} did not call onesided.init within {store.timeout}")
        time.sleep(0.005)
        return False

    if rank != 0:
        store.set(f"onesided/asks/{rank}", mine)
        while not has(f"answer/{mine}", 0):
            pass
        name: str = store.get(f"onesided/answer/{mine}").decode()
        store.set(f"onesided/{name}/knows/{rank}", "")
        return name
    # A question may be that of an earlier worker, so answer until the present one has heard.
    for other in range(1, size):
        while not has(f"{mine}/knows/{other}", other):
            if has(f"asks/{other}", other):
                store.set(f"onesided/answer/{store.get(f'onesided/asks/{other}').decode()}", mine)
    return mine
