"""Recover a specimen's phase from the diffraction patterns of overlapping patches.

Usage: python ptychography.py [picture.png]. It needs matplotlib.

Each iteration cuts a patch at every scan position, corrects it to fit the measured pattern, and
stitches the corrections back by overlap-add.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import jax_tiles as jt

SIZE, PATCH, STEP, ITERATIONS = 128, 32, 6, 150


def make_specimen() -> np.ndarray:
    """A transparent star with 12 spokes, which changes only the phase of the light."""
    y, x = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]
    phase = np.tanh(4 * np.sin(12 * np.arctan2(y, x))) * (np.hypot(y, x) < 0.8)
    return np.exp(0.7j * phase).astype(np.complex64)


def make_probe() -> np.ndarray:
    """A defocused spot."""
    y, x = np.mgrid[-1 : 1 : PATCH * 1j, -1 : 1 : PATCH * 1j]
    return np.exp((-3 + 12j) * (x**2 + y**2)).astype(np.complex64)


def diffract(specimen: jax.Array, probe: jax.Array, positions: jax.Array) -> jax.Array:
    # Outside the specimen there is vacuum, which transmits everything.
    return jnp.fft.fft2(probe * jt.tile_load(specimen, positions, probe.shape, fill_value=1))


def stitch(patches: jax.Array, positions: jax.Array) -> jax.Array:
    return jt.tile_add(jax.ShapeDtypeStruct((SIZE, SIZE), patches.dtype), patches, positions)


@jax.jit
def reconstruct(amplitudes: jax.Array, probe: jax.Array, positions: jax.Array) -> jax.Array:
    exposure = stitch(jnp.broadcast_to(jnp.abs(probe) ** 2, amplitudes.shape), positions)

    def improve(_: jax.Array, estimate: jax.Array) -> jax.Array:
        waves = diffract(estimate, probe, positions)
        corrections = jnp.fft.ifft2(amplitudes * jnp.sign(waves) - waves)
        return estimate + stitch(probe.conj() * corrections, positions) / exposure

    return jax.lax.fori_loop(0, ITERATIONS, improve, jnp.ones((SIZE, SIZE), jnp.complex64))


def check_against_naive_loop(
    specimen: np.ndarray, probe: np.ndarray, positions: np.ndarray
) -> None:
    surrounded = np.pad(specimen, PATCH, constant_values=1)
    canvas = np.zeros_like(surrounded)
    patches = []
    for y, x in positions + PATCH:
        patches.append(probe * surrounded[y : y + PATCH, x : x + PATCH])
        canvas[y : y + PATCH, x : x + PATCH] += patches[-1]
    waves, stitched = diffract(specimen, probe, positions), stitch(np.stack(patches), positions)
    np.testing.assert_allclose(waves, np.fft.fft2(patches), atol=1e-3)
    np.testing.assert_allclose(stitched, canvas[PATCH:-PATCH, PATCH:-PATCH], atol=1e-4)


def save_picture(images: dict[str, np.ndarray], path: str) -> None:
    figure = Figure(figsize=(3 * len(images), 3.3), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
        axes.imshow(image, cmap="magma")
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path, dpi=100)


def main(path: str = "ptychography.png") -> None:
    specimen, probe = make_specimen(), make_probe()
    # The scan runs past all four edges, and jitters as a real stage does.
    grid = jt.grid_offsets((SIZE + PATCH,) * 2, probe.shape, step=STEP).reshape(-1, 2) - PATCH // 2
    positions = grid + np.random.default_rng(0).integers(-2, 3, grid.shape)
    check_against_naive_loop(specimen, probe, positions)
    print("Cutting and stitching match the naive loop.")

    amplitudes = jnp.abs(diffract(specimen, probe, positions))
    estimate = reconstruct(amplitudes, probe, positions)
    phase_error = np.std(np.angle(estimate / specimen))
    np.testing.assert_array_less(phase_error, 0.05)
    images = {
        "true phase": np.angle(specimen),
        f"one of {len(positions)} patterns": np.fft.fftshift(amplitudes[len(positions) // 3]),
        "recovered phase": np.angle(estimate),
    }
    save_picture(images, path)
    print(f"Recovered the phase to {phase_error:.4f} radians, and saved {path}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
