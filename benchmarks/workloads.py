"""Workload descriptions: reading, choosing and shrinking them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

BOX_OPS = ("load", "store", "add", "copy")
ROW_OPS = ("ragged_load", "ragged_store", "unpack", "pack")
# What a mode runs by default when it needs each operation once.
ONE_OF_EACH_OP = (
    *("kda_load_mixed", "kda_store_mixed", "unpack_hidden", "pack_hidden"),
    *("load_2d_halo", "store_2d_odd", "add_2d_halo", "copy_2d_odd"),
)


class UnknownNameError(LookupError):
    """A name or glob on the command line matches nothing."""


@dataclass(frozen=True, kw_only=True)
class _Named:
    name: str
    op: str
    dtype: str
    # Only "large" counts towards the geometric means.
    group: str = "large"
    # The goals ask for a speed-up on this fixed set, so that it cannot drift with a run's noise.
    hard_for_xla: bool = False


@dataclass(frozen=True, kw_only=True)
class BoxWorkload(_Named):
    """N-D tiles over the leading axes of `array`. `indices.make_offsets` reads `offsets`."""

    array: Sequence[int]
    tile: Sequence[int]
    offsets: dict[str, Any]

    @property
    def tiled_sizes(self) -> tuple[int, ...]:
        return tuple(self.array[: len(self.tile)])

    @property
    def carried_sizes(self) -> tuple[int, ...]:
        return tuple(self.array[len(self.tile) :])

    def scaled(self, scale: float) -> "BoxWorkload":
        """The same tile in an array of about `scale` times the size."""
        sizes, left = list(self.array), scale
        tightest_first = sorted(range(len(self.tile)), key=lambda a: sizes[a] / self.tile[a])
        for done, axis in enumerate(tightest_first):
            share = left ** (1 / (len(self.tile) - done))
            sizes[axis] = max(self.tile[axis], round(sizes[axis] * share))
            left *= self.array[axis] / sizes[axis]
        return replace(self, array=sizes, offsets=_scale_count(self.offsets, scale))


@dataclass(frozen=True, kw_only=True)
class RowWorkload(_Named):
    """Packed sequences, tiled or padded. `indices.make_lengths` reads `lengths`."""

    row: Sequence[int]
    lengths: dict[str, Any]
    tile_rows: int | None = None
    max_length: int | None = None
    head_major: bool = True

    @property
    def is_tiled(self) -> bool:
        return self.op.startswith("ragged")

    @property
    def reads_packed(self) -> bool:
        return self.op in ("ragged_load", "unpack")

    @property
    def height(self) -> int:
        """Rows in a tile. A padded sequence counts as one tile."""
        return self.tile_rows or self.max_length

    def scaled(self, scale: float) -> "RowWorkload":
        """The same rows, about `scale` times as many."""
        if self.lengths["kind"] == "list":
            values = [max(1, round(length * scale)) for length in self.lengths["values"]]
            return replace(self, lengths={**self.lengths, "values": values})
        return replace(self, lengths=_scale_count(self.lengths, scale))


Workload = BoxWorkload | RowWorkload


def _scale_count(recipe: dict[str, Any], scale: float) -> dict[str, Any]:
    if "count" not in recipe:
        return recipe
    return {**recipe, "count": max(1, round(recipe["count"] * scale))}


def parse(description: dict[str, Any]) -> Workload:
    """Makes a workload from an entry in the format of workloads.json."""
    return (BoxWorkload if description["op"] in BOX_OPS else RowWorkload)(**description)


def matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """The names that match any glob, or all of them if there is no glob."""
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UnknownNameError(f"nothing is named {pattern!r}; choose from {', '.join(names)}")
    return [name for name in names if any(fnmatchcase(name, p) for p in patterns or ["*"])]


def select(patterns: Sequence[str] = (), scale: float = 1.0) -> list[Workload]:
    """The named workloads that match `patterns`. `scale` leaves the small ones alone."""
    descriptions = json.loads(Path(__file__).with_name("workloads.json").read_text())
    by_name = {description["name"]: parse(description) for description in descriptions}
    chosen = [by_name[name] for name in matching(list(by_name), patterns)]
    return [each if each.group == "small" else each.scaled(scale) for each in chosen]
