"""`python -m jax_tiles`."""

import re
import subprocess
import sys

import jax_tiles as jt
from jax_tiles.__main__ import main


def test_it_reports_the_installation_and_two_checked_copies():
    command = [sys.executable, "-m", "jax_tiles"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    assert f"jax-tiles {jt.__version__}" in run.stdout
    assert "\ndevice: " in run.stdout
    assert "\nkernels: CPU" in run.stdout
    checked = re.findall(r"^(\w+),.*matches.* GB/s, XLA .* GB/s$", run.stdout, re.MULTILINE)
    assert checked == ["ragged_store", "tile_copy"]


def test_a_mismatch_fails(monkeypatch, capsys):
    monkeypatch.setattr(jt, "ragged_store", lambda dst, tiles, cu_seqlens: dst)
    assert main() == 1
    assert capsys.readouterr().out.count("MISMATCH") == 1
