"""Runs cases: compiles them all, then checks and times them in batches."""

import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from tqdm import tqdm

from benchmarks.case import Case, Form, differs_from
from benchmarks.compiled import CompiledCase
from benchmarks.results import Row
from benchmarks.timing import Call, Timing, add_device_times, on_gpu, wall_time

COPY_BYTES = 2**30
# A batch shares one trace, so its arguments are all alive at once.
MAX_BATCH_BYTES = 8 * 2**30
MAX_BATCH_CASES = 12


@dataclass
class _Checked:
    """A form that gave the right result, and waits for its device time."""

    row: Row
    form: Form
    call: Call
    wall: Timing


def progress(description: str, total: int) -> tqdm:
    # Sparse updates keep a log of the run short.
    return tqdm(desc=description, total=total, mininterval=3, leave=False, ncols=70)


def compile_cases(cases: Sequence[Case]) -> list[CompiledCase]:
    """Returns when all is compiled: a compilation would disturb any timing beside it."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        compiled = [CompiledCase(case, pool) for case in cases]
        jobs = [job for each in compiled for job in each.jobs]
        with progress("compiling", len(jobs)) as bar:
            for _ in as_completed(jobs):
                bar.update()
    return compiled


def without_peers(case: Case) -> Case:
    return replace(case, forms=tuple(form for form in case.forms if not form.is_peer))


@contextmanager
def recording_errors(row: Row, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        row.errors[name] = f"{type(error).__name__}: {error}"


def _check_forms(compiled: CompiledCase, row: Row, repeat_check: bool) -> list[_Checked]:
    checked, arguments = [], None
    for form in compiled.case.forms:
        with recording_errors(row, form.name):
            compiled.check(form)
            if repeat_check and not form.is_peer:
                compiled.check_repeats(form)
            arguments = arguments or compiled.arguments()
            call = compiled.bind(form, arguments)
            checked.append(_Checked(row, form, call, wall_time(call)))
    return checked


def _record_timings(checked: Sequence[_Checked]) -> None:
    timings = add_device_times([each.call for each in checked], [each.wall for each in checked])
    for each, timing in zip(checked, timings, strict=True):
        (each.row.peers if each.form.is_peer else each.row.ours)[each.form.name] = timing


def _run_batch(batch: Sequence[CompiledCase], repeat_check: bool) -> list[Row]:
    cases = [each.case for each in batch]
    rows = [Row(c.name, c.group, c.description, c.hard_for_xla, c.floor_bytes) for c in cases]
    checked = [_check_forms(each, row, repeat_check) for each, row in zip(batch, rows, strict=True)]
    try:
        _record_timings([form for forms in checked for form in forms])
    except Exception:
        # One case can spoil the shared trace. Separate traces tell which.
        for row, forms in zip(rows, checked, strict=True):
            with recording_errors(row, "trace"):
                _record_timings(forms)
    for case, row in zip(cases, rows, strict=True):
        peers = sum(form.is_peer for form in case.forms)
        row.failed = len(row.ours) < len(case.forms) - peers or (peers > 0 and not row.peers)
    return rows


def _batches(compiled: Sequence[CompiledCase]) -> Iterator[list[CompiledCase]]:
    max_cases = MAX_BATCH_CASES if on_gpu() else 1
    batch, held = [], 0
    for each in compiled:
        batch.append(each)
        held += sum(math.prod(a.shape) * a.dtype.itemsize for a in each.case.arguments)
        if len(batch) == max_cases or held >= MAX_BATCH_BYTES or each is compiled[-1]:
            yield batch
            batch, held = [], 0


def run_compiled(compiled: Sequence[CompiledCase], repeat_check: bool = False) -> Iterator[Row]:
    """Yields a row per case as it is ready. A failure is recorded in its row, never raised."""
    with progress("timing", len(compiled)) as bar:
        for batch in _batches(compiled):
            yield from _run_batch(batch, repeat_check)
            bar.update(len(batch))


def run_cases(cases: Sequence[Case], repeat_check: bool = False) -> Iterator[Row]:
    return run_compiled(compile_cases(cases), repeat_check)


def copy_bandwidth(scale: float = 1.0) -> float:
    """GB/s, read plus written, of the faster of a memcpy and an elementwise kernel."""
    words = jax.ShapeDtypeStruct((max(1024, int(COPY_BYTES * scale) // 4),), jnp.uint32)
    copies = {"memcpy": lambda dst, src: jnp.copy(src), "kernel": lambda dst, src: ~src}
    forms = tuple(Form(name, copy, differs_from(copy), True) for name, copy in copies.items())
    # Writing to a donated array keeps page faults out of the CPU's figure.
    case = Case(name="copy", group="copy", arguments=(words, words), forms=forms, donates=True)
    (row,) = run_cases([case])
    if row.failed:
        raise RuntimeError(f"could not time a plain copy: {row.errors}")
    return 2 * words.size * words.dtype.itemsize / row.peer_us / 1e3
