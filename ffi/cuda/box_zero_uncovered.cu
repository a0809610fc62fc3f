// Zeroes a new array where no tile lands.
#include "cuda/cell_owner.cuh"
#include "cuda/zero.cuh"
#include "geometry/box_order.h"
#include "paths/tuning.h"

namespace jax_tiles::gpu {

// Each lane sweeps one row of the cell, or a part of a long one. Pieces that do not fit in the list
// are zeroed too, which is harmless, since the tiles are stored afterwards.
template <int Rank>
__global__ void __launch_bounds__(kCellThreads)
    box_zero_uncovered(const __grid_constant__ CellLaunch<Rank> launch,
                       const __grid_constant__ BoxJobOf<Rank> job) {
  __shared__ CellState<Rank> states[kCellWarps];
  const CellOwner<Rank> owner(job, launch, states);
  if (!owner.claim()) return;
  owner.list_pieces(true);
  const Cell<Rank>& cell = owner.state.cell;
  const PieceList& list = owner.state.list;

  constexpr int kPartBytes = 2048;
  const int parts = (cell.width + kPartBytes - 1) / kPartBytes;
  JAX_TILES_ROLLED
  for (int first = 0; first < cell.rows * parts; first += 32) {
    const int row = (first + owner.lane) / parts, part = (first + owner.lane) % parts;
    Bytes left = Bytes{part, part + 1} * kPartBytes & Bytes{0, row < cell.rows ? cell.width : 0};
    JAX_TILES_ROLLED
    while (__any_sync(kAllLanes, !left.empty())) {
      Visible<int> bare{left, left.end};
      for (int p = 0; p < list.count; ++p) {
        if (list.outline[p].rows.contains(row)) bare.hide(list.outline[p].bytes);
      }
      left.begin = bare.resume;
      // Whole sectors are written faster than parts of them.
      const Interval gap = Interval{bare.bytes.begin, bare.bytes.end} + owner.offset({row, 0});
      zero_together(job.dst, gap.empty()
                                 ? gap
                                 : Interval{gap.begin & -kSectorBytes,
                                            min_of(round_up(gap.end, kSectorBytes),
                                                   job.batch.items * job.array_bytes[kArray])});
    }
  }
}

void zero_uncovered(Stream stream, const BoxJob& any_job, const CellPath& path) {
  with_compact<4>(any_job, path.shape.owners(any_job), [&]<int Rank>(const BoxJobOf<Rank>& job) {
    const CellLaunch<Rank> cells(job, path);
    launch(stream, box_zero_uncovered<Rank>, cells.grid(), cells, job);
  });
}

}  // namespace jax_tiles::gpu
