"""From a workload to the case that times it."""

from benchmarks.box_cases import build_box_case
from benchmarks.case import Case
from benchmarks.row_cases import build_row_case
from benchmarks.workloads import BoxWorkload, Workload


def build(workload: Workload, **options: object) -> Case:
    """Touches no device. `options` go to the jax-tiles call, as in `aligned=True`."""
    builder = build_box_case if isinstance(workload, BoxWorkload) else build_row_case
    return builder(workload, **options)
