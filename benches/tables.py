"""The tables of the comparison, their measurements, and the scores that follow from them."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import geometric_mean, median, median_low

from contenders import LIMIT, OURS, SHARED_HEAP

Run = dict[str, dict[str, float]]
"""Nanoseconds per step, by contender and case. A case that failed has no entry.

`CASE@before` and `CASE@after` give the trip of a cache line, as trip.h measures it.
"""
SAME_PLACE = 1.5
"""Trips between cores that lie equally far apart differ by less than this factor."""


@dataclass(frozen=True)
class Table:
    """One program, transport and kind of window."""

    suite: str
    transport: str
    window: str
    forces_rdma: bool = False
    """onesided takes the `rdma` route on the peers' UCX, and is set against osc/ucx alone."""

    @property
    def name(self) -> str:
        suite = "" if self.suite == SUITES[0] else f"{self.suite}-"
        return f"{suite}{self.transport}-{self.window}" + ("-rdma" if self.forces_rdma else "")

    @property
    def can_share_heap(self) -> bool:
        return self.transport == "shm" and self.window != "allocate"

    @property
    def threaded_case(self) -> str | None:
        """The case that needs a job of its own, with `MPI_THREAD_MULTIPLE`."""
        return THREADED.get(self.suite) if self.transport == "shm" else None


WINDOWS = ("allocate", "create", "dynamic")
SUITES = ("yardstick", "patterns", "programs")
THREADED = {"programs": "thread_adds"}
TABLES = tuple(
    table
    for suite in SUITES
    for table in (
        *(Table(suite, transport, window) for transport in ("shm", "tcp") for window in WINDOWS),
        *([Table(suite, "tcp", "create", forces_rdma=True)] if suite != "programs" else []),
    )
)


def is_steady(case: str) -> bool:
    """Whether it counts in a mean, which the `busy_*` cases would swamp with their thousands."""
    return not case.startswith("busy_") and case not in THREADED.values()


def median_or_none(values: Iterable[float]) -> float | None:
    present = list(values)
    return median(present) if present else None


@dataclass(frozen=True)
class Results:
    """The rounds of one table. A time is their median, and ratios are taken of those."""

    name: str
    runs: list[Run]
    ours: str = OURS
    """The contender that is scored."""

    def views(self) -> list["Results"]:
        """These, and the same rounds as scored for `--share-heap`, if that took part."""
        shared = replace(self, name=f"{self.name} {SHARED_HEAP}", ours=SHARED_HEAP)
        return [self, shared] if SHARED_HEAP in self.contenders() else [self]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{self.name}.json").write_text(json.dumps(self.runs, indent=1) + "\n")

    @classmethod
    def load(cls, folder: Path, name: str) -> "Results":
        """What `save` wrote, or no runs."""
        path = folder / f"{name}.json"
        return cls(name, json.loads(path.read_text()) if path.exists() else [])

    def contenders(self) -> list[str]:
        return list(dict.fromkeys(name for run in self.runs for name in run))

    def cases(self) -> list[str]:
        columns = (times for run in self.runs for times in run.values())
        return list(dict.fromkeys(case for times in columns for case in times if "@" not in case))

    def time(self, contender: str, case: str) -> float | None:
        """The median of the rounds in which the cores lay as they mostly did, or else of all."""
        columns = [times for run in self.runs if case in (times := run.get(contender, {}))]
        usual = [times for times in columns if self.is_placed_as_usual(times, case)]
        return median_or_none(times[case] for times in usual or columns)

    @cached_property
    def usual_trip(self) -> float:
        columns = (times for run in self.runs for times in run.values())
        trips = [time for times in columns for case, time in times.items() if "@" in case]
        return median_low(trips or [1])

    def is_placed_as_usual(self, times: dict[str, float], case: str) -> bool:
        trips = (times.get(f"{case}@{when}", self.usual_trip) for when in ("before", "after"))
        return all(1 / SAME_PLACE < trip / self.usual_trip < SAME_PLACE for trip in trips)

    def ratio(self, case: str) -> float | None:
        """The time of the fastest peer, divided by onesided's."""
        peers = (name for name in self.contenders() if name not in (OURS, SHARED_HEAP, LIMIT))
        theirs = [time for name in peers if (time := self.time(name, case)) is not None]
        ours = self.time(self.ours, case)
        return min(theirs) / ours if ours and theirs else None

    def over_limit(self) -> float | None:
        """The geometric mean of onesided's times over the bare machine's, where those exist."""
        pairs = ((self.time(self.ours, case), self.time(LIMIT, case)) for case in self.cases())
        ratios = [ours / limit for ours, limit in pairs if ours and limit]
        return geometric_mean(ratios) if ratios else None

    def steady_ratios(self) -> dict[str, float]:
        steady = filter(is_steady, self.cases())
        return {case: ratio for case in steady if (ratio := self.ratio(case)) is not None}

    def geometric_mean(self) -> float | None:
        ratios = self.steady_ratios()
        return geometric_mean(ratios.values()) if ratios else None

    def our_failures(self) -> list[str]:
        """The cases that onesided did not finish with the right data in some round."""
        ours = [run[self.ours] for run in self.runs if self.ours in run]
        return [case for case in self.cases() if any(case not in times for times in ours)]
