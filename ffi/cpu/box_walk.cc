#include "cpu/box_walk.h"

#include <algorithm>
#include <utility>

#include "cpu/box_scan.h"
#include "cpu/copies.h"

namespace jax_tiles::cpu {
namespace {

// Enough to spread the cost of calling a kernel, and few enough to stay in the first-level cache.
constexpr int kMaxListedTiles = 256;

// Fetching later tiles saves 10 to 40% where the array is far from the core, and costs up to 70%
// where it is near. Leads of 32 and 96 lines measure alike. The processor follows a long run
// itself, and a large tile would leave the cache before its turn.
constexpr int64_t kLeastPrefetchedArray = 8 << 20;
constexpr int kLeadLines = 32, kMaxPrefetchedRun = 8192, kMaxPrefetchedLines = 2048;

Nest with_lead(const BoxJob& job, Nest nest) {
  int64_t lines = ceil_div(nest.run_bytes, kCacheLine);
  for (int d = 0; d < nest.depth; ++d) lines *= nest.loop[d].count;
  if (job.batch.items * job.array_bytes[kArray] >= kLeastPrefetchedArray &&
      nest.run_bytes <= kMaxPrefetchedRun && lines <= kMaxPrefetchedLines) {
    nest.lead = ceil_div(kLeadLines, lines);
  }
  return nest;
}

// Tiles that lie wholly inside share one nest, so only their origins are listed. Each of the others
// is clipped, and gets a nest of its own.
template <class At>
class Walk {
 public:
  Walk(const BoxJob& job, const Part& tiles, const Part& region, const End<std::byte>& dst,
       Action action, const LoadFolded& load_folded)
      : job_(job),
        rank_(job.boxes.rank),
        copies_(!job.gather && job.source == BoxSource::kArray),
        region_(region),
        window_(window_of(job, tiles, region)),
        dst_(dst),
        src_(source_of(job, dst)),
        action_(action),
        load_folded_(load_folded),
        nest_(with_lead(job, make_nest(rank_, window_, dst_.layout, src_.layout))),
        kernel_(action.kernel_for(nest_.run_bytes)),
        corner_{dst_.layout.corner(rank_, window_), src_.layout.corner(rank_, window_)} {
    array_.columns = source_.columns = extents_.columns = job.boxes.columns;
    const Layout& array = job.gather ? src_.layout : dst_.layout;
    for (int d = 0; d < rank_; ++d) {
      const auto& axis = job.boxes.axis[d];
      if (axis.column < 0) continue;
      const int64_t grid = d == 0 ? job.unit : 1, tile = axis.tile.value();
      const auto [begin, end] = region.span[d];
      const int64_t first = ceil_div(begin, grid);
      (job.gather ? corner_.src : corner_.dst) += first * grid * array.step[d];
      array_.column[axis.column] = {Band::between(first, end / grid - tile + 1),
                                    Band::between(begin / grid - tile + 1, ceil_div(end, grid)),
                                    static_cast<At>(grid * array.step[d])};
      source_.column[axis.column] = {Band::between(0, axis.size[kCopySource] - tile + 1),
                                     {},
                                     static_cast<At>(grid * src_.layout.step[d])};
      extents_.column[axis.column] = {Band::between(tile, int64_t{INT32_MAX} + 1), {}, 0};
    }
  }

  void run(Interval tiles) {
    const int64_t count = job_.boxes.count.value();
    const auto clip = clipper();
    for (int64_t number = job_.boxes.count.divide(tiles.begin); number * count < tiles.end;
         ++number) {
      const Item item = job_.batch.item(number);
      for (auto [tile, end] = (tiles - number * count) & Interval{0, count}; tile < end;) {
        const int64_t last = min_of(end, tile + kMaxListedTiles - listed_);
        const int clipped = list(item, tile, last - tile);
        if (clipped > 0) (this->*clip)(item, clipped);
        if (listed_ > kMaxListedTiles / 2) flush();
        tile = last;
      }
    }
    flush();
  }

