"""What the modes that time cases share: options, the run and its report."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import report
from benchmarks.build import build
from benchmarks.case import Case
from benchmarks.results import Run
from benchmarks.runner import copy_bandwidth, run_cases, without_peers
from benchmarks.workloads import select


def positive(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"{text} is not above 0")
    return float(text)


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", help="names or globs to run, in place of the default")
    parser.add_argument("--json", type=Path, help="write the results here, as they come")
    parser.add_argument(
        "--implementation", choices=["ffi", "xla"], help="pass this option to jax-tiles"
    )


def add_options(parser: argparse.ArgumentParser) -> None:
    add_selection_options(parser)
    parser.add_argument("--scale", type=positive, default=1.0, help="multiply sizes by this")
    parser.add_argument("--no-peers", action="store_true", help="time jax-tiles alone")
    parser.add_argument("--kernels", action="store_true", help="print each of our kernels' time")
    parser.add_argument(
        "--repeat-check", action="store_true", help="demand the same bits from 20 runs"
    )


def run_and_save(cases: Sequence[Case], options: argparse.Namespace) -> Run:
    run = Run(f"python -m benchmarks {shlex.join(sys.argv[1:])}", copy_bandwidth(options.scale))
    if options.no_peers:
        cases = [without_peers(case) for case in cases]
    for row in run_cases(cases, options.repeat_check):
        if row.floor_bytes is not None:
            row.floor_us = row.floor_bytes / run.copy_gb_per_s / 1e3
        run.rows.append(row)
        if options.json:
            run.save(options.json)
    return run


def conclude(run: Run, tables: Sequence[str], options: argparse.Namespace) -> int:
    """Prints the report, the most important part last, and returns the exit status."""
    kernels = report.kernels(run.rows) if options.kernels else []
    closing = [*report.summary(run.rows), *report.errors(run.rows)]
    print(*kernels, report.heading(run), *tables, "", *closing, sep="\n")
    return int(any(row.failed for row in run.rows))


def compare(cases: Sequence[Case], options: argparse.Namespace) -> int:
    run = run_and_save(cases, options)
    return conclude(run, [report.table(run.rows)], options)


def main(options: argparse.Namespace) -> int:
    """Time the named workloads beside XLA's best form and the memory limit."""
    workloads = select(options.names, options.scale)
    cases = [build(workload, implementation=options.implementation) for workload in workloads]
    return compare(cases, options)
