"""The GPU's index logic for N-D tiles, run on the host so that it is tested without a GPU."""

import ctypes
import dataclasses
import math
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import reference
from box_cases import draw_extents
from box_problems import problems, some_placements
from hypothesis import given, settings
from hypothesis import strategies as st
from inputs import noise
from reference import assert_same_bits

FFI = Path(__file__).parents[1] / "ffi"
OPERATIONS = ("load", "load_winners", "store", "add")
MODES = ("fill", "edge", "wrap")

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
# Nothing compiles for each example, so there can be more.
many_examples = settings(max_examples=4 * settings().max_examples)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("geometry") / "serial.so"
    sources = [Path(__file__).with_name("geometry") / "serial.cc"]
    sources += [FFI / "paths" / name for name in ("box_cells.cc", "box_geometry.cc")]
    flags = ["-std=c++20", "-O1", "-shared", "-fPIC", "-I", FFI, "-I", FFI / "include"]
    subprocess.run(["c++", *flags, "-o", path, *sources], check=True)
    return ctypes.CDLL(str(path))


def run(library, operation, boxes, dst, src, offsets, extents, planned, mode="fill", phases=1):
    dst = dst.copy()
    numbers = [OPERATIONS.index(operation), MODES.index(mode), planned, phases]
    numbers += [len(boxes.array), len(boxes.tile), math.prod(boxes.batch)]
    sizes = [np.int64(each) for each in (boxes.array, boxes.tiled_axes, boxes.tile)]
    addresses = [each.ctypes.data for each in (*sizes, offsets, extents, dst, src)]
    library.run(np.int64(numbers + addresses).ctypes)
    return dst


def cases(boxes):
    """An array, tiles, offsets and extents for some placements."""
    rng = np.random.default_rng(boxes.seed)
    data = [noise(rng, shape, np.uint32) for shape in (boxes.array, boxes.tiles)]
    for place in some_placements(boxes):
        indices = place(rng, boxes), draw_extents(rng, boxes, place)
        yield *data, *(np.ascontiguousarray(boxes.indices(each)) for each in indices)


plain_problems = problems.map(lambda boxes: dataclasses.replace(boxes, aligned=False))


@many_examples
@given(plain_problems, st.booleans(), st.sampled_from(MODES), st.sampled_from([1, 2, 7, 999]))
def test_segments_of_a_load(library, boxes, planned, mode, phases):
    for x, tiles, offsets, extents in cases(boxes):
        options = {"axes": boxes.axes, "extents": extents, "mode": mode}
        assert_same_bits(
            run(library, "load", boxes, tiles, x, offsets, extents, planned, mode, phases),
            reference.tile_load(x, offsets, boxes.tile, **options),
        )


@many_examples
@given(plain_problems, st.booleans())
def test_the_later_tile_wins(library, boxes, planned):
    for x, tiles, offsets, extents in cases(boxes):
        options = {"axes": boxes.axes, "extents": extents}
        stored = run(library, "store", boxes, x, tiles, offsets, extents, planned)
        assert_same_bits(stored, reference.tile_store(x, tiles, offsets, **options))

        numbers = np.arange(1, tiles.size + 1, dtype=np.uint32).reshape(tiles.shape)
        winners = reference.tile_store(np.zeros_like(x), numbers, offsets, **options)
        loaded = run(library, "load_winners", boxes, tiles, winners, offsets, extents, planned)
        assert_same_bits(loaded, numbers * np.isin(numbers, winners))


@many_examples
@given(plain_problems, st.booleans(), st.sampled_from(MODES))
def test_cells_of_an_add(library, boxes, planned, mode):
    for x, tiles, offsets, extents in cases(boxes):
        options = {"axes": boxes.axes, "extents": extents, "mode": mode.replace("fill", "drop")}
        assert_same_bits(
            run(library, "add", boxes, x, tiles, offsets, extents, planned, mode),
            reference.tile_add(x, tiles, offsets, **options),
        )