 private:
  // All tiles meet the region alike on a carried axis.
  static Part window_of(const BoxJob& job, const Part& tiles, const Part& region) {
    Part window;
    for (int d = 0; d < job.boxes.rank; ++d) {
      window.span[d] = tiles.span[d];
      if (job.boxes.axis[d].column < 0) window.span[d] = window.span[d] & region.span[d];
    }
    return window;
  }

  static End<const std::byte> source_of(const BoxJob& job, const End<std::byte>& dst) {
    if (job.gather) return {job.src.data, Layout::of_array(job)};
    if (job.source == BoxSource::kNone) return {dst.data, dst.layout};
    return {job.src.data, job.source == BoxSource::kArray ? Layout::of_array(job, kCopySource)
                                                          : Layout::of_tiles(job)};
  }

  // Where a tile starts on both ends, but for its offsets.
  Origin origin_of(const Item& item, int64_t tile) const {
    const auto in_tiles = [&](int64_t number) { return number * job_.boxes.count.value() + tile; };
    const int64_t dst = job_.gather ? in_tiles(item.result) : item.result;
    const int64_t src = job_.gather || copies_            ? item.source
                        : job_.source == BoxSource::kNone ? 0
                                                          : in_tiles(item.source);
    return {dst * dst_.layout.step[rank_], src * src_.layout.step[rank_]};
  }

  // Lists tiles, and returns how many need clipping.
  int list(const Item& item, int first, int count) {
    uint32_t marks[kMaxListedTiles];
    At in_array[kMaxListedTiles], in_other[kMaxListedTiles];
    const int64_t entry = job_.boxes.entry(item.index, first);
    std::fill_n(marks, count, 0);
    if (job_.boxes.extents) extents_(job_.boxes.extents + entry, count, marks, in_other);
    if (copies_) source_(job_.source_offsets + entry, count, marks, in_other);
    const uint32_t found = array_(job_.boxes.offsets + entry, count, marks, in_array);
    // A load must still fill a far tile.
    const uint32_t to_clip = set_of(kNotInside) | (job_.gather ? set_of(kNotInside | kFar) : 0);

    const Origin tile = origin_of(item, first);
    const Origin base{tile.dst + corner_.dst, tile.src + corner_.src};
    const int64_t step = job_.tile_bytes;
    const auto list_with = [&](auto origin) {
      Origin* next = origins_ + listed_;
      int clipped = 0;
      // Shuffled tiles fall in and out of a region at random, so no branch asks which.
      const auto keep_if_inside = [&](int i) {
        *next = origin(i);
        next += marks[i] == 0;
      };
      if (found == set_of(0)) {
        for (int64_t i = 0; i < count; ++i) next[i] = origin(i);
        next += count;
      } else if (found & to_clip) {
        for (int i = 0; i < count; ++i) {
          clipped_[clipped] = {first + i, static_cast<int>(next - origins_)};
          clipped += to_clip >> marks[i] & 1;
          keep_if_inside(i);
        }
      } else if (found & set_of(0)) {
        for (int i = 0; i < count; ++i) keep_if_inside(i);
      }
      listed_ = next - origins_;
      return clipped;
    };
    // The sums are unsigned, as those of tiles that are not inside may overflow.
    const auto at = [base](uint64_t dst, uint64_t src) {
      return Origin{static_cast<int64_t>(base.dst + dst), static_cast<int64_t>(base.src + src)};
    };
    if (job_.gather) return list_with([&](int64_t i) { return at(i * step, in_array[i]); });
    if (copies_) return list_with([&](int64_t i) { return at(in_array[i], in_other[i]); });
    const int64_t src_step = job_.source == BoxSource::kTiles ? step : 0;
    return list_with([&](int64_t i) { return at(in_array[i], i * src_step); });
  }

  void move_listed(int begin, int end) const {
    if (begin == end) return;
    kernel_(dst_.data, src_.data, {origins_ + begin, origins_ + end}, nest_, action_.context);
  }

  void flush() { move_listed(0, std::exchange(listed_, 0)); }

