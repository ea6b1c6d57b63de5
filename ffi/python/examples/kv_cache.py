"""A server of cache blocks, and clients that come and go. Run it with plain `python`.

The server exposes its blocks and makes no further call. A client is killed in the middle of a
transfer; another, which was there all along, and a third, which comes later, check every block.
"""

import multiprocessing
import sys
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import numpy as np
from numpy.typing import NDArray

import onesided

BLOCKS = 8192
BLOCK = 2048  # Elements of float16, so 4 KiB.
PATIENCE = 120.0


def contents(blocks: NDArray[np.int64]) -> NDArray[np.float16]:
    """What those blocks hold. No two are alike."""
    values = np.add.outer(blocks % 1000, np.arange(BLOCK) % 1000).astype(np.float16)
    values[:, 0] = blocks // 1000
    return values


def serve(parent: Connection) -> None:
    with onesided.Agent(timeout=PATIENCE) as agent:
        cache = agent.allocate(BLOCKS * BLOCK, np.float16, onesided.Access.READ)
        cache.local[:] = contents(np.arange(BLOCKS)).ravel()
        parent.send(cache.handle)  # Plain bytes: a pipe, HTTP or etcd would all do.
        parent.send(cache.wait_notifications(0, 2))
        parent.recv()


def fetch(
    cache: onesided.Remote[np.float16], blocks: NDArray[np.int64], into: NDArray[np.float16]
) -> onesided.Request:
    """Starts to read scattered blocks into the rows of one array."""
    rows, lengths = np.arange(len(blocks)), np.full(len(blocks), BLOCK)
    return cache.rget_batch(cache.prepare(rows * BLOCK, blocks * BLOCK, lengths, into.size), into)


def read_for_ever(parent: Connection) -> None:
    cache = onesided.Agent(timeout=PATIENCE).open(parent.recv(), np.float16)
    blocks, into = np.arange(BLOCKS)[::-1], np.empty((BLOCKS, BLOCK), np.float16)
    fetch(cache, blocks, into).wait()
    request = fetch(cache, blocks, into)
    parent.send("reading")
    while True:
        # The next transfer starts before the last has ended, so one is always under way.
        earlier, request = request, fetch(cache, blocks, into)
        earlier.wait()


def check(parent: Connection) -> None:
    with onesided.Agent(timeout=PATIENCE) as agent:
        cache = agent.open(parent.recv(), np.float16)
        parent.send(cache.route)
        parent.recv()
        right = 0
        for blocks in np.split(np.random.default_rng().permutation(BLOCKS), 8):
            into = np.empty((len(blocks), BLOCK), np.float16)
            fetch(cache, blocks, into).wait()
            right += int((into == contents(blocks)).all(axis=1).sum())
        cache.notify(0)
    parent.send(right)


def start(role: str, handle: bytes | None = None) -> tuple[BaseProcess, Connection]:
    context = multiprocessing.get_context("spawn")
    mine, theirs = context.Pipe()
    process = context.Process(target=globals()[role], args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    if handle is not None:
        mine.send(handle)
    return process, mine


def main() -> int:
    server, to_server = start("serve")
    handle = to_server.recv()
    _, to_early = start("check", handle)
    print(f"a client has opened {BLOCKS} blocks, on the {to_early.recv()} route")

    doomed, to_doomed = start("read_for_ever", handle)
    to_doomed.recv()
    doomed.kill()
    doomed.join()
    print("a second client was killed in the middle of a transfer")

    _, to_late = start("check", handle)
    to_late.recv()
    counts = []
    for name, client in [("first", to_early), ("third", to_late)]:
        client.send("go")
        counts.append(client.recv())
        print(f"the {name} client found {counts[-1]} blocks right")
    print(f"the server was notified {to_server.recv()} times")
    to_server.send("stop")
    server.join()
    return 0 if counts == [BLOCKS, BLOCKS] and server.exitcode == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
