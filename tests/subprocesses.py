"""Runs a script in a new Python process, for what JAX settles once at start-up."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import jax_tiles


def run_script(script, *arguments, **environment):
    """The script's output. It can import the package under test and the tests' modules."""
    folders = [Path(jax_tiles.__file__).parents[1], Path(__file__).parent, *sys.path]
    run = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders)), **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert run.returncode == 0, run.stderr
    return run.stdout.strip()
