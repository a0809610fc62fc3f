"""Whole jitted programs, with jax-tiles and without. A custom call fuses with nothing around it."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

import jax_tiles as jt
from benchmarks.build import build
from benchmarks.case import OURS, Case, Form, Function, peer_forms
from benchmarks.compare import compare
from benchmarks.workloads import matching, select

# Builds the case of a named workload.
Source = Callable[[str], Case]

DECODE_STEPS = 64


def _far_from(reference: Function) -> Function:
    """Sums may be taken in any order, so this allows a few roundings of the largest value."""

    def count_wrong(result: jax.Array, *arguments: jax.Array) -> jax.Array:
        expected = reference(*arguments)
        tolerance = max(1e-4, 4 * float(jnp.finfo(result.dtype).eps)) * jnp.abs(expected).max()
        return jnp.sum(~(jnp.abs(result - expected) <= tolerance))

    return count_wrong


def _compose(program: Function, *parts: Case) -> Case:
    """Runs `program(*operations, *arguments)` on our form of each part, then on XLA's forms."""
    check = _far_from(partial(program, *(part.reference for part in parts)))
    ours = partial(program, *(part.form(OURS).function for part in parts))
    choices = [[form for form in part.forms if form.is_peer] for part in parts]
    peers = {}
    for turn in range(max(map(len, choices))):
        chosen = [forms[turn % len(forms)] for forms in choices]
        name = "+".join(dict.fromkeys(form.name for form in chosen))
        peers[name] = partial(program, *(form.function for form in chosen))
    forms = (Form(OURS, ours, check), *peer_forms(peers, check))
    return replace(parts[0], forms=forms, floor_bytes=None, sums=False)


def patch_energy(source: Source) -> Case:
    """One number per patch. XLA folds its gather into the sum, and never writes the patches."""

    def program(load: Function, image: jax.Array, offsets: jax.Array) -> jax.Array:
        return jnp.square(load(image, offsets)).sum(axis=(1, 2))

    return _compose(program, source("load_2d"))


def static_grid(source: Source) -> Case:
    """Scaled patches on a grid known when tracing, which is a reshape and a transpose."""
    part = source("load_2d")
    (image, _), tile = part.arguments, tuple(select(["load_2d"])[0].tile)
    rows, columns = (max(1, size // side) for size, side in zip(image.shape, tile, strict=True))
    image = jax.ShapeDtypeStruct((rows * tile[0], columns * tile[1]), image.dtype)

    def ours(x: jax.Array) -> jax.Array:
        offsets = jt.grid_offsets(x.shape, tile).reshape(-1, 2)
        return 0.5 * part.form(OURS).function(x, offsets)

    def reshaped(x: jax.Array) -> jax.Array:
        return 0.5 * x.reshape(rows, tile[0], columns, tile[1]).swapaxes(1, 2).reshape(-1, *tile)

    check = _far_from(reshaped)
    forms = (Form(OURS, ours, check), *peer_forms({"reshape": reshaped}, check))
    return Case(name="", group="", arguments=(image,), forms=forms)


def window_stitching(source: Source) -> Case:
    """Overlap-add of patches that are tapered first. XLA fuses the taper into its scatter."""

    def program(add: Function, canvas: jax.Array, patches: jax.Array, at: jax.Array) -> jax.Array:
        taper = jnp.hanning(patches.shape[1])[:, None] * jnp.hanning(patches.shape[2])
        return add(canvas, patches * taper, at)

    return _compose(program, source("add_2d_halo"))


def ptychography_step(source: Source) -> Case:
    """Cut patches, flatten their spectra and add them back. The FFTs fuse with nothing either."""

    def program(load: Function, add: Function, specimen: jax.Array, at: jax.Array) -> jax.Array:
        spectra = jnp.fft.fft2(load(specimen, at))
        flattened = jnp.fft.ifft2(spectra / (1 + jnp.abs(spectra)))
        return add(specimen, flattened, at)

    return _compose(program, source("load_ptycho"), source("add_ptycho"))


def chunk_attention(source: Source) -> Case:
    """Tile packed sequences, mix the rows of each tile by two matrix products, and pack them."""

    def program(load: Function, store: Function, x: jax.Array, cu: jax.Array) -> jax.Array:
        tiles = load(x, cu)
        return store(jnp.tril(tiles @ tiles.mT) @ tiles, cu)

    return _compose(program, source("kda_load_mixed"), source("kda_store_mixed"))


def decode_loop(source: Source) -> Case:
    """A loop of tiny cache writes. XLA fuses the arithmetic on the offsets into each write."""

    def program(store: Function, cache: jax.Array, rows: jax.Array, at: jax.Array) -> jax.Array:
        def step(number: jax.Array, cache: jax.Array) -> jax.Array:
            return store(
                cache, rows, (at + jnp.array([0, 1]) * number) % jnp.array(cache.shape[:2])
            )

        return lax.fori_loop(0, DECODE_STEPS, step, cache)

    return _compose(program, source("small_kv_decode"))


PROGRAMS = {
    program.__name__: program
    for program in (
        patch_energy,
        static_grid,
        decode_loop,
        window_stitching,
        ptychography_step,
        chunk_attention,
    )
}


def main(options: argparse.Namespace) -> int:
    """Time whole jitted programs, written with jax-tiles and in plain JAX."""

    def source(name: str) -> Case:
        (workload,) = select([name])
        return build(workload.scaled(options.scale), implementation=options.implementation)

    cases = [
        replace(PROGRAMS[name](source), name=name, group="programs", hard_for_xla=False)
        for name in matching(list(PROGRAMS), options.names)
    ]
    return compare(cases, options)
