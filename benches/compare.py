#!/usr/bin/env python3
"""Runs the three suites on each MPI, on the onesided shim and on the bare machine, side by side.

Prints nanoseconds per step, and the ratio best peer / onesided: above 1, onesided is faster.
Fails if onesided gets a case wrong or does not finish it. ONESIDED_* settings pass through.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import contenders
import report
from contenders import LIMIT, OSC_UCX, OURS, Contender
from tables import TABLES, Results, Run, Table


def entrants(table: Table, shim: Path, command: Path | None) -> list[Contender]:
    others = contenders.peers(table.transport)
    if command and table.can_share_heap:
        return [*others, contenders.ours(shim, "shm"), contenders.with_shared_heap(shim, command)]
    if not table.forces_rdma:
        return [*others, contenders.ours(shim, table.transport)]
    settings = {"ONESIDED_ROUTE": "rdma", "UCX_DIR": str(contenders.PEERS / "ompi")}
    osc_ucx = next(peer for peer in others if peer.name == OSC_UCX)
    return [osc_ucx, contenders.ours(shim, table.transport, settings)]


def measure(
    everyone: Sequence[Contender], table: Table, args: argparse.Namespace, folder: Path
) -> Run:
    """One round, in which the contenders take turns, so that drift hits all alike."""
    source = Path(__file__).with_name(f"{table.suite}.c")
    run: Run = {}
    for who in everyone:
        program = who.mpi.build(source, folder, ["-pthread", f"-DUNIT={args.unit}"])
        run[who.name] = who.time([program, table.window, *args.cases])
        if table.threaded_case and not args.cases:
            run[who.name] |= who.time([program, table.window, table.threaded_case])
    if table.suite != "programs" and not table.forces_rdma:
        limits = contenders.limits(table.transport, args.unit, folder)
        run[LIMIT] = {case: time for case, time in limits.items() if case in run[OURS]}
    return run


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> int:
    names = [table.name for table in TABLES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shim", type=Path, required=True, help="built for Debian's Open MPI")
    parser.add_argument("--command", type=Path, help="`onesided`, to measure --share-heap too")
    parser.add_argument("--tables", nargs="+", choices=names, default=names, help="default: all")
    parser.add_argument("--cases", nargs="+", default=[], help="default: all")
    parser.add_argument(
        "--rounds", "--runs", type=positive, default=5, help="a time is their median"
    )
    parser.add_argument(
        "--unit", type=positive, default=64, help="scales the sizes of the patterns and programs"
    )
    parser.add_argument("--save", type=Path, metavar="DIR", help="keep the times for report.py")
    parser.add_argument("--append", action="store_true", help="add to the rounds that DIR holds")
    args = parser.parse_args()
    if args.append and not args.save:
        parser.error("--append needs --save")

    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        for table in (table for table in TABLES if table.name in args.tables):
            everyone = entrants(table, args.shim, args.command)
            runs = [measure(everyone, table, args, Path(scratch)) for _ in range(args.rounds)]
            earlier = Results.load(args.save, table.name).runs if args.append else []
            results = Results(table.name, earlier + runs)
            if args.save:
                results.save(args.save)
            print(report.details(results), flush=True)
            failed |= any(view.our_failures() for view in results.views()) or not results.cases()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
