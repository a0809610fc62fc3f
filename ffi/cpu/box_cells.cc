#include "cpu/box_cells.h"

#include <algorithm>

#include "cpu/box_plan.h"

namespace jax_tiles::cpu {
namespace {

struct Contribution {
  Piece piece;
  Tile tile;
};

using Contributions = std::vector<Contribution>;

// Lists what touches a cell. Returns false if an earlier tile's owner has the cell.
bool list_contributions(const BoxJob& job, const Cells& cells, Cell cell, Contributions& found) {
  const Boxes& boxes = job.boxes;
  const TileList list = boxes.list(cell.item.index);
  if (cells.sparse) {
    // Looking backwards from the sponsor sends the owners of a pile home in linear time.
    const int first = boxes.bucket_positions(list, list.at(cell.sponsor)).begin;
    for (int position = cell.sponsor - 1; position >= first; --position) {
      if (touches(job, cell, list.at(position))) return false;
    }
  }
  found.clear();
  const auto region = [&](int d) { return cell.region[d]; };
  do {
    for (int index = 0, stretches = boxes.stretches_near(region); index < stretches; ++index) {
      const Stretch stretch = boxes.stretch_near(list, region, index);
      for (int step = 0; step < stretch.count; ++step) {
        const int position = boxes.position(stretch.first, step);
        const Tile tile = list.at(position);
        Piece piece;
        if (!cut_piece(job, cells, cell, tile, piece) || !boxes.belongs(tile, stretch.bins))
          continue;
        if (cells.sparse && position < cell.sponsor) return false;
        found.push_back({piece, tile});
      }
    }
  } while (boxes.mode == Mode::kWrap && next_image(job, cell));
  return true;
}

std::byte* row_of(const BoxJob& job, const Cells& cells, const Cell& cell, int row) {
  return job.dst + cell.item.result * job.array_bytes[BoxJob::kArray] + cell.dst_at +
         row * cells.row_stride;
}

// Calls `visit(row, bytes, covered)` for stretches that together make up `rows` of the cell.
template <class Visit>
void for_each_stretch(const Cell& cell, Interval rows, const Contributions& found, Visit visit) {
  std::vector<Piece> pieces;
  for (const Contribution& contribution : found) pieces.push_back(contribution.piece);
  std::ranges::sort(pieces, {}, &Piece::begin);
  for (int row = rows.begin; row < rows.end; ++row) {
    Interval covered{};
    for (const Piece& piece : pieces) {
      if (row < piece.row_begin || row >= piece.row_end) continue;
      if (piece.begin > covered.end) {
        visit(row, covered, true);
        visit(row, Interval{covered.end, piece.begin}, false);
        covered.begin = piece.begin;
      }
      covered.end = std::max<int64_t>(covered.end, piece.end);
    }
    visit(row, covered, true);
    visit(row, Interval{covered.end, cell.width}, false);
  }
}

template <class Format>
void add_cell(const BoxJob& job, const Cells& cells, const Cell& cell, const Contributions& found,
              Format format) {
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
    for (const auto& [piece, tile] : found) {
      rows = {std::min<int64_t>(rows.begin, piece.row_begin),
              std::max<int64_t>(rows.end, piece.row_end)};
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

  for (const auto& [piece, tile] : found) {
    const bool folds = job.boxes.mode == Mode::kEdge && overhangs(job, cell, tile);
    for (int row = piece.row_begin; row < piece.row_end; ++row) {
      add_elements(sums(row) + piece.begin / kBytes,
                   job.src.data + (piece.src + row * cells.tile_row_stride + piece.begin),
                   (piece.end - piece.begin) / kBytes, format);
      for (int byte = piece.begin; folds && byte < piece.end; byte += kBytes) {
        sums(row)[byte / kBytes] += sum_overhang(job, cells, cell, tile, piece, row, byte, format);
      }
    }
  }

  for (const auto& [row, first, count] : covered) {
    std::transform(sums(row) + first, sums(row) + first + count, stored(row) + first,
                   [&](Sum sum) { return format.narrow(sum); });
  }
}

}  // namespace

Work cell_work(const BoxJob& unplanned, const Cells& cells) {
  const auto planned = plan_boxes(unplanned);
  const int64_t owners = cells.per_item * unplanned.batch.items;
  const double bytes =
      static_cast<double>(unplanned.tiles()) * unplanned.tile_bytes + 256.0 * owners;
  return divide(owners, bytes, [=](Interval numbers) {
    const BoxJob& job = planned->job;
    Contributions found;
    for (int64_t number = numbers.begin; number < numbers.end; ++number) {
      Cell cell;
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
