"""The scoring and the reports, on times that are made up."""

import re
from xml.etree import ElementTree

import chart
import pytest
import report
from tables import Results, Run


def run(speed: float) -> Run:
    """Each peer wins one row. A peer fails `get`, and `busy_get` has a vast ratio."""
    return {
        "first": {"put": 80 * speed, "get": 10 * speed, "busy_get": 1e7},
        "second": {"put": 400 * speed, "busy_get": 2e7},
        "onesided": {"put": 10, "get": 20, "busy_get": 1e3},
    }


RESULTS = Results("shm-create", [run(0.5), run(9), run(1)])


def test_a_row_is_scored_against_its_fastest_peer_in_the_median_round() -> None:
    assert RESULTS.steady_ratios() == {"put": 8, "get": 0.5}
    assert RESULTS.ratio("busy_get") == 1e4
    assert RESULTS.geometric_mean() == pytest.approx(2)


def test_only_times_between_cores_that_lie_as_usual_are_compared() -> None:
    def put(time: float, before: float, after: float) -> dict[str, float]:
        return {"put": time, "put@before": before, "put@after": after}

    far = put(60, 300, 320)
    peer = [put(20, 80, 80), put(30, 300, 80), put(90, 310, 290)]
    results = Results("any", [{"peer": each, "onesided": far} for each in peer])
    assert results.steady_ratios() == {"put": 1.5}
    never_far = Results("any", [{"peer": peer[0], "onesided": far}, {"onesided": far}])
    assert never_far.time("peer", "put") == 20


def test_neither_the_limit_nor_a_shared_heap_counts_as_a_peer() -> None:
    more: Run = {"--share-heap": {"put": 4, "get": 5, "busy_get": 1}, "limit": {"put": 2}}
    plain, shared = Results("shm-create", [run(1) | more]).views()
    assert plain.steady_ratios() == {"put": 8, "get": 0.5}
    assert shared.steady_ratios() == {"put": 20, "get": 2}
    assert plain.over_limit() == pytest.approx(5)
    assert shared.over_limit() == pytest.approx(2)


def test_losses_and_failures_are_reported() -> None:
    assert "get 0.50" in report.summary([RESULTS])
    assert re.search(r"get +\| +10.0 \| +failed \| +20.0 \| +0.50", report.details(RESULTS))
    broken = run(1)
    del broken["onesided"]["put"]
    assert "put failed" in report.summary([Results("any", [run(1), broken])])


def test_an_overview_gives_each_time_beside_its_ratio() -> None:
    assert re.search(r"create \|.*put +\| +10.0 \(8.00\)", report.overview("shm", [RESULTS]), re.S)


def test_tables_replace_those_in_a_page() -> None:
    page = report.splice(f"above\n{report.BEGIN}\nold\n{report.END}\nbelow\n", "new\n")
    assert page == f"above\n{report.BEGIN}\n\nnew\n\n{report.END}\nbelow\n"
    with pytest.raises(SystemExit, match="needs the lines"):
        report.splice("no markers", "new\n")


def test_the_chart_has_a_bar_for_each_steady_row() -> None:
    kinds = [shape.get("class") for shape in ElementTree.fromstring(chart.draw([RESULTS])).iter()]
    assert [kind for kind in kinds if kind in ("win", "loss")] == ["win", "loss"]
