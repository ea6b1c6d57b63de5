#!/usr/bin/env python3
"""Prints `NAME NANOSECONDS` for each MPI: its best time to allocate and free a small window."""

import tempfile
from pathlib import Path

import contenders

SOURCE = Path(__file__).with_name("window_cycle.c")
ROUNDS = 2


def main() -> None:
    peers = contenders.peers("shm")
    with tempfile.TemporaryDirectory() as scratch:
        for who in [*peers, contenders.Contender("ompi4", contenders.OMPI4)]:
            binary = who.mpi.build(SOURCE, Path(scratch))
            if times := [time for _ in range(ROUNDS) for time in who.time([binary]).values()]:
                print(who.name, min(times))


if __name__ == "__main__":
    main()
