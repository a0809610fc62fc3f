"""Finds the GPU events of each call in one profiler trace."""

import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

# The profiler can miss the first launches after it starts.
LEADING_MARKERS = 4


class Event(NamedTuple):
    start_ns: float
    duration_ns: float
    name: str


@jax.jit
def _marker(x: jax.Array) -> jax.Array:
    """XLA names a kernel after its operation, and no timed program uses this one."""
    return jax.lax.clz(x)


def read_gpu_events(profile: jax.profiler.ProfileData) -> list[Event]:
    """Kernels, copies and memsets on all streams, by start time. Other lines only repeat them."""
    return sorted(
        Event(event.start_ns, event.duration_ns, event.name)
        for plane in profile.planes
        if plane.name.startswith("/device:GPU")
        for line in plane.lines
        if line.name.startswith("Stream")
        for event in line.events
    )


def split_at_markers(events: Sequence[Event], calls: int) -> list[list[Event]]:
    """Splits a trace that ends with a marker into the runs of events between markers."""
    runs = itertools.groupby(events, key=lambda event: event.name == events[-1].name)
    per_call = [list(run) for is_marker, run in runs if not is_marker]
    if len(per_call) != calls:
        names = sorted({event.name[:60] for event in events})
        raise RuntimeError(f"the trace shows {len(per_call)} of {calls} calls; its events: {names}")
    return per_call


def trace_calls(calls: Sequence[Callable[[], Any]]) -> list[list[Event]]:
    """Makes each call once, and returns the GPU events of each.

    A marker kernel runs between calls. Unlike host timestamps or event metadata, it separates
    them whichever streams they use, and whether or not they run as CUDA graphs.
    """
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    options.host_tracer_level = 1
    options.enable_hlo_proto = False
    token = jax.device_put(np.ones(32, np.int32))
    _marker(token).block_until_ready()
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            for _ in range(LEADING_MARKERS):
                _marker(token).block_until_ready()
            for call in calls:
                jax.block_until_ready(call())
                _marker(token).block_until_ready()
        (path,) = Path(folder).glob("plugins/profile/*/*.xplane.pb")
        events = read_gpu_events(jax.profiler.ProfileData.from_file(str(path)))
    return split_at_markers(events, len(calls))
