"""The benchmark's floors, checks, trace reading and modes, on tiny inputs. Nothing is timed."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

from benchmarks import report
from benchmarks.build import build
from benchmarks.case import OURS
from benchmarks.draw import draw_workload
from benchmarks.floors import box_footprint
from benchmarks.indices import make_offsets
from benchmarks.results import Row, Run
from benchmarks.runner import run_cases
from benchmarks.timing import Timing, with_events
from benchmarks.trace import Event, read_gpu_events, split_at_markers, trace_calls
from benchmarks.workloads import BOX_OPS, ONE_OF_EACH_OP, ROW_OPS, BoxWorkload, select

TINY = 0.0005


def run_benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


def tiny_case(name):
    (workload,) = select([name], TINY)
    return build(workload)


def with_function(case, name, function):
    forms = [replace(f, function=function) if f.name == name else f for f in case.forms]
    return replace(case, forms=tuple(forms))


@pytest.mark.parametrize(
    ("name", "floor_bytes"),
    [
        ("kda_store_tails", 2 * 8160 * 96 * 128 * 2),
        ("kda_load_tails", (8160 + 1020 * 16) * 96 * 128 * 2),
        ("copy_2d_odd", 2 * 8190**2 * 4),
        ("load_2d_halo", (8192**2 + (256 * 34) ** 2) * 4),
        ("add_2d_halo", (2 * 8192**2 + (256 * 34 - 2) ** 2) * 4),
        ("add_pileup", (40960 + 2 * 16) * 2048 * 4),
        ("store_rgb_paste", 2 * 1024 * 224 * 224 * 3),
    ],
)
def test_floor_is_the_bytes_that_must_move(name, floor_bytes):
    (workload,) = select([name])
    assert build(workload).floor_bytes == floor_bytes


def test_footprints_match_painting_each_tile():
    drawn = [draw_workload(0, number, 2e3, 1e5) for number in range(120)]
    for workload in (each for each in drawn if isinstance(each, BoxWorkload)):
        offsets = make_offsets(workload)
        painted = np.zeros(workload.array, int)
        for start in offsets:
            painted[tuple(map(slice, np.maximum(start, 0), start + workload.tile))] += 1
        footprint, size = box_footprint(workload, offsets), np.dtype(workload.dtype).itemsize
        assert footprint.live == painted.sum() * size, workload
        assert footprint.touched == np.count_nonzero(painted) * size, workload
        assert footprint.is_disjoint == (painted.max() == 1), workload


@pytest.mark.parametrize("name", [*ONE_OF_EACH_OP, "add_2d_bf16", "add_ptycho", "pack_tokens"])
def test_every_form_agrees_with_the_reference(name):
    case = tiny_case(name)
    (row,) = run_cases([case], repeat_check=True)
    assert row.errors == {}
    assert [*row.ours, *row.peers] == [form.name for form in case.forms]


def test_a_wrong_result_fails_its_row_alone():
    case = tiny_case("load_2d")
    load = case.form(OURS).function
    wrong = with_function(case, OURS, lambda x, at: load(x, at).at[0, 0, 0].add(1))
    bad, good = run_cases([wrong, case])
    assert bad.failed and bad.our_us is None and bad.peers
    assert "1 elements differ" in bad.errors[OURS]
    assert "FAILED" in report.table([bad])
    assert not good.failed


def test_only_peers_may_store_overlapping_tiles_in_any_order():
    case = build(replace(*select(["store_overlap"], 0.001), offsets={"kind": "random", "count": 9}))
    store = case.form(OURS).function
    for name in (OURS, "windows"):
        case = with_function(case, name, lambda dst, tiles, at: store(dst, tiles[::-1], at[::-1]))
    (row,) = run_cases([with_function(case, "flat", lambda dst, tiles, at: dst)])
    assert set(row.errors) == {OURS, "flat"}


def test_trace_events_go_to_the_call_between_their_markers():
    def line(name, *events):
        text = "".join(
            f"events {{ metadata_id: {kind} offset_ps: {start}000000 duration_ps: {us}000000 }}"
            for kind, start, us in events
        )
        return f'lines {{ name: "{name}" {text} }}'

    names = "".join(
        f'event_metadata {{ key: {kind} value {{ id: {kind} name: "{name}" }} }}'
        for kind, name in enumerate(["marker", "copy", "memset"], start=1)
    )
    compute = line(
        "Stream #7", (1, 1, 1), (1, 3, 1), (2, 10, 5), (1, 20, 1), (2, 30, 7), (1, 40, 1)
    )
    others = line("Stream #8", (3, 5, 2), (3, 25, 2)) + line("XLA Ops", (2, 10, 5))
    profile = jax.profiler.ProfileData.from_text_proto(
        f'planes {{ name: "/device:GPU:0" {names} {compute} {others} }}'
        f'planes {{ name: "/host:CPU" {names} {others} }}'
    )
    events = read_gpu_events(profile)
    timing = with_events(Timing(wall_us=9), split_at_markers(events, calls=2))
    assert timing == Timing(9, device_us=8, launches=2, kernels_us={"memset": 2, "copy": 6})
    for incomplete in (events[:-3], []):
        with pytest.raises(RuntimeError, match="of 2 calls"):
            split_at_markers(incomplete, calls=2)
    with pytest.raises(RuntimeError, match="no duration"):
        with_events(timing, [[Event(0, 0, "copy")]])


@pytest.mark.gpu
def test_a_real_trace_separates_calls():
    x, negate = jax.numpy.ones(1024), jax.jit(lambda x: -x)
    negate(x).block_until_ready()
    traced = trace_calls([lambda: negate(x), lambda: negate(negate(x))])
    assert [len(events) for events in traced] == [1, 2]


def test_only_large_workloads_count_towards_the_goals():
    rows = [
        Row(name, group, floor_us=100, ours={OURS: Timing(us)})
        for name, group, us in [("a", "large", 100), ("b", "large", 400), ("c", "tails", 1e4)]
    ]
    expected = "large: share of the limit, 2 of 2: geometric mean 50.0%, worst 25.0% (b)"
    assert expected in report.summary(rows)
    assert sum(workload.group == "large" for workload in select()) == 44
    assert sum(workload.hard_for_xla for workload in select()) == 13


def test_a_sweep_is_reproducible_and_covers_every_operation():
    first, again, other = ([draw_workload(s, n, 1e5, 2e9) for n in range(12)] for s in (1, 1, 2))
    assert first == again != other
    assert {workload.op for workload in first} == {*BOX_OPS, *ROW_OPS}


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["load_2d_odd*", "--no-peers"], ["load_2d_odd", "load_2d_odd_sorted"]),
        (["grad", "pack_h*", "load_2d_halo"], ["grad_pack_hidden", "grad_load_2d_halo"]),
        (["grad", "store_overlap"], ["grad_store_overlap", "grad_dst_store_overlap"]),
        (["vmap", "add_2d_halo"], ["vmap_all_add_2d_halo", "vmap_data_add_2d_halo"]),
        (["sweep", "--count", 3], ["0_load", "1_store", "2_add"]),
        (["programs", "p*", "static_grid"], ["patch_energy", "static_grid", "ptychography_step"]),
    ],
)
def test_mode_prints_and_saves_its_rows(arguments, names, tmp_path):
    process = run_benchmark(*arguments, "--scale", TINY, "--json", tmp_path / "run.json")
    assert process.returncode == 0, process.stdout + process.stderr
    rows = Run.load(tmp_path / "run.json").rows
    assert [row.name for row in rows] == names
    assert all(row.name in process.stdout and not row.errors for row in rows)
    assert all(bool(row.peers) != ("--no-peers" in arguments) for row in rows)


def test_host_mode_measures_both_sides(tmp_path):
    process = run_benchmark("host", "store", "--json", tmp_path / "host.json")
    assert process.returncode == 0, process.stdout + process.stderr
    sides = json.loads((tmp_path / "host.json").read_text())["operations"]["store"]
    assert [set(costs) for costs in sides.values()] == [{"jitted_us", "eager_us", "compile_ms"}] * 2


def test_publish_makes_a_table_and_a_chart(tmp_path):
    row = Row("load_2d", "large", floor_us=90, ours={OURS: Timing(100)}, peers={"w": Timing(250)})
    Run("command", 3000, rows=[row]).save(tmp_path / "run.json")
    process = run_benchmark("publish", tmp_path / "run.json", "--chart", tmp_path / "chart.svg")
    assert "| load_2d | 90.0 | 100.0 | 90% | 250.0 | 2.50 | w |" in process.stdout, process.stderr
    assert "load_2d" in (tmp_path / "chart.svg").read_text()


def test_an_unknown_name_lists_the_known_ones():
    process = run_benchmark("load_9d")
    assert process.returncode == 2
    assert "load_9d" in process.stderr and "load_4d" in process.stderr
