"""Compiles CUDA sources against the installed headers, as a kernel author would."""

import subprocess
from pathlib import Path

import jax

import jax_tiles as jt

ARCHITECTURE_WITHOUT_GPU = "sm_90"


class CompileError(RuntimeError):
    """Holds nvcc's diagnostics."""


def device_architecture() -> str:
    if jax.default_backend() != "gpu":
        return ARCHITECTURE_WITHOUT_GPU
    return "sm_" + jax.devices()[0].compute_capability.replace(".", "")


def compile_library(source: Path, folder: Path, architecture: str, *flags: str) -> Path:
    """Builds a shared library in `folder`. Any warning is an error."""
    library = folder / f"{source.stem}_{architecture}.so"
    command = ["nvcc", "-std=c++17", f"-arch={architecture}", "-I", str(jt.include_dir()), *flags]
    command += ["-Werror=all-warnings", "-shared", "-Xcompiler=-fPIC", "-o", library, source]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode != 0:
        raise CompileError(f"nvcc failed on {source.name}:\n{process.stdout}{process.stderr}")
    return library
