#include "cpu/box_cells.h"

#include <cstring>
#include <vector>

#include "cpu/box_plan.h"
#include "cpu/sums.h"
#include "geometry/box_overhang.h"
#include "paths/boxes.h"

namespace jax_tiles::cpu {
namespace {

// A cell and its sums fit in the first-level cache.
constexpr int kCellVectors = 1024;

using AnyCell = Cell<kAnyRank>;
using AnyCells = Cells<kAnyRank>;

struct Contribution {
  Piece piece;
  int position;
};

using Contributions = std::vector<Contribution>;

// Lists what touches a cell. Returns false if an earlier tile's owner has the cell.
bool list_contributions(const BoxJob& job, const AnyCells& cells, AnyCell& cell,
                        Contributions& found) {
  const TileList<kAnyRank> list = job.list(cell.item);
  if (cells.sparse) {
    // Looking backwards from the sponsor sends the owners of a pile home in linear time.
    const int first = list.bucket_around(cell.sponsor).begin;
    for (int position = cell.sponsor - 1; position >= first; --position) {
      if (touches(job.boxes, cell, list.box(list.at(position)))) return false;
    }
  }
  found.clear();
  do {
    for (int index = 0; index < cells.probe.stretches; ++index) {
      const auto stretch = list.stretch_near(cell.region, cells.probe, index);
      for (int step = 0; step < stretch.count; ++step) {
        const int position = list.position(stretch.first + step);
        const Tile tile = list.at(position);
        const auto box = list.box(tile);
        if (!job.boxes.overlap(box, cell.region) || !list.belongs(box, stretch.bins)) continue;
        if (position < cell.sponsor) return false;
        found.push_back({cut_piece(job, cells, cell, tile.number, box), position});
      }
    }
  } while (next_image(job.boxes, cell.region));
  return true;
}

// Applies an action to a piece's sums, and to its values, whose rows start at `src`.
void apply_to_piece(const Piece& piece, std::byte* sums, Loop rows, int scale, const std::byte* src,
                    int64_t first_row, Action action) {
  Nest nest(piece.bytes.size());
  nest.add_outer_loop({piece.rows.size(), rows.dst_step, rows.src_step}, scale);
  const Origin at{piece.rows.begin * rows.dst_step + piece.bytes.begin * scale,
                  first_row + piece.rows.begin * rows.src_step + piece.bytes.begin};
  action.kernel_for(nest.run_bytes)(sums, src, {&at, 1}, nest, action.context);
}

template <class Format>
void add_cell(const BoxJob& job, const AnyCells& cells, const AnyCell& cell,
              const Contributions& found, Format format) {
  using Sum = typename Format::Sum;
  constexpr int kBytes = sizeof(typename Format::Stored), kScale = sizeof(Sum) / kBytes;
  Sum wide[kScale > 1 ? kCellVectors * kVectorBytes / kBytes : 1];
  std::byte* stored = job.dst + cell.dst_at;
  std::byte* sums = kScale > 1 ? reinterpret_cast<std::byte*>(wide) : stored;
  const int64_t pitch = kScale > 1 ? cell.width * kScale : cells.row_stride;
  const auto convert = [&](Action action) {
    for (const auto& [piece, position] : found) {
      apply_to_piece(piece, sums, {0, pitch, cells.row_stride}, kScale, stored, 0, action);
    }
  };

  for (int row = 0; job.fresh && row < cell.rows; ++row) {
    std::memset(stored + row * cells.row_stride, 0, cell.width);
  }
  if (kScale > 1) convert(widening(job.number));
  const TileList<kAnyRank> list = job.list(cell.item);
  const Action add = adding(job.number);
  for (const auto& [piece, position] : found) {
    apply_to_piece(piece, sums, {0, pitch, cells.tile_row_stride}, kScale, job.src.data, piece.src,
                   add);
    if (job.boxes.mode != Mode::kEdge) continue;
    const auto box = list.box(list.at(position));
    if (!overhangs(job.boxes, cell, box)) continue;
    for (int row = piece.rows.begin; row < piece.rows.end; ++row) {
      for (int byte = piece.bytes.begin; byte < piece.bytes.end; byte += kBytes) {
        reinterpret_cast<Sum*>(sums + row * pitch)[byte / kBytes] +=
            Overhang(job, cells, cell, box, piece.src, row, byte).sum(job, format, 0, 1);
      }
    }
  }
  if (kScale > 1) convert(narrowing(job.number));
}

}  // namespace

Work add_by_cell(const BoxJob& given) {
  const CellShape shape = choose_cells(given, kCellVectors).shape;
  BoxJob unplanned = given;
  if (given.fresh && shape.sparse) {
    std::memset(given.dst, 0, given.batch.items * given.array_bytes[kArray]);
    unplanned.fresh = false;
  }
  const auto planned = plan_boxes(unplanned);
  const AnyCells cells(planned->job, shape);
  const int64_t owners = shape.owners(unplanned);
  const double bytes =
      static_cast<double>(unplanned.tiles()) * unplanned.tile_bytes + 256.0 * owners;
  return divide(owners, bytes, [=](Interval numbers) {
    const BoxJob& job = planned->job;
    Contributions found;
    for (int64_t number = numbers.begin; number < numbers.end; ++number) {
      AnyCell cell;
      if (find_cell(job, cells, number, cell) && list_contributions(job, cells, cell, found)) {
        with_format(job.number, [&](auto format) { add_cell(job, cells, cell, found, format); });
      }
    }
  });
}

}  // namespace jax_tiles::cpu
