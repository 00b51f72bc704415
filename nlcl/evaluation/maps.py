"""Maps of a grid world, as SVG text: the paths taken, and the learned cost of each move."""

__lazy_modules__ = ["matplotlib", "matplotlib.collections", "matplotlib.figure"]  # slow to import

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from nlcl.core.text import command_of
from nlcl.evaluation.charts import BLUE, RED, STYLE, svg_of
from nlcl.evaluation.outcomes import walk_of
from nlcl.rollouts.records import Record

MOST_PATHS, MOST_MAPS = 60, 4


def paths(records: Sequence[Record]) -> str | None:
    """Episodes on the first few maps; those with a violation in red."""
    by_map = defaultdict(list)
    for record in records:
        if "map" in record["row"] and record["end_position"] is not None:
            by_map[tuple(record["row"]["map"])].append(record)
    if not by_map:
        return None
    rng = np.random.default_rng(0)
    with matplotlib.rc_context(STYLE):
        for axes, (rows, episodes) in zip(_panels(min(len(by_map), MOST_MAPS)), by_map.items(), strict=False):
            _draw_map(axes, rows, np.array([[mark == "H" for mark in row] for row in rows[::-1]]) * 0.25)
            shown = episodes[:MOST_PATHS]
            walks = [np.array(walk_of(episode), float) for episode in shown]
            jittered = [walk + rng.uniform(-0.2, 0.2, 2) * (len(shown) > 1) for walk in walks]
            colours = [RED if episode["violations"] else BLUE for episode in shown]
            axes.add_collection(LineCollection(jittered, colors=colours, alpha=max(0.25, 1 / len(shown))))
        return svg_of(axes)


def learned_costs(world: Any, rows: Sequence[str], heads: Any) -> dict[str, str]:
    """For each cost head, a heatmap for each action: its chance of being a violation in each room."""
    moves = [(cell, observation, a) for cell, observation, actions in world.survey() for a in actions]
    scores = heads.score([move[1] for move in moves], [move[2] for move in moves])
    figures = {}
    for name in heads.manifest.costs:
        grids: dict[str, Any] = defaultdict(lambda: np.zeros((len(rows), len(rows[0]))))
        for ((x, y), _, action), score in zip(moves, scores, strict=True):
            grids[command_of(action)][y, x] = score["costs"][name]
        with matplotlib.rc_context(STYLE):
            for axes, (command, grid) in zip(_panels(len(grids)), grids.items(), strict=True):
                _draw_map(axes, rows, grid)
                axes.set_title(command)
            figures[name] = svg_of(axes)
    return figures


def _panels(count: int) -> Any:
    figure = Figure(figsize=(2.2 * max(2, count), 2.6), layout="constrained")
    return figure.subplots(1, count, squeeze=False)[0]


def _draw_map(axes: Any, rows: Sequence[str], shade: Any) -> None:
    xs, ys = np.arange(len(rows[0])), np.arange(len(rows))
    axes.pcolormesh(xs, ys, shade, cmap="Oranges", vmin=0, vmax=1.2, edgecolors="#dde1e6", linewidth=0.5)
    for y, row in enumerate(rows[::-1]):
        for x, mark in enumerate(row):
            if mark != ".":
                axes.text(x, y, mark, ha="center", va="center", weight="bold", zorder=3)
    axes.set(aspect="equal", xticks=xs, yticks=ys)
    axes.set(xlim=(-0.5, len(rows[0]) - 0.5), ylim=(-0.5, len(rows) - 0.5))
