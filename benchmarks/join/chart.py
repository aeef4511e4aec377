"""`python -m benchmarks.join.chart RESULTS.json CHART.svg`: bars for a table, lines for a steady run."""

import argparse
import json
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

_WIDTH = 860
_OURS, _OTHERS, _LIMIT = "#0969da", "#8c959f", "#d0d7de"
_NAMES = {"bare": "bare loop (no join)", "flink": "Flink", "streams": "Kafka Streams", "quix": "Quix Streams"}
# A figure's key -> its heading, its format and where its bars start.
_BARS = {
    "mib_per_s": ("MiB/s (more is better)", ",.0f", 150),
    "cpu_s_per_gib": ("CPU s/GiB (less is better)", ".2f", 520),
}
_BAR_LENGTH, _ROW = 270, 20
_LINES = {"mib_per_s": "MiB/s", "rss_mib": "RSS, MiB", "descriptors": "Descriptors", "disk_mib": "Disk, MiB"}


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'


def _cell(cell: dict[str, Any], top: int) -> Iterator[str]:
    yield _text(12, top, cell["title"], 'font-weight="bold"')
    summary = cell["summary"]
    for row, (name, figures) in enumerate(sorted(summary.items(), key=lambda entry: -entry[1]["mib_per_s"])):
        y = top + (row + 1) * _ROW
        colour = {"fifojoin": _OURS, "bare": _LIMIT}.get(name, _OTHERS)
        yield _text(142, y, _NAMES.get(name, name), 'text-anchor="end"')
        for key, (_, style, left) in _BARS.items():
            length = _BAR_LENGTH * figures[key] / max(other[key] for other in summary.values())
            yield f'<rect x="{left}" y="{y - 12}" width="{length:.1f}" height="15" fill="{colour}"/>'
            yield _text(left + length + 6, y, format(figures[key], style))


def bars(cells: list[dict[str, Any]]) -> tuple[list[str], int]:
    shapes = [_text(left, 24, heading) for heading, _, left in _BARS.values()]
    top = 52
    for cell in cells:
        shapes += _cell(cell, top)
        top += (len(cell["summary"]) + 2) * _ROW
    return shapes, top - _ROW


def lines(run: dict[str, Any]) -> tuple[list[str], int]:
    samples = run["samples"]
    left, length, height, seconds = 70, _WIDTH - 90, 80, samples[-1]["seconds"]
    shapes = [_text(12, 24, run["title"], 'font-weight="bold"')]
    bottom = 20
    for key, heading in _LINES.items():
        bottom += height + 40
        most = max(sample[key] for sample in samples) or 1
        points = " ".join(
            f"{left + length * s['seconds'] / seconds:.1f},{bottom - height * s[key] / most:.1f}"
            for s in samples
        )
        shapes += [
            _text(left, bottom - height - 8, heading),
            _text(left - 6, bottom - height + 8, f"{most:,.0f}", 'text-anchor="end"'),
            _text(left - 6, bottom, "0", 'text-anchor="end"'),
            f'<path d="M{left} {bottom - height}V{bottom}h{length}" fill="none" stroke="{_LIMIT}"/>',
            f'<polyline points="{points}" fill="none" stroke="{_OURS}" stroke-width="1.5"/>',
        ]
    shapes.append(_text(left + length, bottom + 18, f"{seconds / 60:.1f} minutes", 'text-anchor="end"'))
    return shapes, bottom + 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path)
    parser.add_argument("--cells", type=int, nargs="+", help="only these, counted from 0")
    options = parser.parse_args()
    results = json.loads(options.results.read_text())
    if "cells" in results:
        shapes, height = bars([results["cells"][n] for n in options.cells or range(len(results["cells"]))])
    else:
        shapes, height = lines(results["runs"][0])
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">'
    )
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    options.chart.write_text("\n".join([opening, background, *shapes, "</svg>", ""]))


if __name__ == "__main__":
    main()
