"""A shape of N-D tile problem, ways to place its tiles, and the checks that run on it."""

import dataclasses
import math

import numpy as np
from differential import assert_matches_reference
from inputs import canvas, float_like, new_like, noise, small_integers, with_wild_values
from reference import tiles_shape

# A GPU copies up to about this many words one by one, and more of them row by row.
SMALL_CALL_WORDS = 210_000
MOST_REPEATED_BYTES = 8_000_000


@dataclasses.dataclass(frozen=True)
class Boxes:
    dtype: type
    array: tuple[int, ...]
    tile: tuple[int, ...]
    batch: tuple[int, ...]
    axes: tuple[int, ...] | None = None
    aligned: bool = False
    seed: int = 0
    copies: int | None = None

    @property
    def tiled_axes(self):
        return [axis % len(self.array) for axis in self.axes or range(len(self.tile))]

    @property
    def sizes(self):
        return np.array([self.array[axis] for axis in self.tiled_axes])

    @property
    def index_shape(self):
        return (math.prod(self.batch), len(self.tile))

    @property
    def tiles(self):
        return tiles_shape(self.array, self.batch, self.tile, self.axes)

    @property
    def options(self):
        return {"axes": self.axes, "aligned": self.aligned}

    @property
    def granule(self):
        """The number of elements that spans a multiple of 16 bytes, on the inner axis."""
        step = math.prod(self.array[max(self.tiled_axes) + 1 :]) * np.dtype(self.dtype).itemsize
        return 16 // math.gcd(step, 16)

    def repeated(self):
        """So many copies of this problem that they are no small call, if memory allows."""
        itemsize = np.dtype(self.dtype).itemsize
        word = 16 if self.aligned else 16 // self.granule
        enough = SMALL_CALL_WORDS * word // (math.prod(self.tiles) * itemsize) + 1
        most = MOST_REPEATED_BYTES // (math.prod(self.array) * itemsize)
        return dataclasses.replace(self, copies=max(min(enough, most), 2))

    def indices(self, values):
        """Makes `[count, k]` values an index argument, which keeps the `aligned` promise."""
        values = np.array(values, np.int32)
        if self.aligned:
            values[:, np.argmax(self.tiled_axes)] &= -self.granule
        return values.reshape(*self.batch, len(self.tile))


def repeated(problems, *names):
    return {f"repeated_{name}": problems[name].repeated() for name in names or problems}


def inside(rng, boxes):
    return rng.integers(0, np.maximum(boxes.sizes - boxes.tile, 0) + 1, boxes.index_shape)


def scattered(rng, boxes):
    """Anywhere, from wholly before the array to wholly after it."""
    return rng.integers(-np.array(boxes.tile) - 1, boxes.sizes + 2, boxes.index_shape)


def piles(rng, boxes):
    """Clusters of very different depths, so that tiles overlap even in a huge array."""
    spots = inside(rng, boxes)
    chosen = np.minimum(rng.geometric(0.25, len(spots)), len(spots)) - 1
    return spots[chosen] + rng.integers(-np.array(boxes.tile), boxes.tile, spots.shape)


def one_spot(rng, boxes):
    return np.broadcast_to(inside(rng, boxes)[:1], boxes.index_shape)


def wild(rng, boxes):
    return with_wild_values(rng, scattered(rng, boxes))


