"""The MPI libraries that are compared, and how to build and launch a program on each."""

import functools
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

OURS = "onesided"
SHARED_HEAP = "--share-heap"
LIMIT = "limit"
OSC_UCX = "ompi5-ucx"
PEERS = Path(os.environ.get("PEERS", Path.home() / ".cache/onesided-peers"))

USE_OSC_UCX = {
    "OMPI_MCA_osc": "ucx",
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_pml_ucx_tls": "any",
    "OMPI_MCA_pml_ucx_devices": "any",
}
USE_BTL_TCP = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "tcp,self",
    "OMPI_MCA_btl_tcp_if_include": "lo",
}
USE_PT2PT = {"OMPI_MCA_osc": "pt2pt"}
NO_HOST_RMA = {"OMPI_MCA_osc": "^sm,rdma,pt2pt,ucx"}
UCX_TCP = {"UCX_TLS": "tcp,self"}
EVERY_RUN = {
    "UCX_NET_DEVICES": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


@dataclass(frozen=True)
class Mpi:
    """One installation of MPI."""

    cc: str
    launch: tuple[str, ...]
    lib: str

    def build(self, source: Path, folder: Path, extra: Sequence[str] = ()) -> Path:
        """Compiles `source` into `folder`, unless it is there already."""
        binary = folder / f"{source.stem}{self.cc.replace('/', '-')}"
        if not binary.exists():
            flags = ["-O2", "-Wall", "-Wextra", "-Werror", f"-Wl,-rpath,{self.lib}", *extra]
            env = {**os.environ, "OMPI_CC": "gcc", "MPICH_CC": "gcc"}
            env["I_MPI_ROOT"] = str(Path(self.lib).parent)
            subprocess.run([self.cc, source, "-o", binary, *flags], env=env, check=True)
        return binary


OMPI4 = Mpi("mpicc.openmpi", ("mpirun.openmpi",), "/usr/lib")


@dataclass(frozen=True)
class Contender:
    """An MPI with the settings that choose its RMA."""

    name: str
    mpi: Mpi
    env: Mapping[str, str] = field(default_factory=dict)
    through: tuple[str, ...] = ()
    """The command that starts each rank."""

    def run(self, command: Sequence[str | Path], seconds: int = 40, cwd: Path | None = None) -> str:
        """Runs `command` on two ranks and returns what it printed, even if it then failed."""
        limit = ["timeout", "-k", "3", str(seconds)]
        done = subprocess.run(
            [*private_network(), *limit, *self.mpi.launch, "-n", "2", *self.through, *command],
            env={**os.environ, **EVERY_RUN, **self.env},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        if "cannot be preloaded" in done.stderr:
            sys.exit(done.stderr)
        if done.returncode:
            reason = done.stderr.strip()[:200]
            print(f"{self.name} exited with {done.returncode}: {reason}", file=sys.stderr)
        return done.stdout

    def time(self, command: Sequence[str | Path]) -> dict[str, float]:
        """Reads lines of `CASE NANOSECONDS`. A case that is wrong, crashes or hangs has none."""
        return times_in(self.run(command))


def times_in(output: str) -> dict[str, float]:
    rows = (line.split() for line in output.splitlines())
    return {row[0]: float(row[1]) for row in rows if len(row) == 2 and row[1][0].isdigit()}


def limits(transport: str, unit: int, folder: Path) -> dict[str, float]:
    """What the bare machine takes to move the same bytes, with no library and no checks."""
    source, binary = Path(__file__).with_name("limits.c"), folder / "limits"
    if not binary.exists():
        flags = ["-O3", "-march=native", "-Wall", "-Wextra", "-Werror", f"-DUNIT={unit}"]
        subprocess.run(["cc", *flags, source, "-o", binary], check=True)
    command = [*private_network(), "timeout", "40", str(binary), transport]
    return times_in(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def peers(transport: str) -> list[Contender]:
    """Every other implementation that works on `transport`, which is `shm` or `tcp`."""
    ompi, mpich, intel = PEERS / "ompi", PEERS / "mpich", PEERS / "intel"
    if not all((prefix / "bin/mpiexec").exists() for prefix in (ompi, mpich, intel)):
        sys.exit(f"no Open MPI 5, MPICH 5 and Intel MPI in {PEERS}; run: make bench-peers")
    impi = Mpi(f"{intel}/bin/mpicc", (f"{intel}/bin/mpiexec",), f"{intel}/lib")
    ompi5 = Mpi(f"{ompi}/bin/mpicc", (f"{ompi}/bin/mpirun",), f"{ompi}/lib")
    mpich5 = Mpi(f"{mpich}/bin/mpicc", (f"{mpich}/bin/mpiexec", "-bind-to", "core"), f"{mpich}/lib")
    if transport == "shm":
        return [
            Contender("ompi5", ompi5),
            Contender(OSC_UCX, ompi5, USE_OSC_UCX),
            Contender("mpich5", mpich5),
            Contender("ompi4-pt2pt", OMPI4, USE_PT2PT),
            Contender("intel", impi, {"I_MPI_FABRICS": "shm"}),
        ]
    return [
        Contender(OSC_UCX, ompi5, UCX_TCP | USE_OSC_UCX),
        Contender("mpich5", mpich5, UCX_TCP | {"MPIR_CVAR_NOLOCAL": "1"}),
        Contender("ompi4-pt2pt", OMPI4, UCX_TCP | USE_BTL_TCP | USE_PT2PT),
    ]


def ours(shim: Path, transport: str, settings: Mapping[str, str] | None = None) -> Contender:
    """The shim in Debian's Open MPI, whose own RMA is switched off."""
    # Without this check, a library that defines nothing would be credited with the host's times.
    listing = subprocess.run(
        ["nm", "-D", "--defined-only", shim], capture_output=True, text=True, check=False
    )
    needed = {"MPI_Put", "MPI_Get", "MPI_Accumulate", "MPI_Win_allocate"}
    if missing := needed - set(listing.stdout.split()):
        sys.exit(f"{shim} does not define {', '.join(sorted(missing))}")
    remote = UCX_TCP | USE_BTL_TCP | {"ONESIDED_SHM": "off"} if transport == "tcp" else {}
    preload = ("env", f"LD_PRELOAD={shim.resolve()}")
    return Contender(OURS, OMPI4, {**NO_HOST_RMA, **remote, **(settings or {})}, preload)


def with_shared_heap(shim: Path, command: Path) -> Contender:
    """As `ours` on shared memory, under `onesided run --share-heap`."""
    through = (str(command.resolve()), "run", "--shim", str(shim.resolve()), SHARED_HEAP)
    return replace(ours(shim, "shm"), name=SHARED_HEAP, through=through)


@functools.cache
def private_network() -> Sequence[str]:
    """A command prefix that keeps the launchers on loopback too, where the system allows one."""
    for flags in ("-n", "-rn"):
        prefix = ["unshare", flags, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        if subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode == 0:
            return prefix
    print("no network namespace is allowed here, so the launchers use the host's", file=sys.stderr)
    return []
