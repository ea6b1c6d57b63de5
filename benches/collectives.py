"""Compares allreduce and all-to-all with those of each MPI, on two ranks.

usage: collectives.py PREFIX [shm|tcp]...     where `make install-library` has filled PREFIX
"""

import dataclasses
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import contenders

SOURCE = Path(__file__).with_name("collectives.c")
JOBS = 3


def measure(prefix: Path, transport: str, folder: Path) -> None:
    """Prints a row for each case, against the MPI that onesided does worst beside."""
    flags = [f"-I{prefix}/include", f"{prefix}/lib/libonesided.so", f"-Wl,-rpath,{prefix}/lib"]
    settings = {"ONESIDED_SHM": "off"} if transport == "tcp" else {}
    times: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for peer in contenders.peers(transport) * JOBS:
        binary = peer.mpi.build(SOURCE, folder, flags)
        rows = dataclasses.replace(peer, env={**peer.env, **settings}).time([binary])
        if not rows:
            sys.exit(f"the job on {peer.name} failed")
        for case in (row.removesuffix(":ours") for row in rows if row.endswith(":ours")):
            times[case][peer.name].append((rows[f"{case}:mpi"], rows[f"{case}:ours"]))

    for case, peers in times.items():
        medians = []
        for name, jobs in peers.items():
            ratios = [(theirs / ours, theirs, ours, name) for theirs, ours in jobs]
            medians.append(statistics.median_low(ratios))
        ratio, theirs, ours, name = min(medians)
        call, size = case.split("/")
        cells = [transport, call, f"{int(size):,}", f"{ours / 1e3:,.2f}", f"{theirs / 1e3:,.2f}"]
        print(f"| {' | '.join(cells)} | {name} | {ratio:.2f} |", flush=True)


def main() -> None:
    print("| link | call | bytes | onesided, µs | best MPI, µs | which | MPI / onesided |")
    print("|---|---|--:|--:|--:|---|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for transport in sys.argv[2:] or ["shm", "tcp"]:
            measure(Path(sys.argv[1]).resolve(), transport, Path(scratch))


if __name__ == "__main__":
    main()
