"""The one place that picks between the kernels and the XLA forms."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.interpreters import mlir

from jax_tiles import _kernels, _overlap, _sharding, _xla
from jax_tiles._dtypes import KERNEL_DTYPES, element_bits
from jax_tiles._options import Implementation

KERNEL_PLATFORMS = ("cpu", "cuda")


def obstacle(platform: str | None, operands: Sequence[Any], num_devices: int) -> str | None:
    """Why the kernels cannot run a call, or None if they can."""
    if platform not in KERNEL_PLATFORMS:
        return "the kernels run only on CPUs and NVIDIA GPUs"
    dtype = operands[0].dtype
    if element_bits(dtype) < 8:
        return f"XLA packs several {dtype} elements into a byte, and the kernels move whole bytes"
    if dtype.name not in KERNEL_DTYPES:
        return f"{dtype} is newer than the kernels, which do not know it"
    mesh = _sharding.mesh_of(operands)
    if num_devices > 1 and (mesh.empty or any(mesh.shape[name] > 1 for name in mesh.auto_axes)):
        return (
            "the program is sharded over Auto mesh axes, where XLA would gather a kernel's "
            "operands; to get the kernels, call inside jax.shard_map or use Explicit axes"
        )
    return _kernels.cuda_problem() if platform == "cuda" else None


def local_params(signature: _sharding.Signature, avals: Sequence[Any], params: Any) -> Any:
    """Drops `aligned` from a split call: a device's share of a row may be any number of bytes."""
    if "aligned" in params and signature.local_axes(avals):
        return {**params, "aligned": False}
    return params


def register(primitive: Any) -> None:
    mlir.register_lowering(primitive, functools.partial(_lower, primitive, None))
    for platform in KERNEL_PLATFORMS:
        rule = functools.partial(_lower, primitive, platform)
        mlir.register_lowering(primitive, rule, platform=platform)


def _lower(
    primitive: Any,
    platform: str | None,
    ctx: mlir.LoweringRuleContext,
    *values: Any,
    slots: Any,
    implementation: Implementation,
    **params: Any,
) -> Any:
    avals = slots.fill(ctx.avals_in)
    form: Callable[..., Any]
    if _use_kernels(implementation, platform, avals, _num_devices(ctx)):
        form = functools.partial(getattr(_kernels, primitive.name), platform=platform)
        if platform == "cuda":
            form = _overlap.kept_apart(form, has_dst=primitive.num_data == 2)
    else:
        form = getattr(_xla, primitive.name)

    signature = primitive.signature(*avals, **params)
    params = local_params(signature, avals, params)

    def run(*operands: Any) -> list[jax.Array]:
        return jax.tree.leaves(form(*operands, **params))

    explicit = _sharding.mesh_of(avals).explicit_axes
    call = _sharding.per_device(run, signature, avals) if explicit else run
    results = mlir.lower_fun(lambda *arrays: call(*slots.fill(arrays)))(ctx, *values)
    mlir.ir.InsertionPoint.current.block.owner.operation.walk(_name_after_handler)
    return results


def _name_after_handler(op: Any) -> Any:
    """A profile's events are named after locations, which would all say `ffi_call`."""
    if op.name == "stablehlo.custom_call":
        handler = op.attributes["call_target_name"].value
        if handler.startswith("jax_tiles_"):
            op.location = mlir.ir.Location.name(handler)
    return mlir.ir.WalkResult.ADVANCE


def _num_devices(ctx: mlir.LoweringRuleContext) -> int:
    context = ctx.module_context.axis_context
    return context.mesh.size if isinstance(context, mlir.SPMDAxisContext) else context.num_devices


def _use_kernels(
    implementation: Implementation, platform: str | None, avals: Sequence[Any], num_devices: int
) -> bool:
    if implementation == "xla":
        return False
    reason = obstacle(platform, avals, num_devices)
    if reason is None:
        return True
    if implementation == "ffi":
        raise ValueError(
            f"implementation is 'ffi', but {reason}. Leave it out to fall back on the XLA form."
        )
    if platform == "cuda" and reason == _kernels.cuda_problem():
        _warn_once(reason)
    return False


@functools.cache
def _warn_once(problem: str) -> None:
    warnings.warn(
        f"jax-tiles is using its slower XLA forms on this GPU: {problem}. "
        "Pass implementation='xla' to choose them without this warning.",
        RuntimeWarning,
        stacklevel=1,
    )
