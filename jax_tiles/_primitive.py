"""What the primitives share: optional operands, and registration of their rules with JAX."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from jax_tiles import _fill, _kernels, _lowering, _options, _paths, _sharding
from jax_tiles._dtypes import is_narrow_float
from jax_tiles._sharding import Signature, is_array

Dims = Sequence[int | None]


@dataclasses.dataclass(frozen=True)
class Slots:
    """A call's operands: `...` for an array, None if left out, or the struct of a new `dst`."""

    slots: tuple[Any, ...]

    def fill(self, arrays: Iterable[Any]) -> list[Any]:
        remaining = iter(arrays)
        return [next(remaining) if slot is ... else slot for slot in self.slots]

    def spread(self, per_array: Iterable[Any]) -> list[Any]:
        remaining = iter(per_array)
        return [next(remaining) if slot is ... else None for slot in self.slots]

    def __repr__(self) -> str:
        names = {...: "array", None: "none"}
        return f"({', '.join(names.get(slot) or f'new{list(slot.shape)}' for slot in self.slots)})"


class TilePrimitive(Primitive):
    """A primitive whose operands are its `num_data` data, in which it is linear, then indices.

    Operands and parameters are those of the function of the same name in `_kernels`, with
    `implementation` in place of `platform`. The rules see absent operands as None.
    """

    num_data = 0

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.def_impl(self._impl)
        self.def_abstract_eval(self._abstract_eval)
        ad.primitive_jvps[self] = self._jvp
        ad.primitive_transposes[self] = self._transpose
        batching.fancy_primitive_batchers[self] = self._batch
        _lowering.register(self)

    def __call__(self, *operands: Any, **params: Any) -> Any:
        slots = Slots(tuple(... if is_array(operand) else operand for operand in operands))
        arrays = [_sharding.settle(operand) for operand in operands if is_array(operand)]
        return self.bind(*_sharding.vary_alike(arrays), slots=slots, **params)

    def signature(self, *operands: Any, **params: Any) -> Signature:
        """The result's shape, and how axes correspond. Refuses calls past the limits."""
        raise NotImplementedError

    def tangent(self, operands: list[Any], tangents: list[Any], **params: Any) -> jax.Array:
        """The result's tangent, from those of the data. None stands for zero."""
        data = [
            new_like(operand) if tangent is None and i == 0 else tangent
            for i, (operand, tangent) in enumerate(zip(operands, tangents, strict=False))
        ]
        if "fill" in params:
            params["fill"] = _fill.zero(operands[0].dtype)
        return self(*data, *operands[self.num_data :], **params)

    def cotangent(self, position: int, ct: jax.Array, *operands: Any, **params: Any) -> jax.Array:
        """The cotangent of the data at `position`. Of the data, only shapes are known."""
        raise NotImplementedError

    def batch(self, axis: "MappedAxis", *operands: Any, **params: Any) -> tuple[Any, Any]:
        """The result under `vmap`, and the position of its mapped axis."""
        raise NotImplementedError

    def _impl(self, *arrays: jax.Array, **params: Any) -> Any:
        with jax.disable_jit(False):
            return _bind_compiled(self, tuple(sorted(params.items())), *arrays)

    def _abstract_eval(self, *avals: Any, slots: Slots, implementation: Any, **params: Any) -> Any:
        operands = slots.fill(avals)
        signature = self.signature(*operands, **params)
        data = [aval for aval in operands[: self.num_data] if aval is not None]
        # `update` keeps the mesh axes that the operands vary over, on which gradients depend.
        results = [
            avals[0].update(
                shape=shape,
                weak_type=bool(data) and all(aval.weak_type for aval in data),
                sharding=signature.result_sharding(operands),
            )
            for shape in signature.shapes
        ]
        return results if self.multiple_results else results[0]

    def _jvp(self, primals: Any, tangents: Any, *, slots: Slots, **params: Any) -> Any:
        result = self.bind(*primals, slots=slots, **params)
        moving = [
            None if t is None or type(t) is ad.Zero or t.dtype == jax.dtypes.float0 else t
            for t in slots.spread(tangents)[: self.num_data]
        ]
        if all(tangent is None for tangent in moving):
            return result, jax.tree.map(lambda r: ad.Zero(jax.typeof(r).to_tangent_aval()), result)
        tangent = self.tangent(slots.fill(primals), moving, **params)
        return result, _sharding.shard_like(tangent, jax.typeof(result))

    def _transpose(self, ct: Any, *arrays: Any, slots: Slots, **params: Any) -> list[Any]:
        given = slots.fill(arrays)
        dtype = getattr(ct, "aval", ct).dtype
        # Under `linear_transpose`, integer data has an integer cotangent but a float0 aval.
        operands = [a.aval.update(dtype=dtype) if ad.is_undefined_primal(a) else a for a in given]

        def transposed(position: int) -> Any:
            aval = operands[position].to_ct_aval()
            if type(ct) is ad.Zero:
                return ad.Zero(aval)
            with jax.sharding.use_abstract_mesh(_sharding.mesh_of([aval, jax.typeof(ct)])):
                full = self.cotangent(position, ct, *operands, **params)
                return _sharding.shard_like(_sum_to(full, aval.shape), aval)

        return [
            transposed(i) if ad.is_undefined_primal(operand) else None
            for i, operand in enumerate(given)
            if is_array(operand)
        ]

    def _batch(
        self, axis_data: Any, arrays: Any, dims: Dims, *, slots: Slots, **params: Any
    ) -> Any:
        if all(dim is None for dim in dims):
            result = self.bind(*arrays, slots=slots, **params)
            return result, [None] * len(result) if self.multiple_results else None
        axis = MappedAxis(axis_data.size, axis_data.explicit_mesh_axis, slots.spread(dims))
        return self.batch(axis, *slots.fill(arrays), **params)

    def batch_on_new_axis(
        self, axis: "MappedAxis", operands: Sequence[Any], *, batch_rank: int, **params: Any
    ) -> tuple[jax.Array, int]:
        """The general `vmap` rule: one more batch axis, of size 1 wherever that is allowed."""
        first = next(dim for dim in axis.dims if dim is not None)
        position = first if first <= batch_rank else 0
        indices_mapped = axis.maps_any(self.num_data)
        placed = []
        for i, operand in enumerate(operands):
            is_dst = i == 0 and self.num_data == 2
            needs_full_size = is_dst or (i >= self.num_data and indices_mapped)
            placed.append(axis.place(i, operand, position, broadcast=needs_full_size))
        return self(*placed, batch_rank=batch_rank + 1, **params), position


