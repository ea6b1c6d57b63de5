"""Times Debian's NWChem on the shim and on each MPI's own RMA. `make bench-nwchem` runs it."""

import argparse
import math
import re
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import contenders
from contenders import OMPI4, OURS, Contender

INPUT = Path(__file__).with_name("water.nw").resolve()
ENERGIES = {
    r"Total DFT energy =": -76.459816256,
    r"Total SCF energy =": -76.057127425,
    r"CCSD total energy / hartree +=": -76.337993542,
}
TOLERANCE = 1e-7
LIMIT_SECONDS = 180


def lineup(transport: str, shim: Path) -> list[Contender]:
    """The program is linked to Open MPI 4, whose binary interface Open MPI 5 keeps."""
    if transport == "shm":
        peers = [Contender("ompi4", OMPI4)]
    else:
        peers = [peer for peer in contenders.peers("tcp") if peer.name.startswith("ompi")]
        peers.append(Contender("ompi4-ucx", OMPI4, contenders.UCX_TCP | contenders.USE_OSC_UCX))
    return [*peers, contenders.ours(shim, transport)]


def has_right_energies(output: str) -> bool:
    found = [(re.search(rf"{label}\s+(\S+)", output), value) for label, value in ENERGIES.items()]
    return all(match and abs(float(match[1]) - value) < TOLERANCE for match, value in found)


def seconds(who: Contender) -> float:
    """The wall time of one run; infinite if it crashes, runs out of time or is wrong."""
    places = {
        "NWCHEM_BASIS_LIBRARY": "/usr/share/nwchem/libraries/",
        "LD_LIBRARY_PATH": who.mpi.lib,
    }
    who = replace(who, env={**who.env, **places})
    with tempfile.TemporaryDirectory() as scratch:
        start = time.monotonic()
        output = who.run(["nwchem.openmpi", INPUT], LIMIT_SECONDS, Path(scratch))
        elapsed = time.monotonic() - start
    return elapsed if has_right_energies(output) else math.inf


def compare(everyone: list[Contender], rounds: int) -> bool:
    """Prints each median of interleaved rounds, and tells whether the shim was always right."""
    times: dict[str, list[float]] = {who.name: [] for who in everyone}
    for _ in range(rounds):
        for who in everyone:
            if math.inf not in times[who.name]:
                times[who.name].append(seconds(who))
    medians = {
        name: statistics.median(each) for name, each in times.items() if math.inf not in each
    }
    for name in times:
        print(
            f"  {name:12}", f"{medians[name]:6.1f} s" if name in medians else "failed", flush=True
        )
    ours = medians.pop(OURS, None)
    if ours and medians:
        print(f"  best/ours    {min(medians.values()) / ours:6.2f}")
    return ours is not None


def profile_cost(shim: Path, transport: str, rounds: int) -> bool:
    """Prints the time with `ONESIDED_PROFILE` over that without, for pairs of runs."""
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for nth in range(rounds):
            order = ["none", folder][:: 1 if nth % 2 else -1]
            times = {
                value: seconds(contenders.ours(shim, transport, {"ONESIDED_PROFILE": value}))
                for value in order
            }
            print(f"  off {times['none']:6.2f} s, on {times[folder]:6.2f} s", flush=True)
            if math.inf in times.values():
                return False
            ratios.append(times[folder] / times["none"])
    print(f"  on/off {statistics.median(ratios):6.3f}, from {min(ratios):.3f} to {max(ratios):.3f}")
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shim", type=Path, required=True, help="built for Debian's Open MPI")
    parser.add_argument("--transports", nargs="+", choices=["shm", "tcp"], default=["shm", "tcp"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--profile", action="store_true", help="time the shim with a profile")
    args = parser.parse_args()
    right = True
    for transport in args.transports:
        print(transport, flush=True)
        if args.profile:
            right &= profile_cost(args.shim, transport, args.rounds)
        else:
            right &= compare(lineup(transport, args.shim), args.rounds)
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
