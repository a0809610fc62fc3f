// A lane as the owner of some words of a tile. The tile's lanes look together for the others that
// overlap it, each of which takes those words over or adds to them.
#pragma once

#include "cuda/near_tiles.cuh"
#include "cuda/words.cuh"
#include "geometry/box_order.h"
#include "paths/tuning.h"

namespace jax_tiles::gpu {

template <int Rank>
struct OwnerLaunch {
  WordLaunch<Rank> words;
  Probe<Rank> probe;
  Piles piles;
  int stretch_bits;  // A tile's lanes read 1 << this many stretches at a time.
  // A word's coordinates are fields of one integer, each under a guard bit.
  unsigned field[Rank], guards = 0;

  OwnerLaunch(const BoxJobOf<Rank>& job, const WordPath& path, Piles piles = {})
      : words(job, path),
        probe(tile_probe(job)),
        piles(piles),
        stretch_bits(min_of<int>(path.lane_bits, std::bit_width(probe.stretches - 1u))) {
    unsigned next = 1;
    for (int d = 0; d < Rank; ++d) {
      const unsigned size =
          d == 0 ? job.row_bytes / path.word_bytes : job.boxes.axis[d].tile.value();
      field[d] = next;
      if (size > 1) guards |= next * std::bit_ceil(size), next *= 2 * std::bit_ceil(size);
    }
  }

  Grid grid() const {
    return {ceil_div(int64_t{words.tiles} * words.parts.value() << words.lane_bits, kCopyThreads),
            kCopyThreads};
  }
};

// Another tile, as the owner of a word sees it.
struct Overlap {
  enum Kind : int { kNone, kWins, kAdds, kAddsPile } kind;
  unsigned first, last;  // the corners of what it covers, as fields
  int src;               // from the number of a word to its match among the tiles, or the piles
};

// Under Adds, a word belongs to the first tile in the list that covers it. Otherwise it belongs to
// the one with the largest number.
template <int Rank, int Held, bool Adds>
class WordOwner {
 public:
  OwnTile<Rank> own;
  LaneWords words;
  unsigned owned = ~0u;  // a bit for each word that no other tile is known to have

  __device__ __forceinline__ WordOwner(const BoxJobOf<Rank>& job, const OwnerLaunch<Rank>& launch)
      : WordOwner(job, launch, blockIdx.x * kCopyThreads + threadIdx.x) {}

  // Calls `visit(i, at)` for each of the lane's own words, with its place in the array.
  template <class Visit>
  __device__ __forceinline__ void for_owned(Visit visit) {
    const ArrayView<Rank> array{launch_.words, kArray, launch_.words.in_words(own.box)};
    const unsigned before = owned;
    owned = 0;
    for_held([&](int i) {
      const Spot spot = array(word(i));
      if (!(spot.exists & words.has(word(i)) & before >> i & 1)) return;
      owned |= 1u << i;
      visit(i, spot.at);
    });
  }

  __device__ __forceinline__ int word(int i) const { return words.first + i * words.step; }

  template <class Visit>
  __device__ __forceinline__ void for_held(Visit visit) const {
#pragma unroll
    for (int i = 0; i < Held; ++i) {
      if (i > 0 && (i == 1 || i % 2 == 0) && i >= launch_.words.words_per_lane) break;
      visit(i);
    }
  }

