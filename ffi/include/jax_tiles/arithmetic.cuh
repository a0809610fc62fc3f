// Integer helpers for host and device. A plain C++ compiler can include this file.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define JAX_TILES_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define JAX_TILES_HOST_DEVICE inline
#endif

// Loop hints that a host compiler would warn of.
#ifdef __CUDA_ARCH__
#define JAX_TILES_ROLLED _Pragma("unroll 1")
#define JAX_TILES_UNROLLED _Pragma("unroll")
#else
#define JAX_TILES_ROLLED
#define JAX_TILES_UNROLLED
#endif

namespace jax_tiles {

// Device code can call the std versions only under an experimental compiler flag.
template <class T>
JAX_TILES_HOST_DEVICE constexpr T min_of(T a, T b) {
  return b < a ? b : a;
}

template <class T>
JAX_TILES_HOST_DEVICE constexpr T max_of(T a, T b) {
  return a < b ? b : a;
}

template <class T>
JAX_TILES_HOST_DEVICE constexpr T clamp(T value, T low, T high) {
  return min_of(max_of(value, low), high);
}

JAX_TILES_HOST_DEVICE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

JAX_TILES_HOST_DEVICE constexpr int64_t round_up(int64_t a, int64_t b) {
  return ceil_div(a, b) * b;
}

// The largest power of two, up to 16, that divides all of the sizes and addresses.
template <class... Ints>
JAX_TILES_HOST_DEVICE constexpr int common_alignment(Ints... values) {
  const auto bits = (static_cast<unsigned>(values) | ... | 16u);
  return static_cast<int>(bits & (0u - bits));
}

JAX_TILES_HOST_DEVICE uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

// The half-open range [begin, end).
template <class Int>
struct Range {
  Int begin, end;

  JAX_TILES_HOST_DEVICE bool empty() const { return end <= begin; }
  JAX_TILES_HOST_DEVICE Int size() const { return end - begin; }
  JAX_TILES_HOST_DEVICE bool contains(Int value) const { return (begin <= value) & (value < end); }
  JAX_TILES_HOST_DEVICE Range operator&(Range other) const {
    return {max_of(begin, other.begin), min_of(end, other.end)};
  }
  JAX_TILES_HOST_DEVICE Range operator+(Int by) const { return {begin + by, end + by}; }
  JAX_TILES_HOST_DEVICE Range operator-(Int by) const { return {begin - by, end - by}; }
  JAX_TILES_HOST_DEVICE Range operator*(Int by) const { return {begin * by, end * by}; }
};

using Interval = Range<int64_t>;

// Divides non-negative integers by a multiplication and a shift. Made on the host.
template <class Int>
class Divider {
 public:
  struct Split {
    Int quotient, remainder;
  };

  Divider() = default;

  // A divisor of 0, as an empty axis gives, must never be used to divide.
  explicit Divider(int64_t divisor) : value_(static_cast<Int>(divisor)) {
    if (divisor == 0) return;
    while ((uint64_t{1} << shift_) < static_cast<uint64_t>(divisor)) ++shift_;
    multiplier_ = static_cast<Unsigned>((Wide{1} << (kBits - 1 + shift_)) / Wide(divisor) + 1);
  }

  template <class Other>
  explicit Divider(const Divider<Other>& other) : Divider(static_cast<int64_t>(other.value())) {}

  JAX_TILES_HOST_DEVICE Int value() const { return value_; }

  JAX_TILES_HOST_DEVICE Int divide(Int n) const {
    const Unsigned doubled = static_cast<Unsigned>(n) << 1;
#ifdef __CUDA_ARCH__
    if constexpr (kBits == 32) {
      return __umulhi(doubled, multiplier_) >> shift_;
    } else {
      return __umul64hi(doubled, multiplier_) >> shift_;
    }
#else
    return static_cast<Unsigned>(Wide{doubled} * multiplier_ >> kBits) >> shift_;
#endif
  }

  JAX_TILES_HOST_DEVICE Split split(Int n) const {
    const Int quotient = divide(n);
    return {quotient, n - quotient * value_};
  }

 private:
  using Unsigned = std::make_unsigned_t<Int>;
  using Wide = std::conditional_t<sizeof(Int) == 4, uint64_t, __uint128_t>;
  static constexpr int kBits = 8 * sizeof(Int);

  Int value_ = 0;
  Unsigned multiplier_ = 0;
  int shift_ = 0;
};

using Divider32 = Divider<int32_t>;
using Divider64 = Divider<int64_t>;

// How many of 0, 1, ..., count - 1 pass `test`, which must pass a prefix of them.
template <class Int, class Test>
JAX_TILES_HOST_DEVICE Int count_passing(Int count, Test test) {
  Int passed = 0;
  JAX_TILES_ROLLED
  while (count > 0) {
    const Int half = count / 2;
    if (test(passed + half)) {
      passed += half + 1;
      count -= half + 1;
    } else {
      count = half;
    }
  }
  return passed;
}

}  // namespace jax_tiles
