"""One panel for each of the study's figures."""

import math

from matplotlib.figure import Figure


def _curves(axes, title, curves):
    for name, figures in sorted(curves.items(), key=lambda pair: -pair[1]["ods"]):
        label = f"{name}  F = {figures['ods']:.3f}"
        if "points" in figures:
            axes.scatter(*zip(*figures["points"], strict=True), s=2, color="0.6", label=label)
        else:
            points = [(point["recall"], point["precision"]) for point in figures["curve"] if point["recall"]]
            axes.plot(*zip(*points, strict=True), label=label)
    axes.set(title=title, xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1))


def _tolerance(axes, title, detectors):
    for name, by_pixels in detectors.items():
        axes.plot(list(map(float, by_pixels)), list(by_pixels.values()), marker=".", label=name)
    axes.set(title=title, xlabel="tolerance in pixels", ylabel="F")


def _calibration(axes, title, classifiers):
    axes.plot([0, 1], [0, 1], color="0.6", linestyle=":")
    for name, figures in classifiers.items():
        axes.plot(figures["predicted"], figures["observed"], marker=".", label=name)
    axes.set(title=title, xlabel="oriented Pb", ylabel="share on a boundary", xlim=(0, 1), ylim=(0, 1))


def plot(figures, path):
    panels = [(_curves, *pair) for pair in figures["curves"].items()]
    others = {"tolerance": _tolerance, "calibration": _calibration}
    panels += [(draw, title, figures[title]) for title, draw in others.items() if title in figures]
    columns = min(len(panels), 4)
    rows = math.ceil(len(panels) / columns)
    figure = Figure((3.8 * columns, 3.8 * rows), layout="constrained")
    for place, (draw, title, values) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        draw(axes, title, values)
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)
    figure.savefig(path, dpi=90)
