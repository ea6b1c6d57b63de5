"""Runs the irregular kernels on onesided and on what it is compared with, and prints a table.

All programs work on the same numbers, and must give the same checksum.
"""

import argparse
import os
import shlex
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder with `irregular` and `buckets`")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--items", type=int, default=5_000_000, help="on each rank")
    parser.add_argument("--links", nargs="+", choices=LINKS, default=list(LINKS))
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=list(KERNELS))
    given = parser.parse_args()
    ours, theirs = given.programs / "irregular", given.programs / "buckets"

    print("| link | kernel | onesided | MPI, all at once | MPI, in rounds | speed-up | 10x items |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for link in given.links:
        for kernel in given.kernels:
            lengths = [given.items, *ROUNDS]
            whole, *rounds = (
                run(link, given.ranks, theirs, kernel, given.items, length) for length in lengths
            )
            for way in KERNELS[kernel]:
                full = run(link, given.ranks, ours, way, given.items)
                tenth = run(link, given.ranks, ours, way, given.items // 10)
                if {figures.checksum for figures in (whole, *rounds)} != {full.checksum}:
                    raise SystemExit(f"{way} over {link}: the programs' results differ")
                speed_up = min(whole, *rounds).nanoseconds / full.nanoseconds
                growth = 10 * full.nanoseconds / tenth.nanoseconds
                cells = link, way, full, whole, min(rounds), f"{speed_up:.2f}", f"{growth:.1f}"
                print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
