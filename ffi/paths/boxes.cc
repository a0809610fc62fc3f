#include "paths/boxes.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "paths/tuning.h"

namespace jax_tiles {
namespace {

constexpr int64_t kMiB = 1 << 20;

int64_t tiles_bytes(const BoxJob& job) { return job.boxes.count.value() * job.tile_bytes; }

// The expected number of pairs of a tile and a cell that it touches.
double count_pieces(const BoxJob& job, const CellShape& shape) {
  double pieces = job.tiles();
  for (int d = 0; d < job.boxes.rank; ++d) {
    const auto& axis = job.boxes.axis[d];
    const int64_t grid = d == 0 ? job.unit : 1, step = shape.step(d);
    const double reach = axis.tile.value() * grid + step - std::gcd(grid, step);
    pieces *= std::min<double>(reach / step, ceil_div(axis.size[kArray] * grid, step));
  }
  return pieces;
}

// Enough slices to occupy a large GPU, within the bound on scratch memory.
int choose_slices(const BoxJob& job, const CellPath& path) {
  constexpr int kMinPiecesPerSlice = 16;
  const int64_t owners = path.shape.owners(job);
  const int64_t scratch = job.batch.items * tiles_bytes(job) / 20 + kMiB / 2;
  const int64_t slices =
      std::min({tune("JT_SLICE_OWNERS", 3072) / owners,
                static_cast<int64_t>(count_pieces(job, path.shape) / owners / kMinPiecesPerSlice),
                scratch / (job.batch.items * path.slice_elements * job.number.sum_bytes())});
  return slices < 4 ? 1 : slices;
}

// Without a plan, each of `scans` warps reads `tiles` offsets.
bool scanning_is_cheaper(double scans, int64_t tiles, double bytes) {
  return tiles <= 64 || (tiles <= tune("JT_SCAN_TILES", 1024) &&
                         scans * tiles <= 2e6 + bytes / tune("JT_SCAN_BYTES", 128));
}

// Whether a tile is likely to have another right beside it.
bool has_neighbours(const BoxJob& job) {
  return 2 * tiles_bytes(job) >= job.array_bytes[kArray] &&
         2 * job.row_bytes <= row_pitch(job, kArray);
}

// Whether visiting tiles in the array's order saves more than planning costs. It does where
// neighbours share sectors or cache lines, or read the same data.
bool order_pays(const BoxJob& job) {
  const int64_t forced = tune("JT_ORDER", -1);
  if (forced >= 0) return forced;
  const int64_t moved = tiles_bytes(job), array = job.array_bytes[kArray];
  if (moved * job.batch.items < 32 * kMiB || array < 16 * kMiB || 2 * moved < array) return false;
  if (job.tile_bytes < 512) return false;
  const bool whole_lines = job.row_bytes % 128 == 0;
  if (!job.gather) return has_neighbours(job) && job.row_bytes < 1024 && !whole_lines;
  // In bytes' worth of time. A row on its own wastes about one 64-byte access.
  const double wasted =
      moved * (whole_lines ? 1 : 1 + 60.0 / job.row_bytes) - std::min(moved, array);
  const double planning = 21e6 + job.boxes.count.value() * (job.tile_bytes % 32 ? 700.0 : 150.0);
  return wasted * job.batch.items > 2.4 * planning;
}

}  // namespace

CopyPath choose_copy(const BoxJob& job) {
  const int edges = job.gather ? common_alignment(job.row_bytes) : edge_alignment(job);
  const int64_t moved = job.batch.items * tiles_bytes(job);
  const bool rereads =
      job.gather && moved > 4 * job.batch.items * job.array_bytes[kArray] && moved > 32 * kMiB;
  // A load's tiles would be written in parts that end within sectors, which costs more than it
  // saves.
  const bool pairs = job.plan.words && job.rows.value() > 1 && job.row_bytes < 512 &&
                     (job.row_bytes % 32 == 0) == job.gather;
  const int group_bits = tune("JT_GROUP", pairs);
  RunTiling tiling =
      tile_runs(round_up(job.tiles(), 1 << group_bits) * job.rows.value(), 1, job.row_bytes,
                common_alignment(address_of(job.dst), edges),
                tune("JT_BLOCK", job.ordered ? searching_block_bytes(grain_for(alignment(job)))
                                             : kCopyBlockBytes));
  tiling.runs_per_block = std::max(tiling.runs_per_block >> group_bits, 1) << group_bits;
  return {tiling, group_bits, grain_for(alignment(job)),
          static_cast<bool>(tune("JT_STREAM", rereads)),
          tune("JT_EDGES",
               !job.gather && moved > 4 * kMiB && !(job.plan.words && has_neighbours(job))) != 0};
}

CellPath choose_cells(const BoxJob& job, int vectors) {
  const int64_t pitch = row_pitch(job, kArray);
  const bool shifting = pitch % kVectorBytes != 0 && (job.boxes.rank > 1 || job.batch.items > 1);
  // Costs are in units of one piece's work.
  const double owner_cost = 3, sparse_owner_cost = job.fresh ? 12 : 5;

  CellPath best{};
  double least_cost = INFINITY;
  for (int row_axis = job.boxes.rank > 1; row_axis < job.boxes.rank; ++row_axis) {
    const int64_t height = row_axis == 0 ? 1 : job.boxes.axis[row_axis].size[kArray];
    for (int bits = std::countr_zero(unsigned(vectors)); bits >= int{shifting}; --bits) {
      if (const int64_t forced = tune("JT_CELL_BITS", -1);
          forced >= 0 && row_axis > 0 && bits != forced)
        continue;
      // A row that can start inside a vector needs one more of them.
      const int width = ((1 << bits) - shifting) * kVectorBytes;
      CellShape shape{width, static_cast<int>(std::min<int64_t>(vectors >> bits, height)), row_axis,
                      false};
      // Memory is slow in short stretches, and far rows share no page.
      const double penalty =
          (1 + 48.0 / std::min<int64_t>(width, pitch)) * (row_axis > 1 ? 1.1 : 1);
      for (const bool sparse : {false, true}) {
        shape.sparse = sparse;
        const double cost =
            penalty * (shape.owners(job) * (sparse ? sparse_owner_cost : owner_cost) +
                       count_pieces(job, shape));
        if (cost < least_cost) {
          least_cost = cost;
          best = {shape, bits, shifting, 1, 0, false};
        }
      }
    }
  }
  return best;
}

CellPath choose_warp_cells(const BoxJob& job) {
  // A larger cell spreads the cost of its search. But its pieces should fit in one list, and there
  // should be so many cells that none holds up the end.
  const int64_t moved = job.batch.items * tiles_bytes(job),
                array = job.batch.items * job.array_bytes[kArray];
  const int64_t least_owners =
      job.add ? std::max<int64_t>((moved + 2 * std::min(moved, array)) / tune("JT_TRAFFIC", 20000),
                                  16384)
              : 2048;
  const int chunk = 32 * (job.add ? vectors_per_lane(job.number.bytes) : 4);
  CellPath path = choose_cells(job, chunk);
  for (int vectors = 2 * chunk; vectors <= (job.add ? 8 : 32) * chunk; vectors *= 2) {
    const CellPath larger = choose_cells(job, vectors);
    const int64_t owners = larger.shape.owners(job);
    if (owners < least_owners || owners >= path.shape.owners(job) ||
        count_pieces(job, larger.shape) > 24.0 * owners)
      break;
    path = larger;
  }
  if (!job.add) return path;
  // The spare vector lets a batch item's partial sums start at any element of one.
  path.slice_elements =
      round_up(job.array_bytes[kArray] / job.number.bytes, kVectorBytes) + kVectorBytes;
  if (!path.shape.sparse) path.slices = choose_slices(job, path);
  // Under a deep sum, `dst` would leave the cache again before its turn.
  path.prefetches = !job.fresh && path.slices == 1 && (path.shifting || moved <= 2 * array);
  return path;
}

bool zeroes_by_cell(const BoxJob& job, const CellPath& path) {
  if (job.add) return !path.shape.sparse;
  return !path.shape.sparse && job.tile_bytes >= kLeastTileToZeroAround &&
         job.boxes.count.value() <= kMaxPlannedTiles &&
         4 * tiles_bytes(job) >= job.array_bytes[kArray];
}

bool wants_plan(const BoxJob& job) {
  const int64_t count = job.boxes.count.value();
  if (count > kMaxPlannedTiles) return false;
  const double bytes = static_cast<double>(job.batch.items) * tiles_bytes(job);
  if (job.add || job.fresh) {
    const CellPath path = choose_warp_cells(job);
    const double owners = static_cast<double>(path.shape.owners(job)) * path.slices;
    const bool cheap = scanning_is_cheaper(owners, ceil_div(count, path.slices), bytes);
    if (job.add) return !cheap;
    if (!cheap && zeroes_by_cell(job, path)) return true;
  }
  if (job.ordered) {
    // A tile scans only the later ones.
    const int64_t scans = job.tiles() + choose_copy(job).tiling.blocks();
    if (!scanning_is_cheaper(scans / 2.0, count, bytes)) return true;
  }
  return count > 64 && order_pays(job);
}

}  // namespace jax_tiles
