"""The report's charts, as SVG text."""

__lazy_modules__ = ["matplotlib", "matplotlib.figure", "matplotlib.ticker"]  # slow to import

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

BLUE, RED, GREY = "#2563a8", "#b3362b", "#7a828c"
STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def over_steps(
    metrics: Sequence[Mapping[str, Any]],
    key: str,
    levels: Mapping[str, float] | None = None,
    share: bool = False,
) -> str | None:
    """Each step's value, faint, under its moving mean. `levels` are drawn across."""
    steps, values, smooth = _series(metrics, key)
    if not len(steps):
        return None
    with matplotlib.rc_context(STYLE):
        axes = _axes("step")
        axes.plot(steps, values, color=BLUE, alpha=0.3, linewidth=1)
        axes.plot(steps, smooth, color=BLUE, linewidth=2, marker="." if len(values) < 3 else None)
        for (label, level), colour in zip((levels or {}).items(), (RED, GREY), strict=False):
            axes.axhline(level, color=colour, linestyle="--", linewidth=1, label=label)
        if levels:
            axes.legend(frameon=False)
        if share:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        return svg_of(axes)


def by_domain(metrics: Sequence[Mapping[str, Any]], key: str, domains: Iterable[str], share: bool) -> str:
    with matplotlib.rc_context(STYLE):
        axes = _axes("step")
        for domain in domains:
            steps, _, smooth = _series(metrics, f"{key}/{domain}")
            if len(steps):
                axes.plot(steps, smooth, marker="." if len(steps) < 3 else None, label=f" {domain}")
        axes.legend(frameon=False)
        if share:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        return svg_of(axes)


def calibration(bins: Sequence[Mapping[str, float]]) -> str:
    with matplotlib.rc_context(STYLE):
        axes = _axes("predicted")
        axes.set_ylabel("observed")
        axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
        largest = max((b["rows"] for b in bins), default=1)
        sizes = [12 + 140 * b["rows"] / largest for b in bins]
        axes.scatter(
            [b["predicted"] for b in bins], [b["observed"] for b in bins], sizes, color=BLUE, alpha=0.8
        )
        return svg_of(axes)


def _series(metrics: Sequence[Mapping[str, Any]], key: str) -> tuple[Any, Any, Any]:
    """The steps that have a value, their values, and the moving mean."""
    points = [(line["step"], line[key]) for line in metrics if line.get(key) is not None]
    if not points:
        return (), (), ()
    steps, values = np.array(points, dtype=float).T
    window = np.ones(min(len(values), max(3, len(values) // 8)))
    return (
        steps,
        values,
        np.convolve(values, window, "same") / np.convolve(np.ones_like(values), window, "same"),
    )


def _axes(label: str) -> Any:
    axes = Figure(figsize=(4.4, 2.3), layout="constrained").subplots()
    axes.set_xlabel(label)
    axes.grid(axis="y", alpha=0.2)
    return axes


def svg_of(axes: Any) -> str:
    text = io.StringIO()
    axes.figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]
