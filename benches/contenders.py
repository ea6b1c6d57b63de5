"""The MPI libraries that are compared, and how to build and launch a program on each."""

import functools
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

OURS = "onesided"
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
            subprocess.run([self.cc, source, "-o", binary, *flags], env=env, check=True)
        return binary


OMPI4 = Mpi("mpicc.openmpi", ("mpirun.openmpi",), "/usr/lib")


@dataclass(frozen=True)
class Contender:
    """An MPI with the settings that choose its RMA."""

    name: str
    mpi: Mpi
    env: Mapping[str, str] = field(default_factory=dict)
    preload: Path | None = None

    def run(self, command: Sequence[str | Path], seconds: int = 40, cwd: Path | None = None) -> str:
        """Runs `command` on two ranks and returns what it printed, even if it then failed."""
        limit = ["timeout", "-k", "3", str(seconds)]
        preload = ["env", f"LD_PRELOAD={self.preload}"] if self.preload else []
        done = subprocess.run(
            [*private_network(), *limit, *self.mpi.launch, "-n", "2", *preload, *command],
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
        rows = (line.split() for line in self.run(command).splitlines())
        return {row[0]: float(row[1]) for row in rows if len(row) == 2 and row[1][0].isdigit()}


def peers(transport: str) -> list[Contender]:
    """Every other implementation that works on `transport`, which is `shm` or `tcp`."""
    ompi, mpich = PEERS / "ompi", PEERS / "mpich"
    if not (ompi / "bin/mpirun").exists() or not (mpich / "bin/mpiexec").exists():
        sys.exit(f"no Open MPI 5 and MPICH 5 in {PEERS}; run: make bench-peers")
    ompi5 = Mpi(f"{ompi}/bin/mpicc", (f"{ompi}/bin/mpirun",), f"{ompi}/lib")
    mpich5 = Mpi(f"{mpich}/bin/mpicc", (f"{mpich}/bin/mpiexec", "-bind-to", "core"), f"{mpich}/lib")
    if transport == "shm":
        return [
            Contender("ompi5", ompi5),
            Contender(OSC_UCX, ompi5, USE_OSC_UCX),
            Contender("mpich5", mpich5),
            Contender("ompi4-pt2pt", OMPI4, USE_PT2PT),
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
    return Contender(OURS, OMPI4, {**NO_HOST_RMA, **remote, **(settings or {})}, shim.resolve())


@functools.cache
def private_network() -> Sequence[str]:
    """A command prefix that keeps the launchers on loopback too, where the system allows one."""
    for flags in ("-n", "-rn"):
        prefix = ["unshare", flags, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        if subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode == 0:
            return prefix
    print("no network namespace is allowed here, so the launchers use the host's", file=sys.stderr)
    return []
