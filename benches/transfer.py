"""Moves scattered blocks between two processes: with NIXL, with ffi/nixl, and with the native API.

NIXL and ffi/nixl run the same code. The owner holds twice as many blocks as are moved, and makes no
call. The origin pairs a random half of them with a dense buffer. A timing covers what an inference
server does for each request: build it from the blocks' indices, post it, and wait. Every block is
checked. All traffic stays on loopback.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]

# Regions, the blocks moved in each, their size, and how many times as fast as NIXL we are to be.
CASES = [
    (1, 10_000, 4096, 3),
    (160, 118, 4096, 1),
    (1, 10_000, 64, 1),
    (1, 1, 4096, 1),
    (1, 256, 128 << 10, 1),
    (1, 1, 32 << 20, 1),
]
DIRECTIONS = ["READ", "WRITE"]
OURS = ["ffi/nixl", "expose", "allocate"]
# Whether the origin has a progress thread, and UCX's mode of error handling. The fastest counts.
NIXL = {"nixl-peer": (False, "peer"), "nixl-none": (False, "none"), "nixl-thread": (True, "none")}
SEGMENTS = {"UCX_TCP_TX_SEG_SIZE": "512k", "UCX_TCP_RX_SEG_SIZE": "512k"}
LINKS = {"host": {}, "tcp": {"ONESIDED_SHM": "off", "UCX_TLS": "tcp,self", **SEGMENTS}}


def on_pages(regions: int, words: int) -> list[Words]:
    """The layers of a cache, which start on pages and do not touch."""
    step = -(-words // 512) * 512 + 512
    room = np.empty(regions * step + 512, np.uint64)
    first = -room.ctypes.data % 4096 // 8
    return [room[first + index * step :][:words] for index in range(regions)]


class WithNixl:
    def __init__(self, name: str, is_owner: bool) -> None:
        api: Any = importlib.import_module("nixl_cu12._api" if name in NIXL else "nixl._api")
        has_thread, errors = NIXL.get(name, (True, "peer"))
        config = api.nixl_agent_config(is_owner or has_thread, False, backends=[])
        self.agent = api.nixl_agent("owner" if is_owner else "origin", config)
        self.agent.create_backend("UCX", {"ucx_error_handling_mode": errors})

    def register(self, regions: int, words: int) -> list[Words]:
        layers = on_pages(regions, words)
        self.agent.register_memory([(it.ctypes.data, it.nbytes, 0, "") for it in layers], "DRAM")
        return layers

    def metadata(self) -> bytes:
        return bytes(self.agent.get_agent_metadata())

    def connect(self, metadata: bytes) -> Any:
        return self.agent.add_remote_agent(metadata)

    def prepare(self, peer: Any, addresses: Words, size: int) -> Any:
        table = np.zeros((len(addresses), 3), np.uint64)
        table[:, 0], table[:, 1] = addresses, size
        return self.agent.prep_xfer_dlist(peer or "", table, "DRAM")

    def mover(self, direction: str, *sides: Any) -> Callable[[], None]:
        agent = self.agent

        def move() -> None:
            request = agent.make_prepped_xfer(direction, *sides)
            state = agent.transfer(request)
            while state == "PROC":
                state = agent.check_xfer_state(request)
            agent.release_xfer_handle(request)
            assert state == "DONE"

        return move


class Native:
    def __init__(self, name: str, is_owner: bool) -> None:
        import onesided

        self.agent, self.allocates = onesided.Agent(timeout=60), is_owner and name == "allocate"
        self.plans = {"READ": onesided.Transfer.read, "WRITE": onesided.Transfer.write}
        self.access = onesided.Access.READ_WRITE

    def register(self, regions: int, words: int) -> list[Words]:
        if self.allocates:
            return [
                self.agent.allocate(words, np.uint64, self.access).local for _ in range(regions)
            ]
        return [self.agent.expose(layer, self.access).local for layer in on_pages(regions, words)]

    def metadata(self) -> bytes:
        return self.agent.metadata()

    def connect(self, metadata: bytes) -> Any:
        return self.agent.connect(metadata)

    def prepare(self, peer: Any, addresses: Words, size: int) -> Any:
        return (peer or self.agent).blocks(addresses, size)

    def mover(self, direction: str, *sides: Any) -> Callable[[], None]:
        plan = self.plans[direction]

        def move() -> None:
            transfer = plan(*sides)
            transfer.post()
            transfer.wait()

        return move


def start(name: str, is_owner: bool) -> WithNixl | Native:
    return (Native if name in ("expose", "allocate") else WithNixl)(name, is_owner)


def addresses_of(layers: list[Words], size: int) -> Words:
    each = [layer.ctypes.data + np.arange(0, layer.nbytes, size) for layer in layers]
    return np.concatenate(each).astype(np.uint64)


def number(layers: list[Words], size: int, first: int) -> None:
    """Fills each block with a number of its own, from `first` on."""
    for index, layer in enumerate(layers):
        blocks = layer.reshape(-1, size // 8)
        blocks[:] = first + index * len(blocks) + np.arange(len(blocks))[:, None]


def numbers(layers: list[Words], size: int) -> Words:
    rows = [layer.reshape(-1, size // 8) for layer in layers]
    assert all((blocks == blocks[:, :1]).all() for blocks in rows), "a block is mixed"
    return np.concatenate([blocks[:, 0] for blocks in rows])


def own(name: str, pipe: Connection) -> None:
    end, kept = start(name, True), []
    for regions, count, size, _ in CASES:
        kept.append(layers := end.register(regions, 2 * count * size // 8))
        number(layers, size, 1)
        pipe.send((end.metadata(), addresses_of(layers, size)))
        kept.append(end.connect(pipe.recv()))
        pipe.recv()
        pipe.send(numbers(layers, size))
    pipe.recv()
    # The libraries in NIXL's wheel crash in their exit handlers.
    os._exit(0)


def median_time(move: Callable[[], None], seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        began = time.perf_counter()
        move()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def measure(name: str, seconds: float) -> None:
    """Prints the median time of each case in each direction."""
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    owner = context.Process(target=own, args=(name, theirs))
    owner.start()
    theirs.close()
    end, kept, medians, random = start(name, False), [], [], np.random.default_rng(1)
    for regions, count, size, _ in CASES:
        kept.append(layers := end.register(regions, count * size // 8))
        metadata, addresses = pipe.recv()
        pipe.send(end.metadata())
        # As in a cache, the same blocks are picked in every layer.
        chosen = random.permutation(2 * count)[:count]
        picks = np.add.outer(2 * count * np.arange(regions), chosen).ravel().astype(np.int32)
        rows = np.arange(len(picks), dtype=np.int32)
        local = end.prepare(None, addresses_of(layers, size), size)
        remote = end.prepare(end.connect(metadata), addresses, size)
        read, write = (end.mover(each, local, rows, remote, picks) for each in DIRECTIONS)

        read()
        number(layers, size, 1 << 32)
        medians.append(median_time(read, seconds))
        assert (numbers(layers, size) == picks + 1).all(), "a block was read wrongly"
        write()
        number(layers, size, 1 << 32)
        medians.append(median_time(write, seconds))
        expected = np.arange(1, len(addresses) + 1)
        expected[picks] = (1 << 32) + np.arange(len(picks))
        pipe.send(None)
        assert (pipe.recv() == expected).all(), "a block was written wrongly"
    print("times", json.dumps(medians), flush=True)
    pipe.send(None)
    owner.join()
    os._exit(0)


def run(name: str, link: str, seconds: float) -> list[float]:
    command = [sys.executable, __file__, "--only", name, "--seconds", str(seconds)]
    environment = {**os.environ, "UCX_NET_DEVICES": "lo", **LINKS[link]}
    output = subprocess.check_output(command, env=environment, text=True, timeout=300)
    return list(json.loads(output.rpartition("times ")[2].splitlines()[0]))


def show(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


def compare(link: str, ours: list[str], rounds: int, seconds: float) -> int:
    """Prints a table, and returns how many targets were missed."""
    names, missed = [*NIXL, *ours], 0
    runs = [{name: run(name, link, seconds) for name in names} for _ in range(rounds)]
    print(f"\n| {link} | NIXL | {' | '.join(ours)} | target |\n{'|---' * (len(ours) + 3)}|")
    rows = [(case, direction) for case in CASES for direction in DIRECTIONS]
    for row, ((regions, count, size, target), direction) in enumerate(rows):
        times = {name: statistics.median(each[name][row] for each in runs) for name in names}
        best = min(NIXL, key=times.__getitem__)
        ratios = {name: times[best] / times[name] for name in ours}
        cells = " | ".join(f"{show(times[name])}, {ratios[name]:.2f}x" for name in ours)
        short = [name for name in ours if ratios[name] < target]
        verdict = f"{target}x" + "".join(f", missed by {name}" for name in short)
        what = f"{direction.lower()} {regions} x {count:,} of {size:,} B"
        print(f"| {what} | {show(times[best])} ({best}) | {cells} | {verdict} |", flush=True)
        missed += len(short)
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--links", nargs="+", choices=LINKS, default=list(LINKS))
    parser.add_argument("--ours", nargs="+", choices=OURS, default=OURS)
    parser.add_argument("--rounds", type=int, default=5, help="of all contenders in turn")
    parser.add_argument("--seconds", type=float, default=0.2, help="for each row and round")
    parser.add_argument("--only", choices=[*NIXL, *OURS], help="one round of one contender")
    options = parser.parse_args()
    if options.only:
        measure(options.only, options.seconds)
    how = (options.ours, options.rounds, options.seconds)
    print(f"\n{sum(compare(link, *how) for link in options.links)} targets missed")


if __name__ == "__main__":
    main()
