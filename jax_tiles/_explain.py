"""`explain`: what each call in a function would run."""

import dataclasses
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import backend
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jax.interpreters import mlir

from jax_tiles import _kernels, _lowering
from jax_tiles._dtypes import element_bits
from jax_tiles._primitive import TilePrimitive
from jax_tiles._sharding import is_array


@dataclasses.dataclass(frozen=True)
class Transfer:
    """One pass over one array, on one device.

    Attributes:
      primitive: the name of the primitive that makes the pass.
      array: the dtype and shape of the array that is indexed.
      implementation: `"ffi"` or `"xla"`.
      path: how the bytes are copied.
      width: the bytes in one transfer, as far as the shapes allow.
      bytes_moved: the bytes read and written, if every element of every tile is live.
      reason: why the kernels are not used, or why the width is under 16 bytes.
    """

    primitive: str
    array: str
    implementation: str
    path: str
    width: int
    bytes_moved: int
    reason: str | None

    def __str__(self) -> str:
        return (
            f"  {self.primitive} on {self.array}: implementation {self.implementation}, "
            f"path {self.path}, width {self.width} bytes, moves {self.bytes_moved:,} bytes"
        ) + (f"\n    because {self.reason}" if self.reason else "")


@dataclasses.dataclass(frozen=True)
class Entry:
    """One call of an operation, with a transfer for each leaf of its data."""

    operation: str
    transfers: tuple[Transfer, ...]

    def __str__(self) -> str:
        return "\n".join([self.operation, *map(str, self.transfers)])


class Report(Sequence[Entry]):
    """The entries. One that is dropped unread prints itself.

    So a bare `explain(...)` in a script shows its answer, while `print(explain(...))` and an
    interactive prompt show it only once.
    """

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries = tuple(entries)
        self._text = "\n".join(map(str, self._entries)) or "no jax-tiles calls"
        self._print_when_dropped = weakref.finalize(self, print, self._text)

    def _read(self) -> "Report":
        self._print_when_dropped.detach()
        return self

    def __getitem__(self, index: Any) -> Any:
        return self._read()._entries[index]

    def __len__(self) -> int:
        return len(self._read()._entries)

    def __repr__(self) -> str:
        return self._read()._text


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Says what each jax-tiles call in `fn(*args, **kwargs)` would run, without running it.

    Arrays and `jax.ShapeDtypeStruct`s among the arguments are traced; all else is passed as it is.

    Returns:
      A sequence of entries, which prints readably. If the result is not used, it is printed.
    """
    leaves, structure = jax.tree.flatten((args, kwargs))
    arrays = {
        i: leaf
        for i, leaf in enumerate(leaves)
        if isinstance(leaf, jax.Array | np.ndarray | jax.ShapeDtypeStruct)
    }

    def call(tracers: dict[int, Any]) -> Any:
        merged = [tracers.get(i, leaf) for i, leaf in enumerate(leaves)]
        args, kwargs = jax.tree.unflatten(structure, merged)
        return fn(*args, **kwargs)

    with jax.disable_jit(False):
        traced = jax.jit(call, keep_unused=True).trace(arrays)
    # Only lowering settles how many devices a program spans: any inner jit may add a mesh.
    module: Any = traced.lower().compiler_ir()
    num_devices = mlir.ir.IntegerAttr(module.operation.attributes["mhlo.num_partitions"]).value
    platform = _platform(arrays.values())
    return Report(
        Entry(operation, tuple(_transfer(eqn, platform, num_devices) for eqn in eqns))
        for operation, eqns in _calls(traced.jaxpr.jaxpr, "", False)
    )


def _platform(arrays: Any) -> str:
    devices = [
        next(iter(array.sharding.device_set))
        for array in arrays
        if not isinstance(array, jax.core.Tracer | np.ndarray)
        and getattr(array, "committed", True)
        and array.sharding is not None
        and not isinstance(getattr(array.sharding, "mesh", None), jax.sharding.AbstractMesh)
    ]
    device = devices[0] if devices else backend.get_default_device()
    is_nvidia = device.platform == "gpu" and "rocm" not in device.client.platform_version.lower()
    return "cuda" if is_nvidia else device.platform


def _calls(jaxpr: Jaxpr, name: str, transposed: bool) -> Iterator[tuple[str, list[JaxprEqn]]]:
    """Every operation is a jit of its own, so the primitives of one jaxpr are one call."""
    own = [eqn for eqn in jaxpr.eqns if isinstance(eqn.primitive, TilePrimitive)]
    if own:
        yield f"{name} (backward pass)" if transposed else name, own
    for eqn in jaxpr.eqns:
        backward = transposed or "transpose(" in str(eqn.source_info.name_stack)
        for inner in jaxprs_in_params(eqn.params):
            yield from _calls(inner, eqn.params.get("name", name), backward)


def _transfer(eqn: Any, platform: str, num_devices: int) -> Transfer:
    primitive, params = eqn.primitive, dict(eqn.params)
    avals = params.pop("slots").fill(variable.aval for variable in eqn.invars)
    implementation = params.pop("implementation")
    signature = primitive.signature(*avals, **params)
    operands = signature.local_operands(avals)
    params = _lowering.local_params(signature, avals, params)
    array = operands[0]

    path = _kernels.CopyPath("gather and scatter", array.dtype.itemsize, None)
    if implementation == "xla":
        obstacle: str | None = "implementation='xla' was requested"
    else:
        obstacle = _lowering.obstacle(platform, avals, num_devices)
    if obstacle is None:
        path = _kernels.describe(primitive.name, *operands, platform=platform, **params)
    return Transfer(
        primitive=primitive.name,
        array=f"{array.dtype}{list(array.shape)}",
        implementation="xla" if obstacle else "ffi",
        path=path.path,
        width=path.width,
        bytes_moved=_bytes_moved(primitive, operands, params),
        reason=obstacle or path.reason,
    )


def _bytes_moved(primitive: TilePrimitive, operands: list[Any], params: Any) -> int:
    signature = primitive.signature(*operands, **params)
    tiles = math.prod(signature.tiles_shape)
    read = 0 if operands[primitive.num_data - 1] is None else tiles
    if primitive.num_data < 2 or not is_array(operands[0]):
        written = sum(map(math.prod, signature.shapes))
    else:
        written = tiles
        read += tiles if params.get("combine") == "add" else 0
    return (read + written) * element_bits(operands[0].dtype) // 8
