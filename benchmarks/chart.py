"""Draws the manual's chart of speed, from the ratios at the main shapes."""

import numpy as np
from matplotlib.figure import Figure


def draw(path, names, ratios):
    """`ratios` has the axes: shape, op, dtype, and forward or with backward."""
    figure = Figure(figsize=(8, 4.4), layout="constrained")
    axes = figure.subplots()
    order = np.argsort(np.log(ratios).mean((0, 2, 3)))
    for index, (label, marker) in enumerate({"1024×1024": "o", "512×32768": "s"}.items()):
        places = np.arange(len(names)) + 0.14 - 0.28 * index
        points = ratios[index, order].reshape(len(names), -1)
        axes.scatter(
            points,
            np.broadcast_to(places[:, None], points.shape),
            18,
            marker=marker,
            alpha=0.7,
            label=label,
        )
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    ticks = [0.5, 1, 2, 5, 10, 20]
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.set_yticks(range(len(names)), [names[index] for index in order])
    axes.set_xlabel("The peer's time over ours. To the right of the line, arrayops is faster.")
    axes.grid(axis="x", alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)
