"""Tables and summaries of a run, as text."""

from collections.abc import Sequence
from statistics import geometric_mean

from benchmarks.case import OURS, OURS_DISJOINT
from benchmarks.results import Row, Run

MAX_ERROR_CHARACTERS = 300


def _number(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)


def microseconds(value: float | None) -> str:
    return _number(value, ".2f" if value is not None and value < 10 else ".1f")


def _cells(row: Row) -> dict[str, str]:
    ours, disjoint = row.ours.get(OURS), row.ours.get(OURS_DISJOINT)
    peer = row.peers.get(row.best_peer)
    traced = ours is not None and ours.device_us is not None
    return {
        "workload": row.name,
        "floor": microseconds(row.floor_us),
        "ours": microseconds(row.our_us) or "FAILED",
        "share": _number(row.share, ".0%"),
        "disjoint": microseconds(disjoint and disjoint.us),
        "launches": str(ours.launches) if traced else "",
        "wall": microseconds(ours.wall_us) if traced else "",
        "XLA": microseconds(row.peer_us),
        "XLA wall": microseconds(peer.wall_us) if traced and peer else "",
        "speed-up": _number(row.speed_up, ".2f"),
        "XLA's form": row.best_peer or "",
    }


def format_table(lines: Sequence[dict[str, str]], markdown: bool = False) -> str:
    """Lays out dicts that have the same keys, leaving out empty columns."""
    titles = [title for title in next(iter(lines), {}) if any(line[title] for line in lines)]
    grid = [titles, *([line[title] for title in titles] for line in lines)]
    if markdown:
        grid.insert(1, ["---", *["---:"] * (len(titles) - 1)])
        return "\n".join(f"| {' | '.join(cells)} |" for cells in grid)
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    return "\n".join(
        " ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in grid
    )


def table(rows: Sequence[Row], markdown: bool = False) -> str:
    return format_table([_cells(row) for row in rows], markdown)


def heading(run: Run) -> str:
    machine = run.machine
    clock = "Device" if machine["platform"] == "gpu" else "Wall"
    return (
        f"{clock} microseconds per call on {machine['device']}, jax {machine['jax']}. "
        f"A plain copy moves {run.copy_gb_per_s:,.0f} GB/s."
    )


def _mean_and_worst(label: str, rows: Sequence[Row], measure: str, style: str) -> list[str]:
    values = {row.name: value for row in rows if (value := getattr(row, measure)) is not None}
    if not values:
        return []
    worst = min(values, key=values.get)
    return [
        f"{label}, {len(values)} of {len(rows)}: geometric mean "
        f"{geometric_mean(values.values()):{style}}, worst {values[worst]:{style}} ({worst})"
    ]


def _small_summary(rows: Sequence[Row]) -> list[str]:
    lines = []
    if launches := [row.ours[OURS].launches for row in rows if row.ours[OURS].launches]:
        lines.append(f"small: at most {max(launches)} launch(es)")
    if excess := {row.name: row.our_us - row.peer_us for row in rows if row.peers}:
        worst = max(excess, key=excess.get)
        lines.append(f"small: at worst {excess[worst]:+.2f} us against XLA ({worst})")
    return lines


def summary(rows: Sequence[Row]) -> list[str]:
    """The figures that the speed goals are stated in, for each group of rows."""
    lines = []
    for group in dict.fromkeys(row.group for row in rows):
        members = [row for row in rows if row.group == group]
        if group == "small":
            lines += _small_summary([row for row in members if OURS in row.ours])
            continue
        lines += _mean_and_worst(f"{group}: share of the limit", members, "share", ".1%")
        lines += _mean_and_worst(f"{group}: speed-up", members, "speed_up", ".2f")
        if any(OURS_DISJOINT in row.ours for row in members):
            label = f"{group}: speed-up with disjoint=True"
            lines += _mean_and_worst(label, members, "speed_up_at_equal_meaning", ".2f")
        if group == "large":
            lines += _mean_and_worst("large: the best peer's share", members, "peer_share", ".1%")
            hard = [row for row in members if row.hard_for_xla]
            lines += _mean_and_worst("hard for XLA: speed-up", hard, "speed_up", ".2f")
    return lines


def errors(rows: Sequence[Row]) -> list[str]:
    return [
        f"{'FAILED' if row.failed else 'left out'} {row.name}, {form}: "
        + " ".join(message.split())[:MAX_ERROR_CHARACTERS]
        for row in rows
        for form, message in row.errors.items()
    ]


def kernels(rows: Sequence[Row]) -> list[str]:
    """Where the device time of our forms goes."""
    return [
        f"{row.name} {form}: "
        + ", ".join(f"{_short_name(name)} {us:.1f}" for name, us in timing.kernels_us.items())
        for row in rows
        for form, timing in row.ours.items()
        if timing.kernels_us
    ]


def _short_name(kernel: str) -> str:
    qualified = kernel.replace("(anonymous namespace)", "").split("<")[0].split("(")[0]
    return qualified.split("::")[-1].removeprefix("void ")
