"""How a primitive's axes correspond, and what follows from that on a mesh."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import jax
from jax import lax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

Labels = tuple[Hashable, ...]


@dataclasses.dataclass(frozen=True)
class Signature:
    """A label for every axis of a call, as in an einsum. None labels an axis that has no match.

    Attributes:
      operands: each operand's labels.
      result: the labels of the result, or of each result.
      shapes: each result's shape.
      tiles_shape: the shape of the tiles that move, whether or not they exist as an array.
      whole: labels of the result that no device can compute a part of.
      summed: labels absent from the result, whose parts give results that add up.
    """

    operands: Sequence[Labels]
    result: Labels
    shapes: Sequence[tuple[int, ...]]
    tiles_shape: tuple[int, ...] = (0,)
    whole: Labels = ()
    summed: Labels = ()

    def mesh_axes(self, operands: Sequence[Any]) -> dict[Hashable, Any]:
        """The Explicit mesh axes of each label. Earlier operands have first pick."""
        chosen: dict[Hashable, Any] = {}
        for wanted in (self.result, self.summed):
            for aval, labels in zip(operands, self.operands, strict=True):
                if not is_array(aval):
                    continue
                for label, entry in zip(labels, aval.sharding.spec.partitions, strict=True):
                    free = set(_names([entry])).isdisjoint(_names(chosen.values()))
                    if entry and free and label is not None and label in wanted:
                        chosen.setdefault(label, entry)
        return chosen

    def result_sharding(self, operands: Sequence[Any]) -> NamedSharding:
        return NamedSharding(mesh_of(operands), _spec(self.result, self.mesh_axes(operands)))

    def local_axes(self, operands: Sequence[Any]) -> dict[Hashable, Any]:
        """The part of `mesh_axes` that stays split while the call runs."""
        chosen = self.mesh_axes(operands)
        return {label: entry for label, entry in chosen.items() if label not in self.whole}

    def local_operands(self, operands: Sequence[Any]) -> list[Any]:
        """The shape and dtype of what each device works on."""
        split, mesh = self.local_axes(operands), mesh_of(operands)

        def local(aval: Any, labels: Labels) -> Any:
            sharding = NamedSharding(mesh, _spec(labels, split))
            shape = sharding.shard_shape(aval.shape) if split else aval.shape
            kind = jax.core.ShapedArray if is_array(aval) else jax.ShapeDtypeStruct
            return kind(shape, aval.dtype)

        pairs = zip(operands, self.operands, strict=True)
        return [None if aval is None else local(aval, labels) for aval, labels in pairs]


def is_array(operand: Any) -> bool:
    """False for an operand that is left out, or that only describes a new array."""
    return operand is not None and not isinstance(operand, jax.ShapeDtypeStruct)


def batch_labels(operand: Any, full: Sequence[int]) -> Labels:
    """An operand's axis of size 1 is shared by the whole batch, so every device needs it."""
    sizes = full if operand is None else operand.shape
    return tuple(("batch", i) if sizes[i] == size else None for i, size in enumerate(full))


def mesh_of(operands: Sequence[Any]) -> AbstractMesh:
    meshes = [aval.sharding.mesh for aval in operands if is_array(aval)]
    return next((mesh for mesh in meshes if not mesh.empty), jax.sharding.get_abstract_mesh())


def vary_alike(arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """Inside `shard_map`, casts arrays to vary over the same mesh axes.

    The cast's transpose is the `psum` that a replicated operand's gradient needs.
    """
    varying = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    union = frozenset().union(*varying)
    return [
        array if own == union else lax.pcast(array, tuple(sorted(union - own)), to="varying")
        for array, own in zip(arrays, varying, strict=True)
    ]


def settle(array: jax.Array) -> jax.Array:
    """Drops `reduced` and `unreduced` from a type, by a step that JAX knows how to transpose."""
    sharding = jax.typeof(array).sharding
    if not (sharding.spec.reduced or sharding.spec.unreduced):
        return array
    return jax.reshard(array, sharding.update(spec=PartitionSpec(*sharding.spec.partitions)))


def shard_like(array: jax.Array, aval: Any) -> jax.Array:
    if jax.typeof(array).sharding.spec == aval.sharding.spec:
        return array
    mesh = mesh_of([aval, jax.typeof(array)])
    return jax.reshard(array, NamedSharding(mesh, aval.sharding.spec))


def replicate(array: jax.Array) -> jax.Array:
    sharding = jax.typeof(array).sharding
    if not any(sharding.spec.partitions):
        return array
    return jax.reshard(array, NamedSharding(sharding.mesh, PartitionSpec()))


def per_device(
    function: Callable[..., list[jax.Array]], signature: Signature, avals: Sequence[Any]
) -> Callable[..., list[jax.Array]]:
    """Runs `function` on each device's part, after gathering the axes that cannot be split."""
    mesh, split = mesh_of(avals), signature.local_axes(avals)
    present = [i for i, aval in enumerate(avals) if is_array(aval)]
    in_specs = tuple(_spec(signature.operands[i], split) for i in present)
    partial_sums = _names(split.get(label) for label in signature.summed)
    trivial = [name for name in mesh.auto_axes if mesh.shape[name] == 1]

    def on_one_device(*arrays: jax.Array) -> list[jax.Array]:
        operands = signature.local_operands(avals)
        for i, array in zip(present, arrays, strict=True):
            operands[i] = array
        results = function(*operands)
        return lax.psum(results, partial_sums) if partial_sums else results

    def on_all_devices(*operands: Any) -> list[jax.Array]:
        with jax.sharding.use_abstract_mesh(mesh):
            arrays = [
                jax.reshard(operands[i], NamedSharding(mesh, spec))
                for i, spec in zip(present, in_specs, strict=True)
            ]
            results = jax.shard_map(
                on_one_device,
                in_specs=in_specs,
                out_specs=_spec(signature.result, split),
                axis_names={*mesh.explicit_axes, *trivial},
                check_vma=False,
            )(*arrays)
            return jax.reshard(results, signature.result_sharding(avals))

    return on_all_devices


def _spec(labels: Labels, mesh_axes: dict[Hashable, Any]) -> PartitionSpec:
    return PartitionSpec(*[mesh_axes.get(label) for label in labels])


def _names(entries: Iterable[Any]) -> tuple[Hashable, ...]:
    return tuple(jax.tree.leaves(list(entries)))
