// The number formats that can be added: how each is stored, and what it is summed in.
#pragma once

#include <cmath>
#include <cstring>

#include "jax_tiles/run.cuh"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace jax_tiles {

template <class To, class From>
JAX_TILES_HOST_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// Summed as it is stored. Integers are unsigned, so that they wrap.
template <class T>
struct Native {
  using Stored = T;
  using Sum = T;
  JAX_TILES_HOST_DEVICE Sum widen(Stored value) const { return value; }
  JAX_TILES_HOST_DEVICE Stored narrow(Sum sum) const { return sum; }
};

// A small binary float, described at run time. Rounds to nearest, ties to even.
template <class Bits>
struct SmallFloat {
  using Stored = Bits;
  using Sum = float;

  static constexpr uint32_t kFloatInfinity = 0x7f800000;

  int mantissa_bits, bias;
  uint32_t sign_bit;  // 0 if unsigned
  uint32_t largest;   // the largest finite magnitude
  uint32_t nan;       // sign_bit in the formats that spend -0 on it
  bool has_infinity;

  // Unsigned powers of two, with neither zero nor subnormals.
  JAX_TILES_HOST_DEVICE bool exponent_only() const { return mantissa_bits == 0; }
  JAX_TILES_HOST_DEVICE static float power_of_two(int exponent) {
    return bit_cast<float>(static_cast<uint32_t>(exponent + 127) << 23);
  }

  JAX_TILES_HOST_DEVICE float widen(Stored bits) const {
    if (bits == nan) return NAN;
    if (exponent_only()) return bit_cast<float>(max_of<uint32_t>(uint32_t{bits} << 23, 1u << 22));
    const uint32_t magnitude = bits & ~sign_bit;
    float value = bit_cast<float>((magnitude << (23 - mantissa_bits)) + ((127u - bias) << 23));
    if (magnitude >> mantissa_bits == 0) value = magnitude * power_of_two(1 - bias - mantissa_bits);
    if (magnitude > largest) value = has_infinity && magnitude == largest + 1 ? INFINITY : NAN;
    return bits & sign_bit ? -value : value;
  }

  JAX_TILES_HOST_DEVICE Stored narrow(float sum) const {
    const uint32_t bits = bit_cast<uint32_t>(sum) & 0x7fffffff;
    if (bits > kFloatInfinity) return nan;
    if (exponent_only()) return bits <= 1u << 22 ? 0 : (bits + (1u << 22)) >> 23;
    const int dropped = 23 - mantissa_bits;
    const uint32_t rebased = bits - ((127u - bias) << 23);
    const uint32_t magnitude =
        bits < (128u - bias) << 23
            ? static_cast<uint32_t>(rintf(fabsf(sum) * power_of_two(bias + mantissa_bits - 1)))
            : (rebased + (1u << (dropped - 1)) - 1 + (rebased >> dropped & 1)) >> dropped;
    const uint32_t sign = bit_cast<uint32_t>(sum) >> 31 ? sign_bit : 0;
    if (magnitude > largest) return sign | (has_infinity ? largest + 1 : nan);
    return magnitude == 0 && nan == sign_bit ? 0 : sign | magnitude;
  }
};

struct Float16 {
  using Stored = uint16_t;
  using Sum = float;
#ifdef __CUDA_ARCH__
  __device__ float widen(Stored bits) const { return __half2float(__ushort_as_half(bits)); }
  __device__ Stored narrow(float sum) const { return __half_as_ushort(__float2half_rn(sum)); }
#else
  static constexpr SmallFloat<uint16_t> kFormat{10, 15, 0x8000, 0x7bff, 0x7e00, true};
  float widen(Stored bits) const { return kFormat.widen(bits); }
  Stored narrow(float sum) const { return kFormat.narrow(sum); }
#endif
};

struct BFloat16 {
  using Stored = uint16_t;
  using Sum = float;
  JAX_TILES_HOST_DEVICE float widen(Stored bits) const {
    return bit_cast<float>(uint32_t{bits} << 16);
  }
  JAX_TILES_HOST_DEVICE Stored narrow(float sum) const {
#ifdef __CUDA_ARCH__
    return __bfloat16_as_ushort(__float2bfloat16_rn(sum));
#else
    const auto bits = bit_cast<uint32_t>(sum);
    return sum != sum ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
  }
};

// Adding it changes nothing, not even the sign of a zero.
template <class Sum>
JAX_TILES_HOST_DEVICE Sum neutral_sum() {
  return static_cast<Sum>(-Sum{0});
}

template <class Format>
JAX_TILES_HOST_DEVICE typename Format::Sum load_widened(Format format, Source source,
                                                        int64_t offset) {
  return format.widen(*reinterpret_cast<const typename Format::Stored*>(source.data + offset));
}

// A dtype, as far as adding goes. A complex number is two real ones.
struct Number {
  enum Kind { kNone, kInteger, kFloat, kBFloat } kind;
  int bytes;
  SmallFloat<uint8_t> float8;

  int sum_bytes() const { return kind == kInteger ? bytes : max_of(bytes, 4); }
};

// Calls `f` with the format of `number`.
template <class F>
void with_format(const Number& number, F f) {
  const bool integer = number.kind == Number::kInteger;
  switch (number.bytes) {
    case 1:
      return integer ? f(Native<uint8_t>{}) : f(number.float8);
    case 2:
      if (integer) return f(Native<uint16_t>{});
      return number.kind == Number::kBFloat ? f(BFloat16{}) : f(Float16{});
    case 4:
      return integer ? f(Native<uint32_t>{}) : f(Native<float>{});
    default:
      return integer ? f(Native<uint64_t>{}) : f(Native<double>{});
  }
}

}  // namespace jax_tiles