@dataclasses.dataclass(frozen=True)
class MappedAxis:
    """The axis of a `vmap`, and its position in each operand."""

    size: int
    mesh_axis: Any
    dims: Dims

    def maps_any(self, start: int) -> bool:
        return any(dim is not None for dim in self.dims[start:])

    def place(self, i: int, operand: Any, position: int, *, broadcast: bool = True) -> Any:
        """Operand `i` with this axis at `position`. If it lacked the axis, it is given one."""
        dim = self.dims[i]
        if operand is None:
            return None
        if dim is not None:
            return jnp.moveaxis(operand, dim, position)
        if not is_array(operand):
            shape = (*operand.shape[:position], self.size, *operand.shape[position:])
            return jax.ShapeDtypeStruct(shape, operand.dtype)
        if broadcast:
            return batching.broadcast(operand, self.size, position, self.mesh_axis)
        return jnp.expand_dims(operand, position)


def new_like(operand: Any, batch_shape: Sequence[int] = ()) -> jax.ShapeDtypeStruct:
    """A new array like `operand`, with `batch_shape` as its leading sizes."""
    return jax.ShapeDtypeStruct((*batch_shape, *operand.shape[len(batch_shape) :]), operand.dtype)


def full_batch(batch_rank: int, *operands: Any) -> tuple[int, ...]:
    if batch_rank > _kernels.MAX_BATCH_AXES:
        raise ValueError(
            f"The call is inside {batch_rank} vmaps, and the limit is {_kernels.MAX_BATCH_AXES}; "
            "merge some of the mapped axes."
        )
    return _paths.batch_shape(batch_rank, *operands)


def check_tile_count(tile_axes: Sequence[int], limit: int, what: str = "tiles") -> None:
    count = math.prod(tile_axes)
    if _options.exceeds(count, limit):
        raise ValueError(
            f"The call has {count} {what}, counting those of any vmap, and the limit is {limit}; "
            "split it into several calls."
        )


@functools.partial(jax.jit, static_argnums=(0, 1))
def _bind_compiled(primitive: Primitive, params: Any, *arrays: jax.Array) -> Any:
    return primitive.bind(*arrays, **dict(params))


def _sum_to(array: jax.Array, shape: Sequence[int]) -> jax.Array:
    """The transpose of broadcasting batch axes of size 1."""
    axes = tuple(i for i, size in enumerate(shape) if size != array.shape[i])
    if not axes:
        return array
    wide = jnp.float32 if is_narrow_float(array.dtype) else array.dtype
    return array.astype(wide).sum(axes, keepdims=True).astype(array.dtype)
