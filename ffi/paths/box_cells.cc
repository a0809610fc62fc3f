#include "paths/box_cells.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "paths/tuning.h"

namespace jax_tiles {
namespace {

constexpr int kLeastPiecesPerSlice = 16;
// With fewer owners, or more bytes for each, the last of them hold up the end.
constexpr int kLeastAddOwners = 16384, kMostOwnerBytes = 20000;
// A mean at which a cell's pieces nearly always fit in one list.
constexpr double kMostMeanPieces = 24;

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

// A cell holds up to `vectors` vectors, a power of two. It has one row, or room for `least_rows`.
CellPath choose_shape(const BoxJob& job, int vectors, int least_rows) {
  const int64_t pitch = row_pitch(job, kArray);
  // Costs are in units of one piece's work. A sparse new array must be zeroed first.
  const double owner_cost = 3, sparse_owner_cost = job.fresh ? 12 : 5;

  CellPath best{};
  double least_cost = INFINITY;
  for (int row_axis = job.boxes.rank > 1; row_axis < job.boxes.rank; ++row_axis) {
    const int64_t height = row_axis == 0 ? 1 : job.boxes.axis[row_axis].size[kArray];
    for (int bits = std::countr_zero(unsigned(vectors)); bits >= 0; --bits) {
      const int width = kVectorBytes << bits;
      if (1 < vectors >> bits && vectors >> bits < least_rows && height > 1) continue;
      const int rows = std::min<int64_t>(vectors >> bits, height);
      // Memory is slow in short stretches, and far rows share no page.
      const double penalty =
          (1 + 48.0 / std::min<int64_t>(width, pitch)) * (row_axis > 1 ? 1.1 : 1);
      const double pieces = count_pieces(job, {width, rows, row_axis, false});
      for (const bool sparse : {false, true}) {
        const CellShape shape{width, rows, row_axis, sparse};
        const double cost =
            penalty * (shape.owners(job) * (sparse ? sparse_owner_cost : owner_cost) + pieces);
        if (cost < least_cost) {
          least_cost = cost;
          best = {shape};
        }
      }
    }
  }
  return best;
}

// A larger cell spreads the cost of its search. Starting from `vectors`, doubles it while that
// pays.
CellPath grow_cells(const BoxJob& job, int vectors, int most_vectors, int64_t least_owners,
                    int least_rows = 1) {
  CellPath path = choose_shape(job, vectors, least_rows);
  while ((vectors *= 2) <= most_vectors && path.shape.owners(job) > least_owners) {
    const CellPath larger = choose_shape(job, vectors, least_rows);
    const int64_t owners = larger.shape.owners(job);
    const bool fewer = least_owners <= owners && owners < path.shape.owners(job);
    if (!fewer || count_pieces(job, larger.shape) > kMostMeanPieces * owners) break;
    path = larger;
  }
  return path;
}

// With few cells and many pieces in each, a job is as slow as its busiest warp. Each sharer repeats
// the search, so they must have been idle, or have wide pieces to load: then 20 to 25% faster.
bool sharing_pays(const BoxJob& job, const CellShape& shape) {
  const int64_t owners = shape.owners(job);
  const double pieces = count_pieces(job, shape) / owners;
  if (kCellWarps * owners <= kResidentWarps) return pieces > 6;
  return owners < 2 * kResidentWarps && pieces > 32 && job.row_bytes >= 2 * shape.width;
}

}  // namespace

int64_t slice_bytes(const BoxJob& job) {
  return job.batch.items * (job.array_bytes[kArray] / job.number.bytes) * job.number.sum_bytes();
}

int choose_slices(const BoxJob& job, int64_t owners, double worthwhile, int64_t spare_bytes) {
  constexpr int kLeastSlices = 4;
  if (owners > kResidentWarps / kLeastSlices) return 1;
  const int64_t scratch = job.batch.items * tiles_bytes(job) / 20 + kMiB / 2 + spare_bytes;
  const int slices =
      std::min<double>(std::min(kResidentWarps / owners, scratch / slice_bytes(job)), worthwhile);
  return slices < kLeastSlices ? 1 : slices;
}

bool goes_by_packs(const BoxJob& job) {
  return job.boxes.rank <= kLargestPackedRank && job.boxes.mode != Mode::kEdge &&
         edge_alignment(job) >= pack_bytes(job.number.bytes);
}

CellPath choose_cells(const BoxJob& job) {
  if (!job.add) return grow_cells(job, 128, 4096, 2048);
  const int64_t moved = job.batch.items * tiles_bytes(job),
                array = job.batch.items * job.array_bytes[kArray];
  const int64_t traffic = moved + 2 * std::min(moved, array);
  // Under a deep sum, more loads in flight gain more than more warps do.
  const int depth = moved > 2 * array && (goes_by_packs(job) || job.number.bytes == 4) ? 2 : 1;
  const int lane_bytes = sums_per_lane(job.number.bytes, depth) * job.number.bytes,
            chunk = 32 * lane_bytes / kVectorBytes;
  // A chunk of several rows has two columns, and at least a row for each step down them.
  const int least_rows =
      lane_bytes / 2 / (goes_by_packs(job) ? pack_bytes(job.number.bytes) : job.number.bytes);
  CellPath path =
      grow_cells(job, chunk, 8 * chunk,
                 std::max<int64_t>(traffic / kMostOwnerBytes, kLeastAddOwners), least_rows);
  const int64_t owners = path.shape.owners(job);
  if (!path.shape.sparse)
    path.slices =
        choose_slices(job, owners, count_pieces(job, path.shape) / owners / kLeastPiecesPerSlice);
  path.shared = path.slices == 1 && sharing_pays(job, path.shape);
  // Under a deep sum, `dst` would leave the cache again before its turn. Where tiles leave gaps,
  // much of it is not needed.
  path.prefetches = !job.fresh && path.slices == 1 && 4 * array <= 5 * moved && moved <= 4 * array;
  path.depth = depth;
  return path;
}

double cells_cost(const BoxJob& job, const CellPath& path, const Crowding& crowding) {
  constexpr double kLaunch = 3e6, kOwnerAxis = 47, kPieceAxis = 35, kChunk = 680,
                   kChunkBytes = 2048;
  // An element that is not in a pack, and a row that has no other beside it.
  constexpr double kByte = 0.2, kElement = 0.43, kLoneRow = 64;
  const double owners = path.shape.owners(job) * path.slices,
               pieces = count_pieces(job, path.shape);
  const double chunks =
      std::min(owners * path.shape.rows * path.shape.width / kChunkBytes, 2 * pieces);
  const double moved = job.tiles() * job.tile_bytes;
  const double work = (owners * kOwnerAxis + pieces * kPieceAxis) * compiled_rank(job) +
                      chunks * kChunk +
                      (goes_by_packs(job) ? 0 : moved / job.number.bytes * kElement);
  return kLaunch +
         work * std::max(kResidentWarps / (owners * (path.shared ? kCellWarps : 1)), 1.0) +
         (moved + 2 * crowding.touched) * kByte +
         moved / job.row_bytes * (1 - crowding.covered) * kLoneRow;
}

bool zeroes_by_cell(const BoxJob& job, const CellPath& path) {
  if (job.add) return !path.shape.sparse;
  return !path.shape.sparse && job.tile_bytes >= kLeastTileToZeroAround &&
         job.boxes.count.value() <= kMaxPlannedTiles &&
         4 * tiles_bytes(job) >= job.array_bytes[kArray];
}

}  // namespace jax_tiles
