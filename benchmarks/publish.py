"""Turns a saved run into a Markdown table and a chart for the docs."""

import argparse
from pathlib import Path

from benchmarks import report
from benchmarks.results import Run

OUR_COLOUR, XLA_COLOUR = "#0b6fb8", "#d9822b"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, help="a file written by --json")
    parser.add_argument("--chart", type=Path, help="draw the large workloads here (.svg or .png)")


def draw_chart(run: Run, path: Path) -> None:
    """One line per workload, from XLA's share of the limit to ours."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    rows = [row for row in run.rows if row.share is not None]
    rows = [row for row in rows if row.group == "large"] or rows
    rows.sort(key=lambda row: row.peer_share or row.share)
    names = [row.name for row in rows]
    ours, xla = [row.share for row in rows], [row.peer_share or float("nan") for row in rows]

    figure = Figure(figsize=(7.5, 1.5 + 0.19 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.hlines(names, xla, ours, color="0.8", zorder=1)
    axes.scatter(xla, names, s=22, marker="s", color=XLA_COLOUR, label="XLA's best form")
    axes.scatter(ours, names, s=28, color=OUR_COLOUR, label="jax-tiles")
    axes.axvline(1, color="0.3", linestyle="--", linewidth=0.8)
    axes.set(xlim=(0, None), ylim=(len(rows), -1))
    axes.set_xlabel(f"share of the memory limit ({run.copy_gb_per_s:,.0f} GB/s); right is faster")
    axes.set_title(f"{run.machine['device']}, jax {run.machine['jax']}", fontsize=10)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.grid(axis="x", color="0.93")
    axes.set_axisbelow(True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    # Text stays text and ids stay fixed, so that the file is small and its diffs are too.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "jax-tiles"}):
        figure.savefig(path, dpi=150, metadata={"Date": None})


def main(options: argparse.Namespace) -> int:
    """Print a saved run as Markdown, and draw its chart."""
    run = Run.load(options.run)
    notes = [f"- {line}" for line in report.summary(run.rows) + report.errors(run.rows)]
    print(report.heading(run), "", report.table(run.rows, markdown=True), "", *notes, sep="\n")
    if options.chart:
        draw_chart(run, options.chart)
    return 0
