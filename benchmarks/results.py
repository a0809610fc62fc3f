"""The results of a run, and their JSON form."""

import json
import os
import platform
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

import jax_tiles as jt
from benchmarks.case import OURS, OURS_DISJOINT
from benchmarks.timing import Timing


@dataclass
class Row:
    """One case. A form that failed is in `errors`, and has no timing."""

    name: str
    group: str
    description: str = ""
    hard_for_xla: bool = False
    floor_bytes: int | None = None
    floor_us: float | None = None
    ours: dict[str, Timing] = field(default_factory=dict)
    peers: dict[str, Timing] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    failed: bool = False

    @property
    def best_peer(self) -> str | None:
        return min(self.peers, key=lambda name: self.peers[name].us, default=None)

    @property
    def our_us(self) -> float | None:
        return self.ours[OURS].us if OURS in self.ours else None

    @property
    def peer_us(self) -> float | None:
        return self.peers[self.best_peer].us if self.peers else None

    @property
    def share(self) -> float | None:
        """Our share of the limit."""
        return _ratio(self.floor_us, self.our_us)

    @property
    def peer_share(self) -> float | None:
        return _ratio(self.floor_us, self.peer_us)

    @property
    def speed_up(self) -> float | None:
        return _ratio(self.peer_us, self.our_us)

    @property
    def speed_up_at_equal_meaning(self) -> float | None:
        """XLA is told when tiles are disjoint, so here we are too."""
        promised = self.ours.get(OURS_DISJOINT)
        return _ratio(self.peer_us, promised.us) if promised else self.speed_up


def _ratio(numerator: float | None, denominator: float | None) -> float | None:
    return None if numerator is None or denominator is None else numerator / denominator


def describe_machine() -> dict[str, Any]:
    return {
        "device": jax.devices()[0].device_kind,
        "platform": jax.default_backend(),
        "cpu_cores": os.cpu_count(),
        "python": platform.python_version(),
        "jax": jax.__version__,
        "jaxlib": metadata.version("jaxlib"),
        "jax_tiles": jt.__version__,
    }


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Replaces the file in one step, so that a killed run leaves a readable one."""
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(content, indent=1, default=asdict) + "\n")
    partial.replace(path)


@dataclass
class Run:
    command: str
    copy_gb_per_s: float
    machine: dict[str, Any] = field(default_factory=describe_machine)
    rows: list[Row] = field(default_factory=list)

    def save(self, path: Path) -> None:
        write_json(path, asdict(self))

    @classmethod
    def load(cls, path: Path) -> "Run":
        content = json.loads(path.read_text())
        for row in content["rows"]:
            for side in ("ours", "peers"):
                row[side] = {name: Timing(**timing) for name, timing in row[side].items()}
        return cls(**{**content, "rows": [Row(**row) for row in content["rows"]]})
