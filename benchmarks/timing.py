"""Times calls: by the wall clock everywhere, and from a profiler trace on a GPU."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

import jax

from benchmarks.trace import Event, trace_calls

Call = Callable[[], Any]

TRACED_CALLS = 7
WALL_ROUNDS = 3
ROUND_SECONDS = 0.01
MAX_CALLS_PER_ROUND = 200
# A form this slow is timed once: it wins nothing, and would take most of the run.
HOPELESS_SECONDS = {"gpu": 0.02, "cpu": 1.0}


@dataclass(frozen=True)
class Timing:
    """Medians for one call. Only a GPU has the fields after `wall_us`."""

    wall_us: float
    device_us: float | None = None
    launches: int | None = None
    kernels_us: dict[str, float] = field(default_factory=dict)

    @property
    def us(self) -> float:
        return self.wall_us if self.device_us is None else self.device_us


def on_gpu() -> bool:
    return jax.default_backend() == "gpu"


def repeatable(function: Callable[..., Any], arguments: list[Any], donates: bool = False) -> Call:
    """Binds the arguments. A donated first one is replaced, in the list, by each result."""

    def call() -> Any:
        result = function(*arguments)
        if donates:
            arguments[0] = result[0] if isinstance(result, tuple) else result
        return result

    return call


def seconds_per_call(call: Call, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count - 1):
        call()
    jax.block_until_ready(call())
    return (time.perf_counter() - start) / count


def _is_hopeless(seconds: float) -> bool:
    return seconds > HOPELESS_SECONDS["gpu" if on_gpu() else "cpu"]


def wall_time(call: Call) -> Timing:
    """Time per call, when calls follow one another without waiting."""
    jax.block_until_ready(call())
    once = seconds_per_call(call, 1)
    if _is_hopeless(once):
        return Timing(once * 1e6)
    count = min(MAX_CALLS_PER_ROUND, 1 + int(ROUND_SECONDS / once))
    return Timing(median(seconds_per_call(call, count) for _ in range(WALL_ROUNDS)) * 1e6)


def with_events(timing: Timing, calls: Sequence[Sequence[Event]]) -> Timing:
    """Adds what the events of several calls of one form show."""

    def median_us(names: Sequence[str]) -> float:
        return median(sum(e.duration_ns for e in call if e.name in names) for call in calls) / 1e3

    names = list(dict.fromkeys(event.name for call in calls for event in call))
    if median_us(names) <= 0:
        raise RuntimeError(f"the trace gives no duration for {names}")
    return replace(
        timing,
        device_us=median_us(names),
        launches=max(len(call) for call in calls),
        kernels_us={name: median_us([name]) for name in names},
    )


def add_device_times(calls: Sequence[Call], walls: Sequence[Timing]) -> list[Timing]:
    """Traces all the calls in one go, because starting and stopping the profiler is slow."""
    if not on_gpu() or not calls:
        return list(walls)
    counts = [1 if _is_hopeless(wall.wall_us / 1e6) else TRACED_CALLS for wall in walls]
    schedule = [call for call, count in zip(calls, counts, strict=True) for _ in range(count)]
    events = iter(trace_calls(schedule))
    return [
        with_events(wall, list(itertools.islice(events, count)))
        for wall, count in zip(walls, counts, strict=True)
    ]


def measure(calls: Sequence[Call]) -> list[Timing]:
    """Warms up and times each call, which takes no arguments and returns its arrays."""
    return add_device_times(calls, [wall_time(call) for call in calls])
