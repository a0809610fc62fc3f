#include "cpu/box_walk.h"

#include <bit>
#include <utility>

#include "cpu/box_clip.h"
#include "cpu/box_locate.h"

namespace jax_tiles::cpu {
namespace {

// Fetching later tiles saves 10 to 45% where they are far from the core, and costs where they are
// near. The processor follows a long run itself, and a large tile would leave the cache before its
// turn.
int choose_lead(const BoxJob& job, const Nest& nest) {
  constexpr int64_t kLeastFarBytes = 8 << 20;
  constexpr int kLeadLines = 96, kMaxRun = 8192, kMaxRuns = 128;
  // The first tiles of each list go unfetched, so they must be a small share of it.
  constexpr int kMaxLead = kMaxScannedTiles / 8;
  // A region skips the tiles of the others. If those are long, the processor loses track.
  const bool skips = (job.ordered || job.add) && nest.run_bytes >= kUnfetchedRuns.end;
  const int64_t scattered =
      max_of(job.batch.items * job.array_bytes[kArray], skips ? job.tiles() * job.tile_bytes : 0);
  if (scattered < kLeastFarBytes || job.rows.value() > kMaxRuns || nest.run_bytes > kMaxRun ||
      kUnfetchedRuns.contains(nest.run_bytes)) {
    return 0;
  }
  const int64_t runs =
      nest.unrolled.empty() ? nest.loop[0].count * nest.loop[1].count : nest.unrolled.size();
  return min_of<int>(ceil_div(kLeadLines, runs * ceil_div(nest.run_bytes, kCacheLine)), kMaxLead);
}

template <class Visit>
void for_each_bit(uint64_t bits, Visit visit) {
  for (; bits; bits &= bits - 1) visit(std::countr_zero(bits));
}

// All tiles meet the region alike on a carried axis.
Part within_region(const Pass& pass, const Part& whole) {
  Part window;
  for (int d = 0; d < pass.job.boxes.rank; ++d) {
    const bool carried = pass.job.boxes.axis[d].column < 0;
    window.span[d] = carried ? whole.span[d] & pass.region.span[d] : whole.span[d];
  }
  return window;
}

// Tiles that lie wholly inside share one nest, so only their origins are listed. Each of the others
// is clipped, and gets a nest of its own.
template <class At>
class Walk {
 public:
  Walk(const Pass& pass, const Part& window, const Turns& turns)
      : pass_(pass),
        job_(pass.job),
        turns_(turns),
        items_per_chunk_(items_per_chunk(job_, turns)),
        window_(within_region(pass, window)),
        locator_(pass, window_, items_per_chunk_),
        nest_(make_nest(job_.boxes.rank, window_, pass.dst(), pass.src())),
        kernel_(pass.action.kernel_for(nest_.run_bytes)) {
    nest_.unroll(runs_);
    nest_.lead = choose_lead(job_, nest_);
  }

  void run() {
    for (auto [number, last] = turns_.items; number < last; number += items_per_chunk_) {
      const Item item = job_.batch.item(number);
      const int64_t end = turns_.positions.end * min_of(items_per_chunk_, last - number);
      for (int64_t position = turns_.positions.begin; position < end;) {
        const int64_t next = min_of<int64_t>(end, position + kMaxScannedTiles - listed_);
        move({turns_, item, {position, next}});
        if (listed_ > kMaxScannedTiles / 2) flush();
        position = next;
      }
    }
    flush();
  }

 private:
  struct Clipped {
    int index, turn;  // It comes after this many of the listed ones.
  };

