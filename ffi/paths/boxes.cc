#include "paths/boxes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "paths/tuning.h"

namespace jax_tiles {
namespace {

constexpr int64_t kMiB = 1 << 20;

int64_t tiles_bytes(const BoxJob& job) { return job.boxes.count.value() * job.tile_bytes; }
int64_t row_pitch(const BoxJob& job, BoxJob::Side side) { return job.inner_size[side] * job.unit; }

// What the tiles' edges on the inner axis are multiples of, in bytes.
int edge_alignment(const BoxJob& job) { return job.snap ? 16 : common_alignment(job.unit); }

// How many cells of `step` a span of `length` can touch, if it starts at a multiple of `grid`.
int64_t reach(int64_t length, int64_t step, int64_t grid, int64_t size, Mode mode) {
  const int64_t seam = mode == Mode::kWrap && step > 1;
  return std::min((step - std::gcd(grid, step) + length - 1) / step + 1 + seam,
                  ceil_div(size, step));
}

Cells make_cells(const BoxJob& job, int width, int rows, int row_axis, bool sparse) {
  Cells cells{};
  cells.width = width;
  cells.rows = rows;
  cells.row_axis = row_axis;
  cells.sparse = sparse;
  cells.unit = Divider64(job.unit);
  cells.inner_width = Divider64(width);
  cells.row_height = Divider64(rows);
  if (row_axis >= 0) {
    cells.row_stride = job.outer[row_axis].stride[BoxJob::kArray];
    cells.tile_row_stride = job.outer[row_axis].tile_stride;
  }
  cells.per_item = sparse ? job.boxes.count.value() : 1;
  const auto count = [&](int slot, bool tiled, int64_t length, int64_t step, int64_t grid,
                         int64_t size) {
    const int64_t across =
        sparse && tiled ? reach(length, step, grid, size, job.boxes.mode) : ceil_div(size, step);
    cells.across[slot] = Divider64(across);
    cells.per_item *= across;
  };
  count(0, true, job.row_bytes, width, job.unit, row_pitch(job, BoxJob::kArray));
  for (int a = 0; a < job.outer_rank; ++a) {
    const BoxJob::OuterAxis& axis = job.outer[a];
    count(a + 1, axis.tiled >= 0, axis.tile.value(), a == row_axis ? rows : 1, 1,
          axis.size[BoxJob::kArray]);
  }
  return cells;
}

// The mean number of cells that a tile touches.
double cells_per_tile(const BoxJob& job, int width, int rows, int row_axis) {
  const auto touched = [](double length, double step, double grid) {
    return (length + step - grid) / step;
  };
  double cells = touched(job.row_bytes, width, std::gcd<int64_t>(job.unit, width)) *
                 static_cast<double>(job.rows.value());
  if (row_axis >= 0) {
    const BoxJob::OuterAxis& axis = job.outer[row_axis];
    const int64_t height = axis.tile.value();
    cells *= (axis.tiled >= 0 ? touched(height, rows, 1) : ceil_div(height, rows)) / height;
  }
  return cells;
}

// Enough slices to occupy a large GPU, within the bound on scratch memory.
int choose_slices(const BoxJob& job, const CellPath& path) {
  constexpr int kMinPiecesPerSlice = 16;
  const Cells& cells = path.cells;
  const int64_t owners = cells.per_item * job.batch.items;
  const double pieces =
      job.boxes.count.value() * cells_per_tile(job, cells.width, cells.rows, cells.row_axis);
  const int64_t scratch = job.batch.source_items * tiles_bytes(job) / 20 + kMiB / 2;
  const int64_t slices =
      std::min({tune("JT_SLICE_OWNERS", 4096) / owners,
                static_cast<int64_t>(pieces / cells.per_item / kMinPiecesPerSlice),
                scratch / (job.batch.items * path.slice_elements * job.number.sum_bytes())});
  return slices < 4 ? 1 : slices;
}

// Without a plan, each of `scans` owners or blocks reads `tiles` offsets.
bool scanning_is_cheaper(double scans, int64_t tiles, double bytes) {
  return tiles <= 64 ||
         (tiles <= tune("JT_SCAN_TILES", 1024) && scans * tiles <= 2e6 + bytes / 128);
}

// Whether visiting tiles in the array's order saves more than planning costs. It does where
// neighbours share sectors or cache lines, or read the same data.
bool order_pays(const BoxJob& job) {
  const int64_t forced = tune("JT_ORDER", -1);
  if (forced >= 0) return forced;
  const int64_t moved = tiles_bytes(job), array = job.array_bytes[BoxJob::kArray];
  if (moved * job.batch.items < 32 * kMiB || array < 16 * kMiB || 2 * moved < array) return false;
  if (job.tile_bytes < 512) return false;
  const bool overlapping = job.gather && moved > array + array / 4;
  const bool narrow = job.row_bytes < 128 || (job.row_bytes < 512 && job.row_bytes % 64 != 0);
  return overlapping || narrow;
}

}  // namespace

Boxes make_boxes(Sizes sizes, Sizes shape, Sizes axes, int64_t count, Mode mode) {
  Boxes boxes{};
  boxes.rank = axes.size();
  boxes.mode = mode;
  boxes.count = Divider64(count);
  boxes.plan_words = plan_words(count, boxes.rank);
  double bins = 1;
  for (int column = 0; column < boxes.rank; ++column) {
    const int d = std::ranges::count_if(axes, [&](int64_t axis) { return axis > axes[column]; });
    const int64_t tile = shape[column];
    const int64_t across =
        tile == 0 ? 1 : std::max<int64_t>(ceil_div(sizes[column] + tile - 1, tile), 1);
    boxes.axis[d] = {Divider64(tile), sizes[column], across, column};
    bins *= across;
  }
  constexpr double kMostBuckets = kMaxPlanGroups * kMaxGroupBuckets;
  boxes.hashed = bins > std::min(2.0 * count, kMostBuckets);
  // An odd count, in an irrational ratio to the tiles', is unlikely to divide a regular stride.
  const int64_t spread = static_cast<int64_t>(std::min(1.618 * count, kMostBuckets - 1001)) | 1;
  boxes.buckets = Divider64(boxes.hashed ? spread : static_cast<int64_t>(bins));
  return boxes;
}

void set_geometry(BoxJob& job, Sizes array, Sizes source, int64_t element_bytes, Sizes axes,
                  Sizes shape, int64_t count, Mode mode) {
  std::vector<int64_t> sizes;
  for (const int64_t axis : axes) sizes.push_back(array[axis]);
  job.boxes = make_boxes(sizes, shape, axes, count, mode);

  int64_t stride[2] = {element_bytes, element_bytes}, tile_stride = element_bytes, rows = 1;
  int tiled = 0;
  job.outer_rank = 0;
  for (int axis = array.size() - 1; axis >= 0; --axis) {
    const bool is_tiled = std::ranges::find(axes, axis) != axes.end();
    const int64_t size[2] = {array[axis], source[axis]};
    const int64_t tile = is_tiled ? job.boxes.axis[tiled].tile.value() : size[0];
    if (tiled == 0) {
      if (is_tiled) {
        job.unit = tile_stride;
        job.row_bytes = tile * job.unit;
        std::ranges::copy(size, job.inner_size);
      }
    } else if (!is_tiled && job.outer_rank > 0 && job.outer[job.outer_rank - 1].tiled < 0) {
      BoxJob::OuterAxis& carried = job.outer[job.outer_rank - 1];
      carried.size[0] = carried.size[1] = carried.size[0] * tile;
      carried.tile = Divider64(carried.size[0]);
    } else if (is_tiled || tile != 1) {
      job.outer[job.outer_rank++] = {Divider64(tile),
                                     {size[0], size[1]},
                                     {stride[0], stride[1]},
                                     tile_stride,
                                     is_tiled ? tiled : -1};
    }
    if (tiled > 0) rows *= tile;
    tiled += is_tiled;
    stride[0] *= size[0];
    stride[1] *= size[1];
    tile_stride *= tile;
  }
  job.rows = Divider64(rows);
  job.tile_bytes = tile_stride;
  std::ranges::copy(stride, job.array_bytes);
}

int alignment(const BoxJob& job) {
  return common_alignment(address_of(job.dst), address_of(job.src.data), edge_alignment(job));
}

void accept_alignment_promise(BoxJob& job) {
  // Edge moves far tiles off the grid of vectors. In a new array, the ends of a tile that broke the
  // promise would be left unwritten.
  if (job.add || job.fresh || job.boxes.mode == Mode::kEdge) return;
  const int rows = common_alignment(job.row_bytes, row_pitch(job, BoxJob::kArray),
                                    row_pitch(job, BoxJob::kCopySource));
  if (rows == 16) job.snap = 15;
}

CopyPath choose_copy(const BoxJob& job) {
  const int edges = job.gather ? common_alignment(job.row_bytes) : edge_alignment(job);
  const int64_t moved = job.batch.items * tiles_bytes(job);
  const bool rereads = job.gather && moved > job.src.size && moved > 32 * kMiB;
  return {tile_runs(job.tiles() * job.rows.value(), 1, job.row_bytes,
                    common_alignment(address_of(job.dst), edges)),
          grain_for(alignment(job)), static_cast<bool>(tune("JT_STREAM", rereads))};
}

CellPath choose_cells(const BoxJob& job, int vectors) {
  // A row that can start inside a vector needs one more of them.
  const int64_t pitch = row_pitch(job, BoxJob::kArray);
  const bool shifting = pitch % kVectorBytes != 0 && (job.outer_rank > 0 || job.batch.items > 1);
  // Costs are in units of one piece's work.
  const double owner_cost = 3, sparse_owner_cost = job.fresh ? 12 : 5;

  CellPath best{};
  double least_cost = INFINITY;
  for (int row_axis = std::min(0, job.outer_rank - 1); row_axis < job.outer_rank; ++row_axis) {
    const int64_t height = row_axis < 0 ? 1 : job.outer[row_axis].size[BoxJob::kArray];
    for (int bits = std::countr_zero(unsigned(vectors)); bits >= int{shifting}; --bits) {
      if (const int64_t forced = tune("JT_CELL_BITS", -1);
          forced >= 0 && row_axis >= 0 && bits != forced)
        continue;
      const int width = ((1 << bits) - shifting) * kVectorBytes;
      const int rows = std::min<int64_t>(vectors >> bits, height);
      const double pieces = job.boxes.count.value() * cells_per_tile(job, width, rows, row_axis);
      // Memory is slow in short stretches, and far rows share no page.
      const double penalty =
          (1 + 48.0 / std::min<int64_t>(width, pitch)) * (1 + 0.1 * (row_axis > 0));
      for (const bool sparse : {false, true}) {
        const Cells cells = make_cells(job, width, rows, row_axis, sparse);
        const double cost =
            (cells.per_item * (sparse ? sparse_owner_cost : owner_cost) + pieces) * penalty;
        if (cost < least_cost) {
          least_cost = cost;
          best = {cells, bits, 1, 0};
        }
      }
    }
  }
  return best;
}

CellPath choose_warp_cells(const BoxJob& job) {
  if (!job.add) return choose_cells(job, 32 * kZeroingVectorsPerLane);
  CellPath path = choose_cells(job, 32 * vectors_per_lane(job.number.bytes));
  path.slice_elements = job.array_bytes[BoxJob::kArray] / job.number.bytes;
  // The spare vector lets a batch item's partial sums start at any element of one.
  path.slice_elements = round_up(path.slice_elements, kVectorBytes) + kVectorBytes;
  if (!path.cells.sparse) path.slices = choose_slices(job, path);
  return path;
}

bool zeroes_by_cell(const BoxJob& job, const CellPath& path) {
  if (job.add) return !path.cells.sparse;
  return !path.cells.sparse && job.tile_bytes >= kLeastTileToZeroAround &&
         job.boxes.count.value() <= kMaxPlannedTiles &&
         4 * tiles_bytes(job) >= job.array_bytes[BoxJob::kArray];
}

bool wants_plan(const BoxJob& job) {
  const int64_t count = job.boxes.count.value();
  if (count > kMaxPlannedTiles) return false;
  const double bytes = static_cast<double>(job.batch.items) * tiles_bytes(job);
  if (job.add || job.fresh) {
    const CellPath path = choose_warp_cells(job);
    const double owners = static_cast<double>(path.cells.per_item) * job.batch.items * path.slices;
    const bool cheap = scanning_is_cheaper(owners, ceil_div(count, path.slices), bytes);
    if (job.add) return !cheap;
    if (!cheap && zeroes_by_cell(job, path)) return true;
  }
  if (job.ordered) {
    const int64_t scans = job.tiles() + choose_copy(job).tiling.blocks();
    // A block's threads share its scans, which makes them an eighth as dear as a warp's.
    if (!scanning_is_cheaper(scans / 8.0, count, bytes)) return true;
  }
  return count > 64 && order_pays(job);
}

}  // namespace jax_tiles
