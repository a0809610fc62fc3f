#include "cpu/sums.h"

#include "cpu/avx2.h"

#ifdef JAX_TILES_AVX2
#include <immintrin.h>
#endif

namespace jax_tiles::cpu {
namespace {

// Runs of up to this many numbers get a kernel with no loop over them.
constexpr int kMaxUnrolledCount = 4;

enum class Step { kWiden, kAdd, kNarrow };

template <Step Which, class Format, class Stored = typename Format::Stored>
void sum_run(typename Format::Sum* __restrict sums, Stored* __restrict values, int64_t count,
             Format format) {
  for (int64_t i = 0; i < count; ++i) {
    const auto value = format.widen(values[i]);
    if constexpr (Which == Step::kNarrow) {
      // Only a NaN can change its bits on the way there and back, and its sum is a NaN anyway.
      const Stored keep = -Stored{std::isnan(value)};
      values[i] = (values[i] & keep) | (format.narrow(sums[i]) & ~keep);
    } else {
      sums[i] = Which == Step::kAdd ? sums[i] + value : value;
    }
  }
}

template <class Format>
struct OnAvx2 {
  using Type = Format;
};

#ifdef JAX_TILES_AVX2
struct F16C : Float16 {
  [[JAX_TILES_AVX2]] float widen(Stored bits) const { return _cvtsh_ss(bits); }
  [[JAX_TILES_AVX2]] Stored narrow(float sum) const {
    return _mm_cvtsi128_si32(_mm_cvtps_ph(_mm_set_ss(sum), _MM_FROUND_TO_NEAREST_INT));
  }
};

template <>
struct OnAvx2<Float16> {
  using Type = F16C;
};

// Compilers do not vectorize these conversions themselves.
template <Step Which>
[[JAX_TILES_AVX2]] void sum_run(float* sums, uint16_t* values, int64_t count, F16C format) {
  for (; count >= 8; count -= 8, sums += 8, values += 8) {
    auto* stored = reinterpret_cast<__m128i*>(values);
    const __m128i bits = _mm_loadu_si128(stored);
    if constexpr (Which == Step::kNarrow) {
      const __m128i magnitude = _mm_and_si128(bits, _mm_set1_epi16(0x7fff));
      const __m128i is_nan = _mm_cmpgt_epi16(magnitude, _mm_set1_epi16(0x7c00));
      const __m128i rounded = _mm256_cvtps_ph(_mm256_loadu_ps(sums), _MM_FROUND_TO_NEAREST_INT);
      _mm_storeu_si128(stored, _mm_blendv_epi8(rounded, bits, is_nan));
    } else {
      const __m256 value = _mm256_cvtph_ps(bits);
      _mm256_storeu_ps(sums, Which == Step::kAdd ? _mm256_loadu_ps(sums) + value : value);
    }
  }
  sum_run<Which, F16C>(sums, values, count, format);
}
#endif

// `Count` is the numbers in a run if that is known, and else 0.
template <Step Which, class Format, int Count>
void sum_nest(std::byte* dst, const std::byte* src, std::span<const Origin> origins,
              const Nest& nest, const void* context) {
  using Stored = typename Format::Stored;
  Format format{};
  if constexpr (!std::is_empty_v<Format>) format = static_cast<const Number*>(context)->float8;
  for_each_run<Count * sizeof(Stored)>(
      dst, src, origins, nest, [=](std::byte* sums, const std::byte* values, size_t bytes) {
        sum_run<Which>(reinterpret_cast<typename Format::Sum*>(sums),
                       reinterpret_cast<Stored*>(const_cast<std::byte*>(values)),
                       bytes / sizeof(Stored), format);
      });
}

template <Step Which, class Format, int Count = kMaxUnrolledCount>
Kernel sum_kernel(int64_t bytes) {
  constexpr bool kNative = std::is_same_v<typename Format::Stored, typename Format::Sum>;
  if constexpr (Count > 0 && kNative) {
    return bytes == Count * sizeof(typename Format::Stored)
               ? sum_nest<Which, Format, Count>
               : sum_kernel<Which, Format, Count - 1>(bytes);
  } else {
    return fastest<sum_nest<Which, Format, 0>, sum_nest<Which, typename OnAvx2<Format>::Type, 0>>();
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
