"""The backward pass of each operation: from a cotangent and the indices to a gradient."""

import argparse
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace

import jax
import jax.numpy as jnp

from benchmarks.build import build
from benchmarks.case import Case, Form, Function, differs_from, peer_forms
from benchmarks.compare import compare
from benchmarks.compiled import argument_types
from benchmarks.workloads import ONE_OF_EACH_OP, RowWorkload, Workload, select

DEFAULT_NAMES = (*ONE_OF_EACH_OP, "load_2d", "store_overlap")
TRANSPOSED_OP = {
    "ragged_load": "ragged_store",
    "ragged_store": "ragged_load",
    "unpack": "pack",
    "pack": "unpack",
}


def _backward(function: Function, data: list[jax.ShapeDtypeStruct], position: int) -> Function:
    def backward(cotangent: jax.Array, indices: jax.Array) -> jax.Array:
        # The operations are linear, so XLA drops the forward pass and these zeros with it.
        zeros = [jnp.zeros(each.shape, each.dtype) for each in data]
        _, pull_back = jax.vjp(
            lambda x: function(*zeros[:position], x, *zeros[position + 1 :], indices),
            zeros[position],
        )
        return pull_back(cotangent)[0]

    return backward


def _differentiated(case: Case, position: int, name: str, floor_bytes: int) -> Case:
    *data, indices = argument_types(case)
    reference = _backward(case.reference, data, position)
    check = differs_from(reference)
    # A store with no fixed winner has no gradient to compare with; XLA's ordered one stands in.
    forms = [form for form in case.forms if form.count_wrong is case.forms[0].count_wrong]
    if len(forms) < len(case.forms):
        forms += peer_forms({"ordered": case.reference}, check)
    return Case(
        name=name,
        group="grad",
        arguments=(jax.eval_shape(case.reference, *data, indices), case.arguments[-1]),
        forms=tuple(
            Form(form.name, _backward(form.function, data, position), check, form.is_peer)
            for form in forms
        ),
        floor_bytes=floor_bytes,
        sums=True,
    )


def _with_manual_forms(derived: Case, forms: Iterable[Form], adapt: Callable = lambda f: f) -> Case:
    """Adds transposes written by hand, which can gather where the derived ones scatter."""
    manual = {f"manual_{form.name}": adapt(form.function) for form in forms if form.is_peer}
    return replace(
        derived, forms=(*derived.forms, *peer_forms(manual, derived.forms[0].count_wrong))
    )


def gradient_cases(workload: Workload, **options: object) -> list[Case]:
    """The gradient of the source and, for a store, that of `dst`, made in place."""
    case, name = build(workload, **options), f"grad_{workload.name}"
    source, bytes_of = len(case.arguments) - 2, case.footprint
    if isinstance(workload, RowWorkload):
        transposed = build(replace(workload, op=TRANSPOSED_OP[workload.op]))
        derived = _differentiated(case, source, name, transposed.floor_bytes)
        return [_with_manual_forms(derived, transposed.forms)]

    floor_bytes = {
        "load": bytes_of.live + bytes_of.array,
        "copy": bytes_of.touched + bytes_of.array,
    }.get(workload.op, bytes_of.floor_bytes("load"))
    cases = [_differentiated(case, source, name, floor_bytes)]
    if workload.op == "store":
        tiles = case.arguments[1]

        def storing_zeros(store: Function) -> Function:
            return lambda dst, at: store(dst, jnp.zeros(tiles.shape, tiles.dtype), at)

        cleared = _differentiated(case, 0, f"grad_dst_{workload.name}", bytes_of.touched)
        cases.append(_with_manual_forms(replace(cleared, donates=True), case.forms, storing_zeros))
    return cases


def main(options: argparse.Namespace) -> int:
    """Time the gradient of each operation beside XLA's best."""
    cases = []
    for workload in select(options.names or DEFAULT_NAMES, options.scale):
        if jnp.issubdtype(workload.dtype, jnp.inexact):
            cases += gradient_cases(workload, implementation=options.implementation)
        else:
            print(f"skipped {workload.name}: {workload.dtype} has no gradient", file=sys.stderr)
    return compare(cases, options)