def grid(rng, boxes, first=0):
    """A shuffled grid from `first`. Tiles that it has no place for lie before the array."""
    count, _ = boxes.index_shape
    counts = np.maximum(-((first - boxes.sizes) // boxes.tile), 1)
    places = rng.permutation(max(counts.prod(), count))[:count]
    cells = np.stack(np.unravel_index(places % counts.prod(), counts), axis=-1)
    return np.where(
        places[:, None] < counts.prod(), first + cells * boxes.tile, -2 * max(boxes.tile)
    )


def shifted_grid(rng, boxes):
    return grid(rng, boxes, first=-rng.integers(boxes.tile))


OVERLAPPING = (scattered, piles, one_spot, shifted_grid, wild)
DISJOINT = (grid, shifted_grid)


def draw_extents(rng, boxes, placement):
    shape, tile = boxes.index_shape, np.array(boxes.tile)
    partial = rng.integers(-1, tile + 2, shape)
    if placement in (piles, one_spot):
        # Mostly specks, which cut the rows beneath them into pieces without hiding them.
        specks = rng.integers(1, tile // 4 + 2, shape)
        return np.where(rng.random((shape[0], 1)) < 0.97, specks, tile)
    extents = np.where(rng.random(shape) < 0.5, partial, tile)
    return with_wild_values(rng, extents, 0.1) if placement is wild else extents


def _check(program, implementation, boxes, placements, *data):
    """Runs `program(ops, *arrays, offsets, extents)`. `data` is `(maker, shape)` for each array."""
    rng = np.random.default_rng(boxes.seed)
    arrays = [make(rng, shape, boxes.dtype) for make, shape in data]
    cases = {
        place.__name__: (
            *arrays,
            boxes.indices(place(rng, boxes)),
            boxes.indices(draw_extents(rng, boxes, place)),
        )
        for place in placements
    }
    assert_matches_reference(program, implementation, cases, boxes.copies)


def check_loads(implementation, boxes, placements=OVERLAPPING, modes=("fill", "edge", "wrap")):
    def program(ops, x, offsets, extents):
        def load(**options):
            return ops.tile_load(x, offsets, boxes.tile, **boxes.options, **options)

        return {
            mode: {"whole": load(mode=mode), "cut": load(mode=mode, extents=extents, fill_value=1)}
            for mode in modes
        }

    _check(program, implementation, boxes, placements, (noise, boxes.array))


def check_stores(implementation, boxes, placements=OVERLAPPING, disjoint=False):
    options = boxes.options | {"disjoint": disjoint}

    def program(ops, dst, tiles, offsets, extents):
        return {
            "whole": ops.tile_store(dst, tiles, offsets, **options),
            "cut": ops.tile_store(dst, tiles, offsets, extents=extents, **options),
            "whole, new": ops.tile_store(new_like(dst), tiles, offsets, **options),
            "cut, new": ops.tile_store(new_like(dst), tiles, offsets, extents=extents, **options),
        }

    _check(program, implementation, boxes, placements, (canvas, boxes.array), (noise, boxes.tiles))


def check_copies(implementation, boxes, placements=OVERLAPPING, disjoint=False):
    # The source's tiled axes are longer, so that taking one array's strides for the other's shows.
    grown = boxes.sizes + (boxes.granule if boxes.aligned else 1)
    source = dataclasses.replace(
        boxes, array=tiles_shape(boxes.array, (), grown.tolist(), boxes.axes)
    )
    rng = np.random.default_rng(boxes.seed + 1)
    src_offsets = source.indices(with_wild_values(rng, scattered(rng, source), 0.03))

    def program(ops, dst, src, offsets, extents):
        def copy(dst, src, **options):
            options |= boxes.options | {"disjoint": disjoint}
            return ops.tile_copy(dst, src, offsets, src_offsets, boxes.tile, **options)

        return {
            "whole": copy(dst, src, fill_value=1),
            "cut, new": copy(new_like(dst), src, extents=extents, fill_value=1),
            "within one array": copy(dst, dst, extents=extents),
        }

    _check(program, implementation, boxes, placements, (canvas, boxes.array), (noise, source.array))


def check_adds(implementation, boxes, placements=OVERLAPPING, modes=("drop", "edge", "wrap")):
    def program(ops, dst, tiles, offsets, extents):
        def add(dst, **options):
            return ops.tile_add(dst, tiles, offsets, **boxes.options, **options)

        # Alternating covers each pairing of destination and extents in half the calls.
        pairings = [(dst, new_like(dst)), (new_like(dst), dst), (dst, new_like(dst))]
        return {
            mode: {"whole": add(first, mode=mode), "cut": add(second, mode=mode, extents=extents)}
            for mode, (first, second) in zip(modes, pairings, strict=False)
        }

    data = (small_integers, boxes.array), (small_integers, boxes.tiles)
    _check(program, implementation, boxes, placements, *data)


def check_store_gradients(implementation, boxes, placements=OVERLAPPING):
    """The gradient of `dst` is a store that clears; that of the tiles, a load of the winners."""

    def program(ops, cotangent, tiles, offsets, extents):
        def gradients(**options):
            def store(dst, tiles):
                return ops.tile_store(dst, tiles, offsets, **boxes.options, **options)

            return ops.pullback(store, (cotangent, tiles), cotangent)

        return {"whole": gradients(), "cut": gradients(extents=extents)}

    boxes = dataclasses.replace(boxes, dtype=float_like(boxes.dtype))
    data = (small_integers, boxes.array), (small_integers, boxes.tiles)
    _check(program, implementation, boxes, placements, *data)
