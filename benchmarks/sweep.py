"""Times drawn workloads, and lists the worst against XLA and against the floor."""

import argparse
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

from benchmarks import compare, report
from benchmarks.build import build
from benchmarks.case import Case
from benchmarks.draw import draw_workload
from benchmarks.results import Row
from benchmarks.workloads import Workload, matching

# A call that moves less than this is timed from the cache, or by its launch, and not by memory.
LARGE_BYTES = 64e6


def add_options(parser: argparse.ArgumentParser) -> None:
    compare.add_options(parser)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=48, help="how many workloads to draw")
    parser.add_argument("--min-bytes", type=compare.positive, default=1e5)
    parser.add_argument("--max-bytes", type=compare.positive, default=2e9)
    parser.add_argument("--worst", type=int, default=8, help="how many to list of each kind")


def _describe(workload: Workload) -> str:
    """An entry for workloads.json."""
    hidden = ("group", "hard_for_xla")
    fields = {k: v for k, v in asdict(workload).items() if v is not None and k not in hidden}
    return json.dumps(fields, separators=(",", ":"))


def _worst(rows: Sequence[Row], measure: str, count: int) -> list[Row]:
    measured = [row for row in rows if getattr(row, measure) is not None]
    return sorted(measured, key=lambda row: getattr(row, measure))[:count]


def main(options: argparse.Namespace) -> int:
    """Time workloads drawn from a seed, and list the worst."""
    sizes = options.min_bytes * options.scale, options.max_bytes * options.scale
    drawn = [draw_workload(options.seed, number, *sizes) for number in range(options.count)]
    names = matching([workload.name for workload in drawn], options.names)

    def build_case(workload: Workload) -> Case:
        case = build(workload, implementation=options.implementation)
        group = "large" if case.floor_bytes >= LARGE_BYTES else "cached"
        return replace(case, group=group, description=_describe(workload))

    with ThreadPoolExecutor() as pool:
        cases = list(pool.map(build_case, [each for each in drawn if each.name in names]))
    run = compare.run_and_save(cases, options)
    large = [row for row in run.rows if row.group == "large"]
    worst = {
        "Worst against XLA:": _worst(run.rows, "speed_up", options.worst),
        "Worst large ones against the floor:": _worst(large, "share", options.worst),
    }
    listed = [row for rows in worst.values() for row in rows] + [r for r in run.rows if r.failed]
    sections = [f"\n{title}\n{report.table(rows)}" for title, rows in worst.items() if rows]
    descriptions = dict.fromkeys(row.description for row in listed)
    return compare.conclude(run, [report.table(run.rows), *sections, "", *descriptions], options)
