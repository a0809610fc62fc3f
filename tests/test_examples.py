"""Runs the Python examples as a user would. Each checks itself against a naive loop."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import jax_tiles as jt

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_example(name, folder, *arguments):
    command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
    # The example must import the copy of the package that is under test.
    paths = [str(Path(jt.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    process = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize("name", ["linear_attention", "paged_kv_cache", "rigid_bodies"])
def test_example_matches_its_naive_loop(name, tmp_path):
    assert "the naive loop" in run_example(name, tmp_path)


def test_ptychography_saves_its_picture_where_asked(tmp_path):
    assert "the naive loop" in run_example("ptychography", tmp_path, "star.png")
    assert (tmp_path / "star.png").read_bytes().startswith(b"\x89PNG")
