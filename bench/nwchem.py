#!/usr/bin/env python3
"""Times Debian's NWChem on its own Open MPI's RMA, and on the onesided shim in that MPI.

Prints seconds from launch to exit. Fails unless every run gives the same energy.
"""

import argparse
import re
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import contenders
import report
from compare import positive
from contenders import OMPI4, OURS, UCX_TCP, USE_BTL_TCP, USE_OSC_UCX, USE_PT2PT, Contender

NWCHEM = {"NWCHEM_BASIS_LIBRARY": "/usr/share/nwchem/libraries/", "OMP_NUM_THREADS": "1"}
HOSTS = {
    "shm": [Contender("ompi4", OMPI4)],
    "tcp": [
        Contender("ompi4-pt2pt", OMPI4, USE_BTL_TCP | USE_PT2PT),
        Contender("ompi4-ucx", OMPI4, UCX_TCP | USE_OSC_UCX),
    ],
}
HARTREE_TOLERANCE = 1e-7


def calculate(who: Contender, molecule: Path) -> tuple[float, float]:
    """The seconds that one run takes, and the last energy that it prints."""
    who = replace(who, env={**who.env, **NWCHEM})
    with tempfile.TemporaryDirectory() as scratch:
        start = time.monotonic()
        log = who.run(["nwchem.openmpi", molecule.resolve()], seconds=600, cwd=Path(scratch))
        elapsed = time.monotonic() - start
    energies = re.findall(r"Total \w+ energy[ =:]+(-\d+\.\d+)", log)
    if not energies:
        sys.exit(f"NWChem gave no energy on {who.name}:\n{log[-2000:]}")
    return elapsed, float(energies[-1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shim", type=Path, required=True, help="built for Debian's Open MPI")
    parser.add_argument("--transports", nargs="+", choices=HOSTS, default=list(HOSTS))
    parser.add_argument("--input", type=Path, default=Path(__file__).with_name("benzene.nw"))
    parser.add_argument("--runs", type=positive, default=3, help="a figure is their median")
    args = parser.parse_args()

    rows = [["transport", "RMA", "seconds", "time / onesided's"]]
    energies = []
    for transport in args.transports:
        everyone = [*HOSTS[transport], contenders.ours(args.shim, transport)]
        runs = [{w.name: calculate(w, args.input) for w in everyone} for _ in range(args.runs)]
        energies += [energy for run in runs for _, energy in run.values()]
        for who in everyone:
            seconds = median(run[who.name][0] for run in runs)
            ratio = median(run[who.name][0] / run[OURS][0] for run in runs)
            rows.append([transport, who.name, f"{seconds:.1f}", report.factor(ratio)])
    print(report.markdown(rows, range(2, 4)))
    print(f"energies from {min(energies):.9f} to {max(energies):.9f} hartree")
    return int(max(energies) - min(energies) > HARTREE_TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
