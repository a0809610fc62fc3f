"""Head-major ragged tiles in Triton: one kernel plans, and one copies masked tiles."""

import torch
import triton
import triton.language as tl


@triton.jit
def _plan_tiles(cu, bounds, sequences, HEIGHT: tl.constexpr, BLOCK: tl.constexpr):
    tile = tl.program_id(0)
    sequence = tl.arange(0, BLOCK)
    starts = tl.load(cu + sequence, mask=sequence < sequences, other=0)
    ends = tl.load(cu + sequence + 1, mask=sequence < sequences, other=0)
    counts = (ends - starts + HEIGHT - 1) // HEIGHT
    place = tile - (tl.cumsum(counts, axis=0) - counts)
    is_mine = (place >= 0) & (place < counts)
    tl.store(bounds + 2 * tile, tl.sum(tl.where(is_mine, starts + place * HEIGHT, 0), axis=0))
    tl.store(bounds + 2 * tile + 1, tl.sum(tl.where(is_mine, ends, 0), axis=0))


@triton.jit
def _copy_tiles(
    packed,
    tiles,
    bounds,
    HEADS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
    LOAD: tl.constexpr,
):
    tile = (tl.program_id(0) // (HEADS // GROUP)).to(tl.int64)
    line = tl.arange(0, GROUP * HEIGHT)[:, None]
    head = tl.program_id(0) % (HEADS // GROUP) * GROUP + line // HEIGHT
    row = tl.load(bounds + 2 * tile).to(tl.int64) + line % HEIGHT
    is_live = row < tl.load(bounds + 2 * tile + 1)
    column = tl.arange(0, WIDTH)[None, :]
    in_packed = packed + (row * HEADS + head) * WIDTH + column
    in_tiles = tiles + ((tile * HEADS + head) * HEIGHT + line % HEIGHT) * WIDTH + column
    if LOAD:
        tl.store(in_tiles, tl.load(in_packed, mask=is_live, other=0))
    else:
        tl.store(in_packed, tl.load(in_tiles, mask=is_live), mask=is_live)


def move_tiles(
    packed: torch.Tensor,
    tiles: torch.Tensor,
    cu: torch.Tensor,
    *,
    load: bool,
    group: int,
    warps: int,
) -> None:
    """Copies `packed[T, H, D]` to `tiles[N, H, h, D]` or back, `group` heads per program.

    `h`, `D` and `group` are powers of two, and `group` divides `H`.
    """
    num_tiles, heads, height, width = tiles.shape
    sequences = len(cu) - 1
    bounds = torch.empty(2 * num_tiles, dtype=torch.int32, device=cu.device)
    _plan_tiles[(num_tiles,)](cu, bounds, sequences, height, triton.next_power_of_2(sequences))
    _copy_tiles[(num_tiles * heads // group,)](
        packed, tiles, bounds, heads, height, width, group, load, num_warps=warps
    )
