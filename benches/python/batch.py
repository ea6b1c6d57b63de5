"""Times 10,000 scattered 8-byte gets from one rank to another, issued in several ways.

Usage: batch.py RUST_PROGRAM. `make bench-python` builds that program from batch.rs, and runs this.
"""

import os
import shlex
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable

import numpy as np

import onesided

GETS, TABLE, STEP, ROUNDS = 10_000, 1 << 16, 40_503, 300
LOOP_ROUNDS = 5
RUNS = 5
TRANSPORTS = {
    "shared memory": {},
    "TCP": {
        "ONESIDED_SHM": "off",
        "UCX_TLS": "tcp,self",
        "OMPI_MCA_osc": "pt2pt",
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "tcp,self",
    },
}

local = np.arange(GETS)
remote = local * STEP % TABLE
lengths = np.ones(GETS, np.int64)
result = np.empty(GETS, np.int64)


def report(name: str, fetch: Callable[[], object], rounds: int = ROUNDS) -> None:
    result[:] = -1
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        fetch()
        seconds.append(time.perf_counter() - start)
    if not (result == remote).all():
        raise SystemExit(f"{name} fetched wrong values")
    print(name, statistics.median(seconds), sep="\t")


def rank_of_onesided() -> None:
    with onesided.init() as world, world.allocate(TABLE, np.int64) as window:
        window.local[:] = np.arange(TABLE)
        world.barrier()
        if world.rank == 0:
            lists = local.tolist(), remote.tolist(), lengths.tolist()
            prepared = window.prepare(1, local, remote, lengths, GETS)
            with window.lock_all() as epoch:

                def fetch(batch: onesided.Batch) -> None:
                    epoch.rget_batch(batch, result).wait()

                report("numpy", lambda: fetch(window.prepare(1, local, remote, lengths, GETS)))
                report("numpy, prepared", lambda: fetch(prepared))
                report("lists", lambda: fetch(window.prepare(1, *lists, GETS)))
        world.barrier()


def rank_of_mpi4py() -> None:
    os.environ["MPI4PY_RC_THREAD_LEVEL"] = "single"  # osc/pt2pt refuses the default.
    from mpi4py import MPI  # Importing it starts MPI.

    window = MPI.Win.Allocate(8 * TABLE, 8, comm=MPI.COMM_WORLD)
    np.asarray(window.tomemory()).view(np.int64)[:] = np.arange(TABLE)
    MPI.COMM_WORLD.Barrier()
    if MPI.COMM_WORLD.rank == 0:
        gets = [(result[i : i + 1], at) for i, at in enumerate(remote.tolist())]

        def fetch() -> None:
            for slot, at in gets:
                window.Get(slot, 1, at)
            window.Flush(1)

        window.Lock_all()
        report("mpi4py loop", fetch, LOOP_ROUNDS)
        window.Unlock_all()
    MPI.COMM_WORLD.Barrier()
    window.Free()


def compare(rust_program: str) -> None:
    mpirun = [*shlex.split(os.environ.get("MPIRUN", "mpirun")), "-n", "2"]
    programs = [[rust_program], *([sys.executable, __file__, role] for role in ROLES)]
    for transport, variables in TRANSPORTS.items():
        runs = defaultdict(list)
        for program in programs * RUNS:
            env = os.environ | variables
            output = subprocess.check_output(mpirun + program, env=env, text=True, timeout=120)
            for name, seconds in (line.split("\t") for line in output.splitlines()):
                runs[name].append(float(seconds))
        medians = {name: statistics.median(seconds) for name, seconds in runs.items()}
        print(f"{transport:<18}{'µs':>10}{'/ Rust':>10}")
        for name, median in medians.items():
            rust = medians["Rust, prepared" if name.endswith("prepared") else "Rust"]
            print(f"  {name:<16}{median * 1e6:>10.1f}{median / rust:>10.2f}")


ROLES = {"--onesided": rank_of_onesided, "--mpi4py": rank_of_mpi4py}

if __name__ == "__main__":
    match sys.argv[1:]:
        case [role] if role in ROLES:
            ROLES[role]()
        case [rust_program]:
            compare(rust_program)
        case _:
            sys.exit(__doc__)
