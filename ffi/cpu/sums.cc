#include "cpu/sums.h"

#include <limits>

#include "cpu/avx2.h"

#ifdef JAX_TILES_AVX2
#include <immintrin.h>
#endif

namespace jax_tiles::cpu {
namespace {

// Runs of up to this many numbers get a kernel with no loop over them.
constexpr int kMaxUnrolledCount = 4;

enum class Step { kWiden, kAdd, kNarrow };

// Which of two NaNs a sum gives depends on the order of its operands, which compilers vary from
// loop to loop. So all give the same one.
template <class Sum>
Sum add(Sum a, Sum b) {
  const Sum sum = a + b;
  return sum == sum ? sum : std::numeric_limits<Sum>::quiet_NaN();
}

template <Step Which, int Lanes, class Format, class Sum = typename Format::Sum,
          class Stored = typename Format::Stored>
[[gnu::always_inline]] inline void sum_lanes(Sum* __restrict sums, Stored* __restrict values,
                                             Format format) {
  // Unrolled first, this would become a chain of branches.
#pragma GCC unroll 1
  for (int i = 0; i < Lanes; ++i) {
    const auto value = format.widen(values[i]);
    if constexpr (Which != Step::kNarrow) {
      sums[i] = Which == Step::kAdd ? add(sums[i], value) : value;
    } else if constexpr (std::is_same_v<Format, BFloat16>) {
      // A NaN here has no low bits to round, so it returns as it came.
      const auto bits = bit_cast<uint32_t>(sums[i]);
      values[i] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    } else {
      // Only a NaN can change its bits on the way there and back, and its sum is a NaN anyway.
      const Stored keep = -Stored{std::isnan(value)};
      values[i] = (values[i] & keep) | (format.narrow(sums[i]) & ~keep);
    }
  }
}

template <class Format>
struct OnAvx2 {
  using Type = Format;
};

#ifdef JAX_TILES_AVX2
struct F16C : Float16 {};

template <>
struct OnAvx2<Float16> {
  using Type = F16C;
};

// The low bytes of a vector. Narrower ones go through an integer, as memory would stall the load.
template <int Bytes>
[[JAX_TILES_AVX2]] __m256i load_low(const void* from) {
  if constexpr (Bytes == 32) return _mm256_loadu_si256(static_cast<const __m256i*>(from));
  if constexpr (Bytes == 16)
    return _mm256_zextsi128_si256(_mm_loadu_si128(static_cast<const __m128i*>(from)));
  uint64_t word = 0;
  std::memcpy(&word, from, min_of(Bytes, 8));
  return _mm256_zextsi128_si256(_mm_cvtsi64_si128(word));
}

// Compilers do not vectorize these conversions themselves.
template <Step Which, int Lanes>
[[JAX_TILES_AVX2]] void sum_lanes(float* sums, uint16_t* values, F16C format) {
  if constexpr (Lanes > 8) {
    sum_lanes<Which, Lanes / 2>(sums, values, format);
    sum_lanes<Which, Lanes / 2>(sums + Lanes / 2, values + Lanes / 2, format);
  } else {
    const __m128i bits = _mm256_castsi256_si128(load_low<2 * Lanes>(values));
    if constexpr (Which == Step::kNarrow) {
      const __m128i magnitude = _mm_and_si128(bits, _mm_set1_epi16(0x7fff));
      const __m128i is_nan = _mm_cmpgt_epi16(magnitude, _mm_set1_epi16(0x7c00));
      const __m128i rounded = _mm256_cvtps_ph(_mm256_castsi256_ps(load_low<4 * Lanes>(sums)),
                                              _MM_FROUND_TO_NEAREST_INT);
      const __m128i kept = _mm_blendv_epi8(rounded, bits, is_nan);
      std::memcpy(values, &kept, 2 * Lanes);
    } else {
      __m256 sum = _mm256_cvtph_ps(bits);
      if constexpr (Which == Step::kAdd) {
        sum += _mm256_castsi256_ps(load_low<4 * Lanes>(sums));
        sum = sum == sum ? sum : _mm256_set1_ps(NAN);
      }
      std::memcpy(sums, &sum, 4 * Lanes);
    }
  }
}
#endif

// The end of a run goes in ever shorter vectors, and not one number at a time.
template <Step Which, int Lanes, class Sum, class Stored, class Format>
[[gnu::always_inline]] inline void sum_rest(Sum* sums, Stored* values, size_t count,
                                            Format format) {
  if constexpr (Lanes > 0) {
    const size_t taken = count & Lanes;
    if (taken) sum_lanes<Which, Lanes>(sums, values, format);
    sum_rest<Which, Lanes / 2>(sums + taken, values + taken, count, format);
  }
}

template <Step Which, class Sum, class Stored, class Format>
[[gnu::always_inline]] inline void sum_run(Sum* __restrict sums, Stored* __restrict values,
                                           size_t count, Format format) {
  constexpr int kLanes = kCacheLine / sizeof(Sum);
  for (size_t left = count / kLanes; left > 0; --left, sums += kLanes, values += kLanes) {
    sum_lanes<Which, kLanes>(sums, values, format);
  }
  if (count % kLanes) sum_rest<Which, kLanes / 2>(sums, values, count, format);
}

// `Count` is the numbers in a run if that is known, and else 0.
template <Step Which, class Format, int Count>
void sum_nest(std::byte* dst, const std::byte* src, Origins origins, const Nest& nest,
              const void* context) {
  using Stored = typename Format::Stored;
  Format format{};
  if constexpr (!std::is_empty_v<Format>) format = static_cast<const Number*>(context)->float8;
  for_each_run<Count * sizeof(Stored), Count ? Count * sizeof(Stored) : INT64_MAX>(
      dst, src, origins, nest, [=](std::byte* sums, const std::byte* values, size_t bytes) {
        sum_run<Which>(reinterpret_cast<typename Format::Sum*>(sums),
                       reinterpret_cast<Stored*>(const_cast<std::byte*>(values)),
                       bytes / sizeof(Stored), format);
      });
}

template <Step Which, class Format,
          int Count = Which == Step::kAdd && std::is_empty_v<Format> ? kMaxUnrolledCount : 0>
Kernel sum_kernel(int64_t bytes) {
  using Fast = typename OnAvx2<Format>::Type;
  if constexpr (Count > 0) {
    if (bytes != Count * sizeof(typename Format::Stored))
      return sum_kernel<Which, Format, Count - 1>(bytes);
  }
  // Wider vectors do nothing for a few numbers.
  if constexpr (Count > 0 && std::is_same_v<Fast, Format>) {
    return sum_nest<Which, Format, Count>;
  } else {
    return fastest<sum_nest<Which, Format, Count>, sum_nest<Which, Fast, Count>>();
  }
}

template <Step Which>
Action summing(const Number& number) {
  Action action{nullptr, &number};
  with_format(number, [&]<class Format>(Format) {
    if constexpr (Which == Step::kAdd ||
                  !std::is_same_v<typename Format::Stored, typename Format::Sum>) {
      action.kernel_for = sum_kernel<Which, Format>;
    }
  });
  return action;
}

}  // namespace

Action widening(const Number& number) { return summing<Step::kWiden>(number); }
Action adding(const Number& number) { return summing<Step::kAdd>(number); }
Action narrowing(const Number& number) { return summing<Step::kNarrow>(number); }

}  // namespace jax_tiles::cpu
