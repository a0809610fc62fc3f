"""Each operation under `jax.vmap`, on a batch that adds up to the size of the workload."""

import argparse
from dataclasses import replace

import jax
import numpy as np

from benchmarks.build import build
from benchmarks.case import Case, Function
from benchmarks.compare import compare
from benchmarks.workloads import ONE_OF_EACH_OP, select

BATCH = 4


def vmapped(case: Case, share_indices: bool) -> Case:
    """Batches the data and, unless they are shared, the indices."""
    *data, indices = case.arguments
    in_axes = (*[0] * len(data), None if share_indices else 0)

    def batch_check(count_wrong: Function) -> Function:
        return lambda *arguments: jax.vmap(count_wrong, (0, *in_axes))(*arguments).sum()

    checks = {form.count_wrong: batch_check(form.count_wrong) for form in case.forms}
    return Case(
        name=f"vmap_{'data' if share_indices else 'all'}_{case.name}",
        group="vmap",
        arguments=(
            *(jax.ShapeDtypeStruct((BATCH, *each.shape), each.dtype) for each in data),
            indices if share_indices else np.stack([indices] * BATCH),
        ),
        forms=tuple(
            replace(f, function=jax.vmap(f.function, in_axes), count_wrong=checks[f.count_wrong])
            for f in case.forms
        ),
        floor_bytes=BATCH * case.floor_bytes,
        donates=case.donates,
        sums=case.sums,
    )


def main(options: argparse.Namespace) -> int:
    """Time each operation under vmap, over all arguments and over the data alone."""
    workloads = select(options.names or ONE_OF_EACH_OP, options.scale / BATCH)
    items = [build(workload, implementation=options.implementation) for workload in workloads]
    return compare([vmapped(item, shared) for item in items for shared in (False, True)], options)
