"""The tables of the comparison, their measurements, and the scores that follow from them."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

from contenders import OURS

Run = dict[str, dict[str, float]]
"""Nanoseconds per step, by contender and case. A case that failed has no entry."""


@dataclass(frozen=True)
class Table:
    """One transport and kind of window."""

    transport: str
    window: str
    forces_rdma: bool = False
    """onesided takes the `rdma` route on the peers' UCX, and is set against osc/ucx alone."""

    @property
    def name(self) -> str:
        return f"{self.transport}-{self.window}" + ("-rdma" if self.forces_rdma else "")


WINDOWS = ("allocate", "create", "dynamic")
TABLES = (
    *(Table(transport, window) for transport in ("shm", "tcp") for window in WINDOWS),
    Table("tcp", "create", forces_rdma=True),
)


def is_steady(case: str) -> bool:
    """The ratios of the `busy_*` cases reach the thousands, and would swamp a mean."""
    return not case.startswith("busy_")


def ratios(run: Run) -> dict[str, float]:
    """The time of the fastest peer in each case, divided by onesided's."""
    found = {}
    for case, our_time in run.get(OURS, {}).items():
        theirs = [times[case] for name, times in run.items() if name != OURS and case in times]
        if theirs:
            found[case] = min(theirs) / our_time
    return found


def median_or_none(values: Iterable[float]) -> float | None:
    present = list(values)
    return median(present) if present else None


@dataclass(frozen=True)
class Results:
    """The runs of one table. A ratio is taken within a run, and then its median over the runs."""

    name: str
    runs: list[Run]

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
        return list(dict.fromkeys(case for times in columns for case in times))

    def time(self, contender: str, case: str) -> float | None:
        columns = (run.get(contender, {}) for run in self.runs)
        return median_or_none(times[case] for times in columns if case in times)

    def ratio(self, case: str) -> float | None:
        return median_or_none(each[case] for each in map(ratios, self.runs) if case in each)

    def steady_ratios(self) -> dict[str, float]:
        steady = filter(is_steady, self.cases())
        return {case: ratio for case in steady if (ratio := self.ratio(case)) is not None}

    def geometric_mean(self) -> float | None:
        steady = ([x for case, x in ratios(run).items() if is_steady(case)] for run in self.runs)
        return median_or_none(geometric_mean(each) for each in steady if each)

    def our_failures(self) -> list[str]:
        """The cases that onesided did not finish with the right data in some run."""
        ours = [run[OURS] for run in self.runs if OURS in run]
        return [case for case in self.cases() if any(case not in times for times in ours)]