  // Moves all that is listed, with the clipped tiles in their turns. `Rank` is 0 unless it is
  // known.
  template <int Rank>
  [[gnu::flatten]] void flush_with_clipped(const Item& item, int count) {
    int moved = 0;
    for (const auto [number, turn] : std::span(clipped_, count)) {
      if (!job_.gather) move_listed(std::exchange(moved, turn), turn);
      move_clipped(Rank ? Rank : rank_, item, number);
    }
    move_listed(moved, std::exchange(listed_, 0));
  }

  template <int Rank = 4>
  auto clipper() const -> void (Walk::*)(const Item&, int) {
    if constexpr (Rank > 0) {
      if (rank_ != Rank) return clipper<Rank - 1>();
    }
    return &Walk::flush_with_clipped<Rank>;
  }

  void move_clipped(int rank, const Item& item, int number) const {
    const auto& boxes = job_.boxes;
    Origin at = origin_of(item, number);
    if (boxes.mode != Mode::kFill) {
      return load_folded_(item.result * boxes.count.value() + number,
                          dst_.layout.bytes_of(rank, window_));
    }

    // Clips a window to a tile's place in an array, and returns where the tile starts there.
    const auto clip = [&](Part& window, const int32_t* offsets, Side side, const Layout& layout) {
      const Tile tile{number, offsets + boxes.entry(item.index, number)};
      const auto box = boxes.box(item.index, tile, side);
      int64_t start = 0;
      for (int d = 0; d < rank; ++d) {
        const int64_t grid = d == 0 ? job_.unit : 1;
        const Interval live = box.span[d] * grid;
        const Interval bounds =
            side == kArray ? region_.span[d] : Interval{0, boxes.axis[d].size[side] * grid};
        window.span[d] = window.span[d] & ((live & bounds) - live.begin);
        start += live.begin * layout.step[d];
      }
      return start;
    };

    Part write, read;
    std::copy_n(window_.span, rank, write.span);
    if (!job_.gather) at.dst += clip(write, boxes.offsets, kArray, dst_.layout);
    const int64_t written = volume(rank, write);
    if (written == 0) return;
    if (!job_.gather && !copies_) return apply(rank, write, at, dst_, src_, action_);

    std::copy_n(write.span, rank, read.span);
    at.src += copies_ ? clip(read, job_.source_offsets, kCopySource, src_.layout)
                      : clip(read, boxes.offsets, kArray, src_.layout);
    const int64_t copied = volume(rank, read);
    if (copied < written) {
      apply(rank, write, {at.dst, at.dst}, dst_, {dst_.data, dst_.layout}, filling(job_.fill));
    }
    if (copied > 0) apply(rank, read, at, dst_, src_, action_);
  }

  const BoxJob& job_;
  const int rank_;
  const bool copies_;
  const Part& region_;
  const Part window_;  // of each tile
  const End<std::byte>& dst_;
  const End<const std::byte> src_;
  const Action action_;
  const LoadFolded& load_folded_;
  const Nest nest_;
  const Kernel kernel_;
  Origin corner_;  // of the window, in a tile at the first place inside
  Scan<At> array_, source_, extents_;
  Origin origins_[kMaxListedTiles];
  int listed_ = 0;
  struct {
    int number, turn;  // It comes after this many of the listed ones.
  } clipped_[kMaxListedTiles];
};

}  // namespace

void walk_tiles(const BoxJob& job, const Part& tiles, const Part& region, const End<std::byte>& dst,
                Action action, const LoadFolded& load_folded) {
  const Interval numbers = tiles.span[job.boxes.rank];
  const int64_t largest = max_of(job.array_bytes[kArray], job.array_bytes[kCopySource]);
  if (largest <= UINT32_MAX / dst.layout.step[0]) {
    Walk<uint32_t>(job, tiles, region, dst, action, load_folded).run(numbers);
  } else {
    Walk<uint64_t>(job, tiles, region, dst, action, load_folded).run(numbers);
  }
}

}  // namespace jax_tiles::cpu
