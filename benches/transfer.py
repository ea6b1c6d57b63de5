"""Reads scattered blocks from another process, with an agent and with NIXL.

The owner holds twice as many blocks as are read, and makes no call. The origin reads a random half
into a dense buffer. A timing covers what an inference server does for each request: build it from
the blocks' indices, post it, and wait. Every block is checked. All traffic stays on loopback.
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
Indices = NDArray[np.int64]
Read = Callable[[], None]
# Takes the number of blocks, their size in bytes, and which of them to read.
Reader = Callable[[int, int, Indices], Read]

# Blocks, their size, and how many times as fast as NIXL an agent is meant to be.
CASES = [(10_000, 4096, 3), (10_000, 64, 20), (1, 4096, 1), (256, 128 << 10, 1), (1, 32 << 20, 1)]
WORDS = 2 * max(count * size for count, size, _ in CASES) // 8
OURS = ["allocate", "expose"]
# Whether the origin has a progress thread, and UCX's mode of error handling. The fastest counts.
NIXL = {"nixl-peer": (False, "peer"), "nixl-none": (False, "none"), "nixl-thread": (True, "none")}
SEGMENTS = {"UCX_TCP_TX_SEG_SIZE": "512k", "UCX_TCP_RX_SEG_SIZE": "512k"}
LINKS = {"host": {}, "tcp": {"ONESIDED_SHM": "off", "UCX_TLS": "tcp,self", **SEGMENTS}}


def counting() -> Words:
    """It starts on a page, as a cache would."""
    room = np.empty(WORDS + 512, np.uint64)
    words = room[-room.ctypes.data % 4096 // 8 :][:WORDS]
    words[:] = np.arange(WORDS)
    return words


def with_agent(name: str, peer: Connection, buffer: Words, is_owner: bool) -> Reader | None:
    import onesided

    agent = onesided.Agent(timeout=60)
    if is_owner:
        if name == "allocate":
            region = agent.allocate(WORDS, np.uint64, onesided.Access.READ)
            region.local[:] = buffer
        else:
            region = agent.expose(buffer, onesided.Access.READ)
        peer.send(region.handle)
        peer.recv()
        return None
    remote = agent.open(peer.recv(), np.uint64)

    def reader(count: int, size: int, picks: Indices) -> Read:
        step = size // 8
        local, lengths = step * np.arange(count), np.full(count, step)

        def read() -> None:
            batch = remote.prepare(local, step * picks, lengths, WORDS)
            remote.rget_batch(batch, buffer).wait()

        return read

    return reader


def with_nixl(name: str, peer: Connection, buffer: Words, is_owner: bool) -> Reader | None:
    api: Any = importlib.import_module("nixl_cu12._api")
    has_thread, errors = NIXL[name]
    config = api.nixl_agent_config(is_owner or has_thread, False, backends=[])
    agent = api.nixl_agent("owner" if is_owner else "origin", config)
    agent.create_backend("UCX", {"ucx_error_handling_mode": errors})
    agent.register_memory([(buffer.ctypes.data, buffer.nbytes, 0, "")], "DRAM")
    peer.send((agent.get_agent_metadata(), buffer.ctypes.data))
    metadata, base = peer.recv()
    other = agent.add_remote_agent(metadata)
    if is_owner:
        peer.recv()
        os._exit(0)

    def reader(count: int, size: int, picks: Indices) -> Read:
        def prepared(whose: str, start: int, blocks: int) -> Any:
            table = np.zeros((blocks, 3), np.uint64)
            table[:, 0], table[:, 1] = start + size * np.arange(blocks), size
            return agent.prep_xfer_dlist(whose, table, "DRAM")

        mine, theirs = prepared("", buffer.ctypes.data, count), prepared(other, base, 2 * count)
        rows, blocks = np.arange(count, dtype=np.int32), picks.astype(np.int32)

        def read() -> None:
            request = agent.make_prepped_xfer("READ", mine, rows, theirs, blocks)
            state = agent.transfer(request)
            while state == "PROC":
                state = agent.check_xfer_state(request)
            agent.release_xfer_handle(request)
            assert state == "DONE"

        return read

    return reader


def connect(name: str, peer: Connection, buffer: Words, is_owner: bool) -> Reader | None:
    return (with_nixl if name in NIXL else with_agent)(name, peer, buffer, is_owner)


def own(name: str, peer: Connection) -> None:
    connect(name, peer, counting(), True)


def measure(name: str, seconds: float) -> None:
    """Prints the median time of each case."""
    context, buffer, medians = multiprocessing.get_context("spawn"), counting(), []
    mine, theirs = context.Pipe()
    owner = context.Process(target=own, args=(name, theirs))
    owner.start()
    theirs.close()
    reader = connect(name, mine, buffer, False)
    assert reader
    for count, size, _ in CASES:
        picks, step = np.random.default_rng(1).permutation(2 * count)[:count], size // 8
        read = reader(count, size, picks)
        read()
        buffer[:] = 0
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < 5 or time.perf_counter() < end:
            start = time.perf_counter()
            read()
            times.append(time.perf_counter() - start)
        expected = np.add.outer(picks * step, np.arange(step)).ravel()
        assert (buffer[: count * step] == expected).all(), "a block is wrong"
        medians.append(statistics.median(times))
    print("times", json.dumps(medians), flush=True)
    mine.send(None)
    owner.join()
    # The libraries in NIXL's wheel crash in their exit handlers.
    os._exit(0)


def run(name: str, link: str, seconds: float) -> list[float]:
    command = [sys.executable, __file__, "--only", name, "--seconds", str(seconds)]
    environment = {**os.environ, "UCX_NET_DEVICES": "lo", **LINKS[link]}
    output = subprocess.check_output(command, env=environment, text=True, timeout=300)
    return list(json.loads(output.rpartition("times ")[2].splitlines()[0]))


def show(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


def compare(link: str, rounds: int, seconds: float) -> int:
    """Prints a table, and returns how many targets were missed."""
    names, missed = [*NIXL, *OURS], 0
    runs = [{name: run(name, link, seconds) for name in names} for _ in range(rounds)]
    print(f"\n| {link} | NIXL | `allocate` | `expose` | target |\n|---|---|---|---|---|")
    for case, (count, size, target) in enumerate(CASES):
        times = {name: statistics.median(each[name][case] for each in runs) for name in names}
        best = min(NIXL, key=times.__getitem__)
        ratios = {name: times[best] / times[name] for name in OURS}
        ours = " | ".join(f"{show(times[name])}, {ratios[name]:.2f}x" for name in OURS)
        short = [name for name in OURS if ratios[name] < target]
        verdict = f"{target}x" + "".join(f", missed by `{name}`" for name in short)
        print(f"| {count:,} of {size:,} B | {show(times[best])} ({best}) | {ours} | {verdict} |")
        missed += len(short)
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--links", nargs="+", choices=LINKS, default=list(LINKS))
    parser.add_argument("--rounds", type=int, default=5, help="of all contenders in turn")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each case and round")
    parser.add_argument("--only", choices=[*NIXL, *OURS], help="one round of one contender")
    options = parser.parse_args()
    if options.only:
        measure(options.only, options.seconds)
    missed = sum(compare(link, options.rounds, options.seconds) for link in options.links)
    print(f"\n{missed} targets missed")


if __name__ == "__main__":
    main()
