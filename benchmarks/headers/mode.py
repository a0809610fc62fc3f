"""Builds the experiments' kernels, runs their cases, and prints a table for each experiment."""

import argparse
import ctypes
import shutil
import sys
import tempfile
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax

from benchmarks import compare, report
from benchmarks.case import Case
from benchmarks.headers.cases import HEADER, all_cases, target_name
from benchmarks.nvcc import compile_library, device_architecture
from benchmarks.results import Row
from benchmarks.timing import on_gpu
from benchmarks.workloads import matching


def register_kernels(groups: Collection[str]) -> None:
    architecture = device_architecture()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:

        def build(group: str) -> Path:
            source = Path(__file__).with_name(f"{group}.cu")
            flags = "-isystem", jax.ffi.include_dir()
            return compile_library(source, Path(folder), architecture, *flags)

        for group, library in zip(groups, pool.map(build, groups), strict=True):
            capsule = jax.ffi.pycapsule(ctypes.CDLL(library).handler)
            jax.ffi.register_ffi_target(target_name(group), capsule, platform="CUDA")


def table_line(case: Case, row: Row) -> dict[str, str]:
    times = {name: timing.us for name, timing in row.ours.items()}
    line = {case.group: row.name, "floor": report.microseconds(row.floor_us)}
    for form in case.forms:
        us = times.get(form.name)
        line[form.name] = f"{report.microseconds(us)} {row.floor_us / us:4.0%}" if us else "FAILED"
    baseline, header = times.get(case.forms[0].name), times.get(HEADER)
    return line | {"speed-up": f"{baseline / header:.2f}" if baseline and header else ""}


def main(options: argparse.Namespace) -> int:
    """Time the device headers' tail store and tile copies beside simpler designs."""
    by_name = {case.name: case for case in all_cases(options.scale, options.implementation)}
    cases = [by_name[name] for name in matching(list(by_name), options.names)]
    if not on_gpu() or not shutil.which("nvcc"):
        print("This mode needs an NVIDIA GPU, and nvcc on the PATH.", file=sys.stderr)
        return 1
    groups = list(dict.fromkeys(case.group for case in cases))
    register_kernels(groups)
    run = compare.run_and_save(cases, options)
    print(*report.kernels(run.rows) if options.kernels else [], report.heading(run), sep="\n")
    print("Each time has its share of the limit. The speed-up is the header's over the first form.")
    for group in groups:
        lines = [table_line(by_name[row.name], row) for row in run.rows if row.group == group]
        print("", report.format_table(lines), sep="\n")
    print(*report.errors(run.rows), sep="\n")
    return int(any(row.failed for row in run.rows))
