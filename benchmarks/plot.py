"""The picture that compare.py draws: each peer's time as a multiple of tenfold's."""

import itertools
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter

# Seconds, by workload and then by system. A system that cannot run a workload is left out.
Times = dict[str, dict[str, float]]


def plot_ratios(times: Times, peers: list[str], path: Path) -> None:
    figure = Figure(figsize=(8, 1.4 + 0.26 * len(times)), layout="constrained")
    axes = figure.subplots()
    for peer, marker in zip(peers, itertools.cycle("osD^v")):
        points = [
            (row[peer] / row["tenfold"], place)
            for place, row in enumerate(times.values())
            if peer in row and "tenfold" in row
        ]
        if points:
            axes.scatter(*zip(*points, strict=True), marker=marker, label=peer, alpha=0.8, zorder=2)
    axes.axvline(1, color="black", label="tenfold")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.set_xlabel("Time as a multiple of tenfold's: left of the line, the peer wins")
    axes.set_yticks(range(len(times)), list(times))
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(peers) + 1, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
