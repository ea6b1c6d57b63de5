"""Runs the irregular kernels on onesided and on what it is compared with, and prints a table.

All programs work on the same numbers, and must give the same checksum.
"""

import argparse
import itertools
import os
import shlex
import statistics
import subprocess
from pathlib import Path
from typing import NamedTuple

LINKS = {
    "shm": {"OMPI_MCA_btl": "vader,self"},
    "tcp": {"OMPI_MCA_btl": "tcp,self", "ONESIDED_SHM": "off", "UCX_TLS": "tcp,self"},
}
# Each kernel, with the ways in which onesided does it.
KERNELS = {
    "histogram": ["histogram", "histogram-array"],
    "gather": ["gather", "gather-array"],
    "insert": ["insert"],
    "lookup": ["lookup"],
    "search": ["search", "search-unordered"],
}
# The items of one exchange, where MPI does not send all at once.
ROUNDS = [1 << 14, 1 << 17]


Command = tuple[object, ...]


class Figures(NamedTuple):
    nanoseconds: float
    megabytes: float
    checksum: str

    def __str__(self) -> str:
        return f"{self.nanoseconds:.1f} ns, {self.megabytes:.1f} MB"


def run(link: str, ranks: int, *command: object) -> Figures:
    mpirun = shlex.split(os.environ.get("MPIRUN", "mpirun"))
    job = subprocess.run(
        [*mpirun, "--timeout", "120", "--bind-to", "core", "-n", str(ranks), *map(str, command)],
        env={**os.environ, "OMPI_MCA_pml": "ob1", **LINKS[link]},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    nanoseconds, size, checksum = job.stdout.split()
    return Figures(float(nanoseconds), int(size) / 1e6, checksum)


def in_turns(link: str, ranks: int, turns: int, commands: list[Command]) -> dict[Command, Figures]:
    """The median run of each command. They take turns, so that drift hits all alike."""
    runs = [[run(link, ranks, *command) for command in commands] for _ in range(turns)]
    return dict(zip(commands, map(statistics.median_low, zip(*runs, strict=True)), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder with `irregular` and `buckets`")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--items", type=int, default=5_000_000, help="on each rank")
    parser.add_argument("--links", nargs="+", choices=LINKS, default=list(LINKS))
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=list(KERNELS))
    parser.add_argument("--turns", type=int, default=3, help="a figure is their median")
    given = parser.parse_args()
    ours, theirs = given.programs / "irregular", given.programs / "buckets"

    print("| link | kernel | onesided | MPI at once | in rounds | speed-up | 10x items | MPI's |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    items, fewer = given.items, given.items // 10
    for link, kernel in itertools.product(given.links, given.kernels):
        commands: list[Command] = [(theirs, kernel, items, length) for length in (items, *ROUNDS)]
        commands += [(theirs, kernel, fewer, length) for length in (fewer, *ROUNDS)]
        commands += [(ours, way, count) for way in KERNELS[kernel] for count in (items, fewer)]
        figures = in_turns(link, given.ranks, given.turns, commands)
        whole, *rounds = (figures[theirs, kernel, items, length] for length in (items, *ROUNDS))
        best = min(whole, *rounds)
        best_of_fewer = min(figures[theirs, kernel, fewer, length] for length in (fewer, *ROUNDS))
        for way in KERNELS[kernel]:
            full = figures[ours, way, items]
            if {each.checksum for each in (whole, *rounds)} != {full.checksum}:
                raise SystemExit(f"{way} over {link}: the programs' results differ")
            pairs = (full, figures[ours, way, fewer]), (best, best_of_fewer)
            growths = (f"{10 * more.nanoseconds / less.nanoseconds:.1f}" for more, less in pairs)
            speed_up = f"{best.nanoseconds / full.nanoseconds:.2f}"
            cells = link, way, full, whole, min(rounds), speed_up, *growths
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