  void move(const Chunk& chunk) {
    Located<At> tiles;
    locator_.locate(chunk, tiles);
    if (tiles.found != set_of(0) && pass_.loads() && !pass_.takes_winners())
      blank(chunk, tiles.marks);
    Clipped clipped[kMaxScannedTiles];
    const int count = list(tiles, chunk.positions.size(), clipped);
    if (count == 0) return;

    const Clipper clip(pass_, window_);
    int moved = 0;
    for (const auto [index, turn] : std::span(clipped, count)) {
      if (job_.ordered || job_.add) move_listed(std::exchange(moved, turn), turn);
      const int64_t position = chunk.positions.begin + index;
      if (items_per_chunk_ == 1) {
        clip(chunk.item, turns_.number(position));
      } else {
        const auto [later, tile] = job_.boxes.count.split(position);
        clip(job_.batch.item(chunk.item.result + later), tile);
      }
    }
    move_listed(moved, std::exchange(listed_, 0));
  }

  // Fills the tiles that a load may not write whole. Small ones are quicker to fill all at once.
  void blank(const Chunk& chunk, const Marks& marks) const {
    constexpr int kMaxFilledTogether = 64;
    if (job_.boxes.mode != Mode::kFill && !job_.boxes.extents) return;
    const int rank = job_.boxes.rank;
    const int64_t bytes = volume(rank, window_), count = chunk.positions.size();
    std::byte* first = job_.dst + pass_.in_other(chunk.item, chunk.positions.begin) +
                       pass_.other.corner(rank, window_);
    if (job_.tile_bytes <= kMaxFilledTogether && bytes == job_.tile_bytes)
      return fill_bytes(first, count * bytes, job_.fill);
    for (int i = 0; i < count; ++i) {
      if (marks.of[i]) fill_bytes(first + i * job_.tile_bytes, bytes, job_.fill);
    }
  }

  // Lists the tiles that are inside, and returns how many need clipping.
  int list(const Located<At>& tiles, int count, Clipped* clipped) {
    Origin* __restrict next = origins_ + listed_;
    int crossing = 0;
    if (tiles.found == set_of(0)) {
      for (int64_t i = 0; i < count; ++i) next[i] = tiles.origin(i);
      next += count;
    } else if (tiles.found & kNearMarks) {
      // Shuffled tiles fall in and out of a region at random, so no branch asks which.
      for (int first = 0; first < count; first += 64) {
        const uint64_t inside = tiles.marks.equal_to(0, first, count);
        if (tiles.found & set_of(kNotInside)) {
          for_each_bit(tiles.marks.equal_to(kNotInside, first, count), [&](int bit) {
            const int before = std::popcount(inside & ((uint64_t{1} << bit) - 1));
            clipped[crossing++] = {first + bit, static_cast<int>(next - origins_) + before};
          });
        }
        for_each_bit(inside, [&](int bit) { *next++ = tiles.origin(first + bit); });
      }
    }
    listed_ = next - origins_;
    return crossing;
  }

  void move_listed(int begin, int end) const {
    if (begin == end) return;
    run_nest(kernel_, pass_.dst().data, pass_.src().data, {origins_ + begin, origins_ + end}, nest_,
             pass_.action.context);
  }

  void flush() { move_listed(0, std::exchange(listed_, 0)); }

  const Pass& pass_;
  const BoxJob& job_;
  const Turns& turns_;
  const int64_t items_per_chunk_;
  const Part window_;
  const Locator<At> locator_;
  Nest nest_;
  Origin runs_[kMaxUnrolledRuns];
  const Kernel kernel_;
  Origin origins_[kMaxScannedTiles];
  int listed_ = 0;
};

template <class At>
void walk(const Pass* pass, const Part* window, const Turns* turns) {
  Walk<At>(*pass, *window, *turns).run();
}

}  // namespace

void walk_tiles(const Pass& pass, const Part& window, const Turns& turns) {
  const int rank = pass.job.boxes.rank;
  const int64_t per_item = pass.partner == Partner::kTiles ? pass.job.boxes.count.value() : 1;
  const int64_t item_bytes = max_of(pass.array.step[rank], pass.other.step[rank] * per_item);
  const bool small = item_bytes <= UINT32_MAX / items_per_chunk(pass.job, turns);
  (small ? fastest<walk<uint32_t>>() : walk<uint64_t>)(&pass, &window, &turns);
}

}  // namespace jax_tiles::cpu
