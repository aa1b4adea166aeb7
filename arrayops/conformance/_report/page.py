"""Renders the results of a run as a self-contained HTML page."""

import math
from collections import defaultdict
from importlib.metadata import version
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, StrictUndefined

from arrayops.conformance._checks.error_bins import LAST_BIN, bin_of
from arrayops.conformance._report.summary import ONLY_ROUNDING, Report

_WIDTH, _HEIGHT = 480, 150
_LEAST, _MOST = -1, 8  # log10 of the plotted range in ULPs. Errors outside it are clamped.
_INPUTS = [sign * size for sign in (-1, 1) for size in (1e30, 100, 1, 1e-3)] + [0]


class _Plot(NamedTuple):
    title: str
    points: dict[str, str]
    """The points of each dtype, as an SVG path."""
    label: str
    bounds: dict[str, int]
    """The height of each dtype's bound."""


def write_page(report: Report, path: str | PathLike[str]) -> None:
    Path(path).write_text(page(report), "utf-8", "backslashreplace")


def page(report: Report) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = files("arrayops.conformance._report").joinpath("page.html").read_text("utf-8")
    return environment.from_string(template).render(
        report=report,
        only_rounding=ONLY_ROUNDING,
        version=version("stable-arrayops"),
        plots=_plots,
        width=_WIDTH,
        height=_HEIGHT,
        x_ticks={f"{x:g}": _x(float(bin_of(np.array(x)))) for x in _INPUTS},
        y_ticks={f"{y:.4g}": _y(y) for y in (0.1, 1, 10, 1e3, 1e5, 1e8)},
    )


def _x(bin: float) -> int:
    return round(_WIDTH * (bin + LAST_BIN) / (2 * LAST_BIN))


def _y(ulps: float) -> int:
    decades = min(math.log10(max(ulps, 10**_LEAST)), _MOST)
    return round(_HEIGHT * (_MOST - decades) / (_MOST - _LEAST))


def _plots(report: Report) -> list[_Plot]:
    worst: dict[tuple[str, int, str], dict[str, dict[int, float]]] = defaultdict(dict)
    bounds: dict[tuple[str, int, str], dict[str, int]] = defaultdict(dict)
    for task, result in report.results.items():
        # Edge cases state their answers without error allowances, so they are not plotted.
        for error in result.errors if task.check != "edges" else ():
            if error.order < 2 and error.by_input:
                key = task.op, error.order, error.label
                bins, bounds[key][error.dtype] = (
                    worst[key].setdefault(error.dtype, {}),
                    _y(error.bound),
                )
                bins |= {bin: max(ulps, bins.get(bin, 0)) for bin, ulps in error.by_input.items()}
    return [
        _Plot(
            f"{op}: {'derivative' if order else 'value'}",
            {
                dtype: "".join(f"M{_x(bin)} {_y(ulps)}h0" for bin, ulps in bins.items())
                for dtype, bins in by_dtype.items()
            },
            label or "the first argument, or the largest in its row",
            bounds[op, order, label],
        )
        for (op, order, label), by_dtype in worst.items()
    ]
