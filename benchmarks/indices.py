"""The offsets and sequence lengths that a workload describes, made on the host."""

import numpy as np

from benchmarks.workloads import BoxWorkload, RowWorkload


def grid_lines(workload: BoxWorkload) -> list[np.ndarray]:
    """The offsets of a grid along each tiled axis."""
    recipe = workload.offsets
    starts = recipe.get("start", [0] * len(workload.tile))
    steps = recipe.get("step", workload.tile)
    return [
        np.arange(start, size - 1 if recipe.get("overhang") else size - tile + 1, step)
        for size, tile, start, step in zip(
            workload.tiled_sizes, workload.tile, starts, steps, strict=True
        )
    ]


def make_offsets(workload: BoxWorkload, seed: int = 0) -> np.ndarray:
    """Returns int32 `[tiles, tiled axes]`.

    A `grid` goes from `start` by `step` for as long as the tile fits, or nearly to the array's
    end with `overhang`. `random` draws `count` places where the tile fits, and `one_per_item`
    draws one for each index of axis 0. Grids are shuffled unless `order` is "sorted".
    """
    rng = np.random.default_rng(seed)
    recipe, rank = workload.offsets, len(workload.tile)
    places = np.subtract(workload.tiled_sizes, workload.tile) + 1
    if recipe["kind"] == "grid":
        grid = np.stack(np.meshgrid(*grid_lines(workload), indexing="ij"), axis=-1)
        offsets = grid.reshape(-1, rank)
        offsets = offsets[rng.permutation(len(offsets))]
    elif recipe["kind"] == "random":
        offsets = rng.integers(0, places, (recipe["count"], rank))
    elif recipe["kind"] == "one_per_item":
        offsets = rng.integers(0, places, (workload.array[0], rank))
        offsets[:, 0] = np.arange(len(offsets))
    else:
        raise ValueError(f"{workload.name}: unknown kind of offsets {recipe['kind']!r}")
    if recipe.get("order") == "sorted":
        offsets = offsets[np.lexsort(offsets.T[::-1])]
    return offsets.astype(np.int32)


def make_lengths(workload: RowWorkload) -> np.ndarray:
    """A `list` of values, or `count` lengths that `cycle` or are `uniform` in [low, high]."""
    recipe = workload.lengths
    if recipe["kind"] == "list":
        return np.array(recipe["values"])
    if recipe["kind"] == "cycle":
        return np.resize(np.arange(recipe["low"], recipe["high"] + 1), recipe["count"])
    if recipe["kind"] == "uniform":
        rng = np.random.default_rng(0)
        return rng.integers(recipe["low"], recipe["high"] + 1, recipe["count"])
    raise ValueError(f"{workload.name}: unknown kind of lengths {recipe['kind']!r}")


def cumulative(lengths: np.ndarray) -> np.ndarray:
    """The `cu_seqlens` of sequences laid end to end."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
