// One custom call's operands, results and attributes. Whatever is amiss throws invalid_argument.
//
// The attribute `operands` names the operands in order, so that optional ones can be left out.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "geometry/batch.h"
#include "jax_tiles/run.cuh"
#include "xla/ffi/api/ffi.h"

namespace jax_tiles {

namespace ffi = xla::ffi;

// F8E5M3FNU, which is newer than the oldest supported headers.
inline constexpr auto kFloat8E5M3 = static_cast<ffi::DataType>(37);

inline void require(bool condition, const char* rule) {
  if (!condition) throw std::invalid_argument(rule);
}

struct Buffer {
  std::byte* data;
  ffi::DataType dtype;
  std::span<const int64_t> batch, shape;

  int64_t element_bytes() const;
  int64_t bytes() const;
  Source source() const { return {data, bytes()}; }
  int32_t* words() const;
};

int64_t product(std::span<const int64_t> sizes);
bool same(std::span<const int64_t> a, std::span<const int64_t> b);
bool same_shape(const Buffer& a, const Buffer& b);

// `source` may be absent.
Batch make_batch(const Buffer& result, const Buffer& indices, const std::optional<Buffer>& source);

class Call {
 public:
  Call(ffi::RemainingArgs operands, ffi::RemainingRets results, ffi::Dictionary attributes);

  std::optional<Buffer> optional(std::string_view name) const;
  Buffer operand(std::string_view name) const;
  Buffer result(size_t index) const;
  // A result without batch axes that only the handler uses, if the call has one.
  std::span<std::byte> scratch(size_t index) const;

  template <class T>
  T attribute(std::string_view name) const {
    const auto value = attributes_.get<T>(name);
    if (!value.has_value()) {
      throw std::invalid_argument("the attribute " + std::string(name) +
                                  " is missing or has the wrong type");
    }
    return *value;
  }

  std::span<const int64_t> sizes(std::string_view name) const;
  // The position of a string attribute's value among `choices`.
  int choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  Fill fill(const Buffer& data) const;

 private:
  Buffer split(ffi::AnyBuffer buffer) const;

  ffi::RemainingArgs operands_;
  ffi::RemainingRets results_;
  ffi::Dictionary attributes_;
  std::string_view names_;
  size_t batch_rank_;
};

}  // namespace jax_tiles
