"""Costs on the host: a jitted call, an eager call, and tracing plus compiling."""

import argparse
import time
from dataclasses import asdict, dataclass
from statistics import median

import jax

from benchmarks import report
from benchmarks.build import build
from benchmarks.case import OURS, Case, Form
from benchmarks.compiled import CompiledCase, argument_types, jit_form
from benchmarks.results import describe_machine, write_json
from benchmarks.runner import compile_cases, progress, run_compiled
from benchmarks.timing import Call, repeatable, seconds_per_call
from benchmarks.workloads import BOX_OPS, ROW_OPS, Workload, matching, parse

ROUNDS = 11
CALLS_PER_ROUND = 100
COMPILATIONS = 3


@dataclass(frozen=True)
class HostCosts:
    jitted_us: float
    eager_us: float
    compile_ms: float


def _tiny_workload(op: str) -> Workload:
    """So little work that the device always waits for the host."""
    if op in BOX_OPS:
        shapes = {"array": [32, 32], "tile": [8, 8], "offsets": {"kind": "grid"}}
    else:
        height = "tile_rows" if op.startswith("ragged") else "max_length"
        shapes = {"row": [2, 8], "lengths": {"kind": "list", "values": [5, 16, 9]}, height: 16}
    return parse({"name": op, "op": op, "dtype": "float32", **shapes})


def _interleaved_us(calls: list[Call], count: int) -> list[float]:
    """Alternates between the calls, so that a slow spell of the host falls on all alike."""
    jax.block_until_ready([call() for call in calls])
    rounds = [[seconds_per_call(call, count) for call in calls] for _ in range(ROUNDS)]
    return [median(seconds) * 1e6 for seconds in zip(*rounds, strict=True)]


def _quickest_peer(compiled: CompiledCase, names: list[str]) -> str:
    calls = [compiled.bind(compiled.case.form(name), compiled.arguments()) for name in names]
    return min(zip(_interleaved_us(calls, CALLS_PER_ROUND), names, strict=True))[1]


def _compile_ms(case: Case, form: Form) -> float:
    seconds = []
    for _ in range(COMPILATIONS):
        jax.clear_caches()
        start = time.perf_counter()
        jit_form(case, form).lower(*argument_types(case)).compile()
        seconds.append(time.perf_counter() - start)
    return median(seconds) * 1e3


def _host_costs(compiled: CompiledCase, forms: list[Form]) -> list[HostCosts]:
    case = compiled.case
    jitted = [repeatable(jit_form(case, f), compiled.arguments(), case.donates) for f in forms]
    eager = [repeatable(form.function, compiled.arguments()) for form in forms]
    columns = (
        _interleaved_us(jitted, CALLS_PER_ROUND),
        _interleaved_us(eager, CALLS_PER_ROUND // 5),
        [_compile_ms(case, form) for form in forms],
    )
    return [HostCosts(*costs) for costs in zip(*columns, strict=True)]


def _cells(op: str, form: str, ours: HostCosts, xla: HostCosts) -> dict[str, str]:
    return {
        "operation": op,
        "jitted": f"{ours.jitted_us:.1f}",
        "XLA jitted": f"{xla.jitted_us:.1f}",
        "ratio": f"{ours.jitted_us / xla.jitted_us:.2f}",
        "eager": f"{ours.eager_us:.1f}",
        "over jitted": f"{ours.eager_us - ours.jitted_us:+.1f}",
        "XLA eager": f"{xla.eager_us:.1f}",
        "compile": f"{ours.compile_ms:.0f}",
        "XLA compile": f"{xla.compile_ms:.0f}",
        "XLA's form": form,
    }


def main(options: argparse.Namespace) -> int:
    """Time the host's share of a call, jitted and eager, and tracing plus compiling."""
    jax.config.update("jax_enable_compilation_cache", False)
    ops = matching(BOX_OPS + ROW_OPS, options.names)
    cases = [build(_tiny_workload(op), implementation=options.implementation) for op in ops]
    compiled = compile_cases(cases)
    rows = list(run_compiled(compiled))
    lines, saved = [], {"machine": describe_machine(), "operations": {}}
    with progress("host costs", len(rows)) as bar:
        for each, row in zip(compiled, rows, strict=True):
            if not row.failed:
                quickest = _quickest_peer(each, list(row.peers))
                ours, xla = _host_costs(each, [each.case.form(OURS), each.case.form(quickest)])
                lines.append(_cells(row.name, quickest, ours, xla))
                saved["operations"][row.name] = {OURS: asdict(ours), quickest: asdict(xla)}
                if options.json:
                    write_json(options.json, saved)
            bar.update()
    print("Host microseconds per call, and milliseconds to trace and compile.")
    print(report.format_table(lines), *report.errors(rows), sep="\n")
    return int(any(row.failed for row in rows))
