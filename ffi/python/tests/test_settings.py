"""Python's values mean what they say, as settings and as timeouts."""

import ipaddress
import json
import math
import threading
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import onesided
from onesided import Access, Agent


def in_force(folder: Path, **settings: Any) -> Any:
    """A profile begins with the settings of its job."""
    onesided.init_with(0, 1, lambda mine: [mine], profile=folder, **settings).finalize()
    (file,) = folder.iterdir()
    return json.loads(file.read_text().splitlines()[0])["settings"]


@pytest.mark.parametrize(
    ("name", "value", "meaning"),
    [
        *(
            (name, off, "none")
            for name in ["timeout", "watchdog"]
            for off in [False, None, math.inf]
        ),
        *((name, off, "off") for name in ["shm", "stats"] for off in [False, None, 0, np.False_]),
        ("timeout", 1e-5, "10µs"),
        ("timeout", np.float32(0.5), "500ms"),
        ("watchdog", 30, "30s"),
        ("watchdog", timedelta(minutes=2, microseconds=500), "120.0005s"),
        ("in_flight", 2.0**20, "1MiB"),
        ("in_flight", np.int64(2**17), "128KiB"),
        ("in_flight", None, "8MiB"),
        ("route", None, "auto"),
        ("wait", None, "adaptive"),
        ("progress", False, "manual"),
        ("shm", True, "on"),
    ],
)
def test_a_setting(tmp_path: Path, name: str, value: Any, meaning: str) -> None:
    assert in_force(tmp_path, **{name: value})[f"ONESIDED_{name.upper()}"] == meaning
    Agent(**{name: value}).close()


def test_folders(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ONESIDED_PROFILE", "unwanted")
    for off in False, None, 0:
        onesided.init(profile=off).finalize()
    with pytest.raises(TypeError, match="folder"):
        onesided.init(profile=True)
    onesided.init(profile=Path("off")).finalize()
    assert [folder.name for folder in tmp_path.iterdir()] == ["off"]


@pytest.mark.parametrize("place", ["localhost", None, ipaddress.IPv4Address("127.0.0.1")])
def test_places_to_listen(place: Any) -> None:
    with Agent(listen=place, shm=False) as agent:
        assert len(agent.open(agent.expose(b"abc", Access.READ).handle)) == 3


@pytest.mark.parametrize("wrong", [True, -1, math.nan, timedelta(seconds=-1), b"1"])
def test_what_is_no_duration(wrong: Any) -> None:
    with pytest.raises(onesided.Error, match="not a duration"):
        Agent(timeout=wrong)
    with Agent() as agent, pytest.raises((TypeError, ValueError)):
        agent.close(timeout=wrong)


def test_timeouts() -> None:
    with Agent(timeout=0.01) as owner, Agent() as origin:
        region = owner.expose(b"abc", Access.READ)
        for limit in None, 0, 1e-5, timedelta(milliseconds=1):
            with pytest.raises(onesided.Error, check=lambda error: error.kind == "timeout"):
                region.wait_notifications(0, 1, timeout=limit)
        remote = origin.open(region.handle)
        long: list[Any] = [False, math.inf, 1e300, timedelta.max, 60]
        for count, limit in enumerate(long, 1):
            threading.Timer(0.04, remote.notify, [0]).start()
            assert region.wait_notifications(0, count, timeout=limit) == count