  // Gives up the words that belong to other tiles, and calls `add(overlap, words)` for the tiles
  // that add to the rest, in an order that depends on the list alone. All lanes call this together.
  template <class Add>
  __device__ __forceinline__ void meet_others(Add add) {
    const TileList<Rank> list = job_.list(own.item);
    const Box<Rank> region = job_.boxes.clipped(own.box);
    const int lanes = 1 << launch_.words.lane_bits, rank = threadIdx.x & (lanes - 1);
    const bool searches = !job_.boxes.empty(region) && (Adds || !list.known_disjoint());
    if (!__any_sync(kAllLanes, searches)) return;
    const Box<Rank> box = launch_.words.in_words(own.box);
    origin_fields_ = 0;
    job_.boxes.for_axes(0, [&](int d) { origin_fields_ += box.span[d].begin * launch_.field[d]; });
    origin_word_ = launch_.words.shift(box, {});
    unsigned fields[Held];
    for_held([&](int i) {
      fields[i] = launch_.guards;
      launch_.words.for_coordinates(
          word(i), [&](int d, int coordinate) { fields[i] += coordinate * launch_.field[d]; });
    });
    unsigned held = 0;
    for_held([&](int i) { held |= words.has(word(i)) << i; });
    owned &= searches ? held & covered(fields, describe(region, region, Overlap::kWins)) : held;

    const int stretch_step = 1 << launch_.stretch_bits, step = lanes >> launch_.stretch_bits;
    int index = rank & (stretch_step - 1);
    Stretch<int> stretch{};
    // In a crowded bucket, all but a few tiles lose their words to the ones beside them. Asking
    // those first keeps the total work linear.
    constexpr int kToWinners = Adds ? -1 : 1;
    int beside = own.position + kToWinners * (1 + rank);
    Range<int> bucket{};
    if (job_.plan.words && searches) bucket = list.bucket_around(own.position);
    if (bucket.size() < 16) bucket = {};

    JAX_TILES_ROLLED
    for (bool alive = searches;;) {
      const bool crowded = among_lanes(bucket.contains(beside));
      Overlap found{};
      if (alive && bucket.contains(beside)) {
        const Tile tile = list.at(beside);
        if (Adds || tile.number > own.tile.number)
          found = describe(list.box(tile), region, Overlap::kWins);
        beside += kToWinners * (launch_.piles.holds(own.item.result, beside) ? kPileTiles : lanes);
      }
      JAX_TILES_ROLLED
      while (alive && !crowded && found.kind == Overlap::kNone) {
        if (stretch.count <= 0) {
          if (index >= launch_.probe.stretches) break;
          stretch = list.stretch_near(region, launch_.probe, index);
          const int skipped =
              (rank >> launch_.stretch_bits) + (Adds || job_.plan.words ? 0 : own.position + 1);
          stretch.first += skipped;
          stretch.count -= skipped;
          index += stretch_step;
        }
        // A long stretch of a plan may hold piles, which are passed faster whole.
        if (!job_.plan.words || !Adds || stretch.count <= kPileTiles - 32)
          skip_far_tiles(list, region, stretch, step);
        if (stretch.count > 0)
          found = look_at(
              take_candidate(list, launch_.piles, own.item.result, region, stretch, step), region);
      }
      const unsigned finders = __ballot_sync(kAllLanes, found.kind != Overlap::kNone);
      if (!finders && !__any_sync(kAllLanes, alive && crowded)) break;
      share(fields, found, own_lanes(finders), add);
      alive &= among_lanes(owned != 0);
    }
    // Finding the tile again leaves its registers to the search.
    if (Held > 1) {
      int thread = blockIdx.x * kCopyThreads + threadIdx.x;
      asm volatile("" : "+r"(thread));
      own = WordOwner(job_, launch_, thread).own;
    }
  }

 private:
  __device__ __forceinline__ WordOwner(const BoxJobOf<Rank>& job, const OwnerLaunch<Rank>& launch,
                                       int thread)
      : own(job, launch.words, min_of(launch.words.tile_of(thread), launch.words.tiles - 1)),
        words(launch.words.words_of(thread, 0)),
        job_(job),
        launch_(launch) {
    if (launch.words.tile_of(thread) >= launch.words.tiles) words.end = 0;
  }

  __device__ __forceinline__ unsigned covered(const unsigned (&fields)[Held],
                                              Overlap overlap) const {
    unsigned bits = 0;
    for_held([&](int i) {
      const unsigned kept = (fields[i] - overlap.first) & (overlap.last - fields[i]);
      if ((~kept & launch_.guards) == 0) bits |= 1u << i;
    });
    return bits;
  }

  // The bits of a ballot that stand for this tile's lanes.
  __device__ __forceinline__ unsigned own_lanes(unsigned ballot) const {
    const int lanes = 1 << launch_.words.lane_bits;
    return ballot & (~0u >> (32 - lanes) << (threadIdx.x % 32 & -lanes));
  }

  __device__ __forceinline__ bool among_lanes(bool condition) const {
    return own_lanes(__ballot_sync(kAllLanes, condition)) != 0;
  }

