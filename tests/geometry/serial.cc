// The GPU's geometry, driven by one thread over arrays of uint32, as the kernels drive it by many.
#include <algorithm>
#include <numeric>
#include <vector>

#include "geometry/box_order.h"
#include "geometry/box_overhang.h"
#include "geometry/box_phases.h"
#include "paths/box_cells.h"

namespace jax_tiles {
namespace {

enum Operation { kLoad, kLoadWinners, kStore, kAdd };

struct Call {
  int64_t operation, mode, planned, phases, rank, columns, count;
  const int64_t *array, *axes, *shape;
  const int32_t *offsets, *extents;
  std::byte *dst, *src;
};

std::vector<int32_t> make_plan(const BoxJob& job) {
  const TileList<kAnyRank> list{job.boxes, job.plan, 0};
  const auto bucket = [&](int number) { return list.bucket(list.at(number)); };
  std::vector<int> numbers(job.boxes.count.value());
  std::iota(numbers.begin(), numbers.end(), 0);
  std::ranges::stable_sort(numbers, {}, bucket);

  std::vector<int32_t> words;
  for (const int number : numbers) {
    words.push_back(number);
    words.insert(words.end(), list.at(number).offsets, list.at(number).offsets + job.boxes.columns);
  }
  for (int b = 0; b <= job.plan.buckets.value(); ++b) {
    words.push_back(std::ranges::lower_bound(numbers, b, {}, bucket) - numbers.begin());
  }
  words.push_back(0);  // Tiles may overlap.
  return words;
}

constexpr int kSegmentBytes = 64;

void move(const BoxOperation& job, const Run& run) {
  for (int i = 0; i < run.size; ++i) {
    const bool is_read = run.begin <= i && i < run.end;
    job.dst[run.dst + i] = is_read ? job.src.data[run.src + i] : std::byte{};
  }
}

template <int Rank>
void load(const BoxJobOf<Rank>& job, Phasing phasing) {
  const Segments<IntFor<Rank>> segments(job, kSegmentBytes);
  const Phases<Rank> phases(job, job.rows.value() * segments.per_row.value(), phasing);
  for (IntFor<Rank> turn = 0; turn < phases.turns(); ++turn) {
    const Segment<Rank> segment = find_segment(job, segments, phases.part(job, turn));
    move(job, find_transfer(job, segment).run());
    if (job.boxes.mode != Mode::kFill) load_overhang<4>(job, segment, 0, 1);
  }
}

// Goes through the tiles backwards, so that a store cannot be right by its order alone.
template <int Rank>
void copy_ordered(const BoxJobOf<Rank>& job) {
  constexpr size_t kListedRivals = 4;
  const Segments<IntFor<Rank>> segments(job, kSegmentBytes);
  const IntFor<Rank> per_tile = job.rows.value() * segments.per_row.value();
  const Probe<Rank> probe = tile_probe(job);
  for (IntFor<Rank> tile = job.tiles() - 1; tile >= 0; --tile) {
    std::vector<Rival<Rank>> pool;
    const auto keep = [&](const Box<Rank>& box) {
      pool.push_back({box, static_cast<int>(pool.size()) - 1});
      return pool.size() <= kListedRivals;
    };
    const bool listed = find_rivals(job, probe, tile, {0, 1, 0, 1}, keep);
    const Rivals<Rank> rivals{pool.data(),
                              listed ? static_cast<int>(pool.size()) - 1 : kTooManyRivals};
    for (IntFor<Rank> number = tile * per_tile; number < (tile + 1) * per_tile; ++number) {
      const Segment<Rank> segment = find_segment(job, segments, number);
      for (int cursor = 0; cursor != kSegmentDone;)
        move(job, next_run(job, probe, segment, find_transfer(job, segment), rivals, cursor));
    }
  }
}

struct Found {
  int position;
  Piece piece;
};

// None if the cell belongs to an earlier tile's owner.
template <int Rank>
std::vector<Found> find_pieces(const BoxJobOf<Rank>& job, const Cells<Rank>& cells,
                               Cell<Rank> cell) {
  const TileList<Rank> list = job.list(cell.item);
  std::vector<Found> found;
  do {
    for (int index = 0; index < cells.probe.stretches; ++index) {
      const auto stretch = list.stretch_near(cell.region, cells.probe, index);
      for (int step = 0; step < stretch.count; ++step) {
        const int position = list.position(stretch.first + step);
        const Box<Rank> box = list.box(list.at(position));
        if (!job.boxes.overlap(box, cell.region) || !list.belongs(box, stretch.bins)) continue;
        if (position < cell.sponsor) return {};
        found.push_back({position, cut_piece(job, cells, cell, list.at(position).number, box)});
      }
    }
  } while (next_image(job.boxes, cell.region));
  return found;
}

template <int Rank>
void add(const BoxJobOf<Rank>& job, const CellShape& shape) {
  const Native<uint32_t> format;
  const Cells<Rank> cells(job, shape);
  for (int64_t owner = 0; owner < shape.owners(job); ++owner) {
    Cell<Rank> cell;
    if (!find_cell(job, cells, owner, cell)) continue;
    const TileList<Rank> list = job.list(cell.item);
    for (const auto& [position, piece] : find_pieces(job, cells, cell)) {
      const Box<Rank> box = list.box(list.at(position));
      for (int row = piece.rows.begin; row < piece.rows.end; ++row) {
        for (int byte = piece.bytes.begin; byte < piece.bytes.end; byte += sizeof(uint32_t)) {
          auto& sum =
              *reinterpret_cast<uint32_t*>(job.dst + cell.dst_at + row * cells.row_stride + byte);
          sum += load_widened(format, job.src, piece.src + row * cells.tile_row_stride + byte);
          if (overhangs(job.boxes, cell, box))
            sum +=
                Overhang<Rank>(job, cells, cell, box, piece.src, row, byte).sum(job, format, 0, 1);
        }
      }
    }
  }
}

}  // namespace

extern "C" void run(const Call& call) {
  BoxJob job{};
  job.dst = call.dst;
  job.src.data = call.src;
  job.gather = call.operation == kLoad || call.operation == kLoadWinners;
  job.ordered = call.operation == kLoadWinners || call.operation == kStore;
  job.add = call.operation == kAdd;
  job.number = {Number::kInteger, sizeof(uint32_t), {}};
  const Sizes array(call.array, call.rank);
  set_geometry(job, array, array, sizeof(uint32_t), Sizes(call.axes, call.columns),
               Sizes(call.shape, call.columns), call.count, static_cast<Mode>(call.mode));
  job.boxes.offsets = call.offsets;
  job.boxes.extents = call.extents;
  const std::vector<int32_t> plan = make_plan(job);
  if (call.planned) job.plan.words = plan.data();
  const Phasing phasing{static_cast<int>(call.count % job.boxes.rank), call.phases};
  with_compact(job, 0, [&](const auto& compact) {
    if (job.add) return add(compact, choose_cells(job).shape);
    job.ordered ? copy_ordered(compact) : load(compact, phasing);
  });
}

}  // namespace jax_tiles
