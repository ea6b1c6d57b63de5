"""One picture of the comparison: a panel per table, and in it a bar per case."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from tables import Results, is_steady

LABELS, PANEL, GAP, TOP, ROW = 104, 112, 12, 76, 17
DOUBLINGS = (-1, 4)
"""Each panel spans the ratios from 1/2 to 16, on a logarithmic scale. Longer bars are cut."""
STYLE = (
    "text{font:11px sans-serif;fill:#24292f}.head{font-weight:bold}line{stroke:#57606a}"
    ".win{fill:#8ec1ee}.loss{fill:#f5a35c}"
)


def text(x: float, y: float, content: str, anchor: str = "start", kind: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" class="{kind}">{content}</text>'


def title_of(results: Results) -> str:
    """Its name, short enough for a panel. The cases tell the suites apart."""
    return re.sub("^(patterns|programs)-", "", results.name).replace(" --share-heap", "+heap")


def panel(results: Results, cases: Sequence[str], left: float) -> Iterator[str]:
    low, high = DOUBLINGS

    def x_of(ratio: float) -> float:
        return left + PANEL * (min(max(math.log2(ratio), low), high) - low) / (high - low)

    parity, ratios = x_of(1), results.steady_ratios()
    yield text(parity, TOP - 26, title_of(results), kind="head")
    if (mean := results.geometric_mean()) is not None:
        yield text(parity, TOP - 10, f"mean {mean:.2f}")
    for row, case in enumerate(cases):
        y = TOP + row * ROW
        if (ratio := ratios.get(case)) is not None:
            start, end = sorted((parity, x_of(ratio)))
            box = f'x="{start:.1f}" y="{y}" width="{end - start:.1f}" height="{ROW - 3}"'
            yield f'<rect {box} class="{"win" if ratio >= 1 else "loss"}"/>'
            yield text(parity + 4, y + 11, f"{ratio:.{2 if ratio < 10 else 0}f}")
    bottom = TOP + len(cases) * ROW
    yield f'<line x1="{parity:.1f}" x2="{parity:.1f}" y1="{TOP - 3}" y2="{bottom}"/>'


def steady_cases(results: Results) -> list[str]:
    return list(filter(is_steady, results.cases()))


def draw(tables: Sequence[Results]) -> str:
    """The SVG document, with a band of panels for the tables that share their cases."""
    bands, width, height = [], 640, 0
    for cases, alike in groupby(tables, steady_cases):
        band = list(alike)
        bands.append(f'<g transform="translate(0 {height})">')
        bands += (text(LABELS - 6, TOP + n * ROW + 11, case, "end") for n, case in enumerate(cases))
        for column, results in enumerate(band):
            bands += panel(results, cases, LABELS + column * (PANEL + GAP))
        bands.append("</g>")
        width = max(width, LABELS + len(band) * (PANEL + GAP) + GAP)
        height += TOP + len(cases) * ROW + 10
    title = (
        "Time of the fastest MPI in each row / time of onesided (log scale; above 1, onesided wins)"
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img">',
        f"<title>{title}</title><style>{STYLE}</style>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        text(10, 20, title, kind="head"),
    ]
    return "\n".join([*parts, *bands, "</svg>\n"])
