"""Data arguments: pytrees whose leaves are arrays, PRNG keys or requests for a new array."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from jax_tiles import _options
from jax_tiles._dtypes import is_key

PyTree = Any

_ARRAYS = (jax.Array, np.ndarray)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _New:
    """Carries a `ShapeDtypeStruct` through `jit`, as part of the pytree's structure."""

    struct: jax.ShapeDtypeStruct


def _is_new(node: Any) -> bool:
    return isinstance(node, _New)


def for_jit(name: str, data: PyTree, *, may_be_new: bool = False) -> PyTree:
    if isinstance(data, _ARRAYS):
        return data
    given, structure = jax.tree_util.tree_flatten(data)
    for i, leaf in enumerate(given):
        if not isinstance(leaf, _ARRAYS):
            given[i] = _convert(name, leaf, may_be_new)
    return jax.tree_util.tree_unflatten(structure, given)


def _convert(name: str, leaf: Any, may_be_new: bool) -> Any:
    if may_be_new and isinstance(leaf, jax.ShapeDtypeStruct):
        return _New(leaf)
    if hasattr(leaf, "__array__"):
        return jnp.asarray(leaf)
    raise TypeError(
        f"{name} holds {leaf!r}; pass an array or a pytree of arrays. A list is a pytree, so "
        "convert a list of numbers with jnp.asarray."
    )


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One array, as the caller sees it and as the primitives take it."""

    name: str
    shape: tuple[int, ...]
    dtype: Any
    value: Any

    @property
    def operand(self) -> Any:
        """An array or a `ShapeDtypeStruct`. Keys become their words, on carried axes."""
        if isinstance(self.value, jax.ShapeDtypeStruct):
            struct = jax.ShapeDtypeStruct(self.shape, self.dtype)
            if is_key(self.dtype):
                words = jax.eval_shape(jax.random.key_data, struct)
                return jax.ShapeDtypeStruct(words.shape, words.dtype)
            return struct
        return jax.random.key_data(self.value) if is_key(self.dtype) else jnp.asarray(self.value)

    def restore(self, result: jax.Array) -> jax.Array:
        """Undoes `operand` on a result whose elements came from this leaf."""
        if is_key(self.dtype):
            return jax.random.wrap_key_data(result, impl=jax.random.key_impl(self.value))
        return result

    def place(self, result: jax.Array) -> jax.Array:
        """Gives a new array the sharding that its `ShapeDtypeStruct` asked for."""
        sharding = self.value.sharding if isinstance(self.value, jax.ShapeDtypeStruct) else None
        if not isinstance(sharding, NamedSharding):
            return result
        if sharding.mesh.are_all_axes_explicit:
            return jax.reshard(result, sharding)
        if any(sharding.spec) and not sharding.mesh.explicit_axes:
            return jax.lax.with_sharding_constraint(result, sharding)
        return result

    def check_indexable(self, axis: int) -> None:
        if _options.exceeds(self.shape[axis], _options.MAX_SIZE):
            raise ValueError(
                f"{self.name} has shape {self.shape}, but an indexed axis must be shorter than "
                f"2**31; split axis {axis} in two."
            )


def leaves(name: str, data: PyTree) -> list[Leaf]:
    found = []
    for path, node in jax.tree.leaves_with_path(data, is_leaf=_is_new):
        value = node.struct if _is_new(node) else node
        leaf_name = name + jax.tree_util.keystr(path)
        if isinstance(value, jax.Ref):
            raise TypeError(
                f"{leaf_name} is a Ref; pass the array that it holds, {leaf_name}[...]."
            )
        if value.dtype == jax.dtypes.float0:
            raise TypeError(
                f"{leaf_name} has dtype float0, as an integer's gradient does, and so holds no "
                "values; leave it out, or replace it with None."
            )
        dtype = jax.dtypes.canonicalize_dtype(value.dtype, allow_extended_dtype=True)
        found.append(Leaf(leaf_name, tuple(value.shape), dtype, value))
    return found


def leaf_pairs(dst: PyTree, name: str, source: PyTree) -> list[tuple[Leaf, Leaf]]:
    structure: Any = jax.tree.structure(dst, is_leaf=_is_new)
    if structure != jax.tree.structure(source):
        raise ValueError(
            f"dst has structure {structure}, but {name} has {jax.tree.structure(source)}; give "
            "both the same structure."
        )
    pairs = list(zip(leaves("dst", dst), leaves(name, source), strict=True))
    for target, origin in pairs:
        if target.dtype != origin.dtype:
            raise TypeError(
                f"{target.name} has dtype {target.dtype}, but {origin.name} has {origin.dtype}; "
                "convert one of them with astype."
            )
    return pairs


def like(data: PyTree, results: Iterable[jax.Array]) -> PyTree:
    return jax.tree.unflatten(jax.tree.structure(data), results)


def check_shared(what: str, values: Iterable[tuple[Leaf, Any]]) -> None:
    first: dict[Any, Leaf] = {}
    for leaf, value in values:
        first.setdefault(value, leaf)
    if len(first) > 1:
        found = " and ".join(f"{value} in {leaf.name}" for value, leaf in first.items())
        raise ValueError(f"The {what} is {found}; leaves must share it, so make separate calls.")