  __device__ __forceinline__ void skip_far_tiles(const TileList<Rank>& list,
                                                 const Box<Rank>& region, Stretch<int>& stretch,
                                                 int step) const {
    const auto is_near = [&](Tile tile) {
      return (Adds ? tile.number != own.tile.number : tile.number > own.tile.number) &
             job_.boxes.may_reach(tile, region);
    };
    if (job_.plan.words) {
      JAX_TILES_ROLLED
      for (int looks = 1; stretch.count > 0; ++looks) {
        const int position = list.position(stretch.first);
        if (is_near(list.at(position))) break;
        // Most of a high pile may be too early to hide this tile.
        const bool leaps = !Adds && looks % 64 == 0 && stretch.count > kPlanDisorder;
        const int earlier = leaps ? list.look_ahead(position, own.tile.number).earlier : 0;
        const int skipped = max_of(earlier & -step, step);
        stretch.first += skipped;
        stretch.count -= skipped;
      }
      return;
    }
    constexpr int kAtOnce = 4;
    JAX_TILES_ROLLED
    while (stretch.count > 0) {
      unsigned near = 0;
      for (int i = 0; i < kAtOnce; ++i) {
        const int number = stretch.first + min_of(i * step, stretch.count - 1);
        near |= is_near(job_.boxes.numbered(own.item.index, number)) << i;
      }
      const int skipped = (near ? __ffs(near) - 1 : kAtOnce) * step;
      stretch.first += skipped;
      stretch.count -= skipped;
      if (near) return;
    }
  }

  __device__ __forceinline__ Overlap look_at(const Candidate<Rank>& other,
                                             const Box<Rank>& region) const {
    if (!other.overlaps) return {};
    if constexpr (!Adds) {
      return other.tile.number > own.tile.number ? describe(other.box, region, Overlap::kWins)
                                                 : Overlap{};
    }
    if (other.position == own.position && !other.is_pile) return {};
    const int number = other.is_pile
                           ? launch_.piles.number(own.item.result, other.position)
                           : own.item.source * job_.boxes.count.value() + other.tile.number;
    Overlap overlap = describe(other.box, region,
                               other.position < own.position ? Overlap::kWins
                               : other.is_pile               ? Overlap::kAddsPile
                                                             : Overlap::kAdds);
    overlap.src = static_cast<unsigned>(number * launch_.words.tile_words) + origin_word_ +
                  launch_.words.shift({}, launch_.words.in_words(other.box));
    return overlap;
  }

  __device__ __forceinline__ Overlap describe(const Box<Rank>& other, const Box<Rank>& region,
                                              Overlap::Kind kind) const {
    Overlap overlap{kind, -origin_fields_, 2 * launch_.guards - origin_fields_};
    job_.boxes.for_axes(0, [&](int d) {
      Range<int> part = other.span[d] & region.span[d];
      if (d == 0) part = {launch_.words.in_words(part.begin), launch_.words.in_words(part.end)};
      if (part.empty()) overlap.kind = Overlap::kNone;
      overlap.first += part.begin * launch_.field[d];
      overlap.last += (part.end - 1) * launch_.field[d];
    });
    return overlap;
  }

  // Shows all lanes of a tile what its `finders` have found, one after another.
  template <class Add>
  __device__ __forceinline__ void share(const unsigned (&fields)[Held], Overlap found,
                                        unsigned finders, Add add) {
    JAX_TILES_ROLLED
    for (; __any_sync(kAllLanes, finders); finders &= finders - 1) {
      const auto from_finder = [&](auto value) {
        return __shfl_sync(kAllLanes, value, __ffs(finders) - 1);
      };
      const Overlap overlap{
          Adds ? static_cast<Overlap::Kind>(from_finder(int{found.kind})) : Overlap::kWins,
          from_finder(found.first), from_finder(found.last), Adds ? from_finder(found.src) : 0};
      const unsigned bits = covered(fields, overlap) & (finders ? owned : 0);
      if (overlap.kind == Overlap::kWins) {
        owned &= ~bits;
      } else if (bits) {
        add(overlap, bits);
      }
    }
  }

  const BoxJobOf<Rank>& job_;
  const OwnerLaunch<Rank>& launch_;
  unsigned origin_fields_, origin_word_;  // of the tile, as if the array were one
};

}  // namespace jax_tiles::gpu
