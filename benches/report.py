#!/usr/bin/env python3
"""Turns the times that compare.py saved into Markdown tables and a chart."""

import argparse
import re
import sys
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import chart
from contenders import LIMIT
from tables import TABLES, Results

BEGIN, END = "<!-- begin tables -->", "<!-- end tables -->"


def markdown(rows: Sequence[Sequence[str]], numeric: range) -> str:
    """A table that also lines up as plain text, with the `numeric` columns to the right."""
    widths = [max(4, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * (width - 1) + (":" if i in numeric else "-") for i, width in enumerate(widths)]

    def line(row: Sequence[str]) -> str:
        aligned = (
            cell.rjust(widths[i]) if i in numeric else cell.ljust(widths[i])
            for i, cell in enumerate(row)
        )
        return f"| {' | '.join(aligned)} |\n"

    return "".join(map(line, [rows[0], rule, *rows[1:]]))


def nanoseconds(time: float | None, contender: str) -> str:
    if time is None:
        return "" if contender == LIMIT else "failed"
    return f"{time:,.{1 if time < 100 else 0}f}"


def factor(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:,.{2 if ratio < 100 else 0}f}"


def details(results: Results) -> str:
    """Every time of one table."""
    names, views = results.contenders(), results.views()
    rows = [["ns per step", *names, *(f"best peer / {view.ours}" for view in views)]]
    for case in results.cases():
        times = [nanoseconds(results.time(name, case), name) for name in names]
        rows.append([case, *times, *(factor(view.ratio(case)) for view in views)])
    means = [factor(view.geometric_mean()) for view in views]
    rows.append(["geometric mean", *[""] * len(names), *means])
    text = f"### {results.name}\n\n{markdown(rows, range(1, len(rows[0])))}"
    for view in views:
        if failures := view.our_failures():
            text += f"\n{view.ours} failed: {', '.join(failures)}\n"
    return text


def overview(suite: str, tables: Sequence[Results]) -> str:
    """One suite on one transport: onesided's time in each row, and its ratio."""
    views = [view for table in tables for view in table.views()]
    rows = [["ns (ratio)", *(view.name.removeprefix(f"{suite}-") for view in views)]]
    for case in tables[0].cases():
        cells = (
            f"{nanoseconds(view.time(view.ours, case), view.ours)} ({factor(view.ratio(case))})"
            for view in views
        )
        rows.append([case, *cells])
    return f"### {suite}\n\n{markdown(rows, range(1, len(rows[0])))}"


def summary(tables: Sequence[Results]) -> str:
    """The score of each table, and the rows where a peer is faster."""
    rows = [["table", "rounds", "mean", "worst row", "ours / limit", "rows where a peer is faster"]]
    for results in (view for table in tables for view in table.views()):
        ranked = sorted((ratio, case) for case, ratio in results.steady_ratios().items())
        losses = [f"{case} {factor(ratio)}" for ratio, case in ranked if round(ratio, 2) < 1]
        losses += [f"{case} failed" for case in results.our_failures()]
        scores = [results.geometric_mean(), ranked[0][0] if ranked else None, results.over_limit()]
        rounds = str(len(results.runs))
        rows.append([results.name, rounds, *map(factor, scores), ", ".join(losses) or "none"])
    return markdown(rows, range(1, 5))


def splice(page: str, tables: str) -> str:
    """Puts `tables` between the markers of `page`."""
    before, _, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        sys.exit(f"the page needs the lines {BEGIN} and {END}")
    return f"{before}{BEGIN}\n\n{tables}\n{END}{after}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what compare.py got as --save")
    parser.add_argument("--page", type=Path, help=f"update it between {BEGIN} and {END}")
    parser.add_argument("--brief", action="store_true", help="leave the peers' times off the page")
    parser.add_argument("--chart", type=Path, metavar="SVG")
    args = parser.parse_args()

    saved = (Results.load(args.folder, table.name) for table in TABLES)
    tables = [results for results in saved if results.runs]
    if not tables:
        sys.exit(f"{args.folder} holds no results of compare.py")
    print(summary(tables), end="")
    if args.page:
        suites = groupby(tables, lambda each: re.sub("(shm|tcp).*", r"\1", each.name))
        brief = (overview(suite, list(alike)) for suite, alike in suites)
        everything = "\n".join([summary(tables), *(brief if args.brief else map(details, tables))])
        page = args.page.read_text() if args.page.exists() else f"{BEGIN}\n{END}\n"
        args.page.write_text(splice(page, everything))
    if args.chart:
        args.chart.write_text(chart.draw([view for each in tables for view in each.views()]))


if __name__ == "__main__":
    main()
