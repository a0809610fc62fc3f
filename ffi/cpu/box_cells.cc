#include "cpu/box_cells.h"

#include <algorithm>

#include "cpu/box_plan.h"

namespace jax_tiles::cpu {
namespace {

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

std::byte* row_of(const BoxJob& job, const AnyCells& cells, const AnyCell& cell, int row) {
  return job.dst + cell.dst_at + row * cells.row_stride;
}

// Calls `visit(row, bytes, covered)` for stretches that together make up `rows` of the cell.
template <class Visit>
void for_each_stretch(const AnyCell& cell, Interval rows, const Contributions& found, Visit visit) {
  std::vector<Piece> pieces;
  for (const Contribution& contribution : found) pieces.push_back(contribution.piece);
  std::ranges::sort(pieces, {}, [](const Piece& piece) { return piece.bytes.begin; });
  for (int row = rows.begin; row < rows.end; ++row) {
    Interval covered{};
    for (const Piece& piece : pieces) {
      if (row < piece.rows.begin || row >= piece.rows.end) continue;
      if (piece.bytes.begin > covered.end) {
        visit(row, covered, true);
        visit(row, Interval{covered.end, piece.bytes.begin}, false);
        covered.begin = piece.bytes.begin;
      }
      covered.end = std::max<int64_t>(covered.end, piece.bytes.end);
    }
    visit(row, covered, true);
    visit(row, Interval{covered.end, cell.width}, false);
  }
}

template <class Format>
void add_cell(const BoxJob& job, const AnyCells& cells, const AnyCell& cell,
              const Contributions& found, Format format) {
  using Stored = typename Format::Stored;
  using Sum = typename Format::Sum;
  constexpr int kBytes = sizeof(Stored);
  constexpr bool kWidens = !std::is_same_v<Stored, Sum>;
  Sum wide[kWidens ? kCellVectors * kVectorBytes / kBytes : 1];
  const auto stored = [&](int row) {
    return reinterpret_cast<Stored*>(row_of(job, cells, cell, row));
  };
  const auto sums = [&](int row) {
    if constexpr (kWidens) {
      return wide + row * cell.width / kBytes;
    } else {
      return stored(row);
    }
  };

  if (job.fresh) {
    for (int row = 0; row < cell.rows; ++row) std::memset(stored(row), 0, cell.width);
  }
  // Only what a tile covers is widened and narrowed, so the rest keeps its bits.
  struct Covered {
    int row;
    int64_t first, count;
  };
  std::vector<Covered> covered;
  if constexpr (kWidens) {
    Interval rows{cell.rows, 0};
    for (const auto& [piece, position] : found) {
      rows = {std::min<int64_t>(rows.begin, piece.rows.begin),
              std::max<int64_t>(rows.end, piece.rows.end)};
    }
    for_each_stretch(cell, rows, found, [&](int row, Interval bytes, bool is_covered) {
      if (is_covered && !bytes.empty())
        covered.push_back({row, bytes.begin / kBytes, bytes.size() / kBytes});
    });
  }
  for (const auto& [row, first, count] : covered) {
    std::transform(stored(row) + first, stored(row) + first + count, sums(row) + first,
                   [&](Stored value) { return format.widen(value); });
  }

  for (const auto& [piece, position] : found) {
    const auto box = job.list(cell.item).box(job.list(cell.item).at(position));
    const bool folds = overhangs(job.boxes, cell, box);
    for (int row = piece.rows.begin; row < piece.rows.end; ++row) {
      add_elements(sums(row) + piece.bytes.begin / kBytes,
                   job.src.data + (piece.src + row * cells.tile_row_stride + piece.bytes.begin),
                   (piece.bytes.end - piece.bytes.begin) / kBytes, format);
      for (int byte = piece.bytes.begin; folds && byte < piece.bytes.end; byte += kBytes) {
        sums(row)[byte / kBytes] +=
            sum_overhang(job, cells, cell, box, piece.src, row, byte, format);
      }
    }
  }

  for (const auto& [row, first, count] : covered) {
    std::transform(sums(row) + first, sums(row) + first + count, stored(row) + first,
                   [&](Sum sum) { return format.narrow(sum); });
  }
}

}  // namespace

Work cell_work(const BoxJob& unplanned, const CellShape& shape) {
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
      if (!find_cell(job, cells, number, cell) || !list_contributions(job, cells, cell, found))
        continue;
      if (job.add) {
        with_format(job.number, [&](auto format) { add_cell(job, cells, cell, found, format); });
        continue;
      }
      for_each_stretch(cell, {0, cell.rows}, found, [&](int row, Interval bytes, bool covered) {
        if (!covered) std::memset(row_of(job, cells, cell, row) + bytes.begin, 0, bytes.size());
      });
    }
  });
}

}  // namespace jax_tiles::cpu
