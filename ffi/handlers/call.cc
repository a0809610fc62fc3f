#include "handlers/call.h"

#include <algorithm>

namespace jax_tiles {

int64_t Buffer::element_bytes() const {
  using enum ffi::DataType;
  if (dtype == kFloat8E5M3) return 1;
  for (const auto whole :
       {F32,    BF16,     F16,           S32,        U32,        S8,     U8,       PRED,
        S16,    U16,      S64,           U64,        F64,        C64,    C128,     F8E5M2,
        F8E4M3, F8E4M3FN, F8E4M3B11FNUZ, F8E5M2FNUZ, F8E4M3FNUZ, F8E3M4, F8E8M0FNU}) {
    if (dtype == whole) return ffi::ByteWidth(dtype);
  }
  throw std::invalid_argument("the kernels do not know this dtype; use implementation=\"xla\"");
}

int64_t Buffer::bytes() const { return product(batch) * product(shape) * element_bytes(); }

int32_t* Buffer::words() const {
  require(dtype == ffi::DataType::S32, "indices and plans must be int32");
  return reinterpret_cast<int32_t*>(data);
}

int64_t product(std::span<const int64_t> sizes) {
  int64_t product = 1;
  for (const int64_t size : sizes) {
    require(!__builtin_mul_overflow(product, size, &product), "a size overflows 64 bits");
  }
  return product;
}

bool same(std::span<const int64_t> a, std::span<const int64_t> b) {
  return std::ranges::equal(a, b);
}

bool same_shape(const Buffer& a, const Buffer& b) {
  return same(a.batch, b.batch) && same(a.shape, b.shape);
}

Batch make_batch(const Buffer& result, const Buffer& indices, const std::optional<Buffer>& source) {
  Batch batch;
  for (size_t axis = result.batch.size(); axis-- > 0;) {
    const int64_t size = result.batch[axis], index_size = indices.batch[axis];
    const int64_t source_size = source ? source->batch[axis] : 1;
    require((index_size == 1 || index_size == size) && (source_size == 1 || source_size == size),
            "each batch axis of an operand must have the result's size, or 1");
    batch.add_outer_axis(size, index_size, source_size);
  }
  return batch;
}

Call::Call(ffi::RemainingArgs operands, ffi::RemainingRets results, ffi::Dictionary attributes)
    : operands_(operands),
      results_(results),
      attributes_(attributes),
      names_(attribute<std::string_view>("operands")),
      batch_rank_(attribute<int64_t>("batch_rank")) {
  require(batch_rank_ <= kMaxBatchAxes, "batch_rank must be from 0 to 8");
  require(operands.size() == static_cast<size_t>(std::ranges::count(names_, ' ') + 1),
          "the attribute operands must name each operand");
}

Buffer Call::split(ffi::AnyBuffer buffer) const {
  const std::span<const int64_t> sizes(buffer.dimensions().begin(), buffer.dimensions().size());
  require(sizes.size() >= batch_rank_, "every operand and result must start with the batch axes");
  return {static_cast<std::byte*>(buffer.untyped_data()), buffer.element_type(),
          sizes.first(batch_rank_), sizes.subspan(batch_rank_)};
}

std::optional<Buffer> Call::optional(std::string_view name) const {
  for (size_t index = 0, begin = 0; index < operands_.size(); ++index) {
    const size_t end = names_.find(' ', begin);
    if (names_.substr(begin, end - begin) == name)
      return split(*operands_.get<ffi::AnyBuffer>(index));
    begin = end + 1;
  }
  return std::nullopt;
}

Buffer Call::operand(std::string_view name) const {
  const auto buffer = optional(name);
  if (!buffer) throw std::invalid_argument("the operand " + std::string(name) + " is missing");
  return *buffer;
}

Buffer Call::result(size_t index) const {
  require(index < results_.size(), "a result is missing");
  return split(**results_.get<ffi::AnyBuffer>(index));
}

std::span<std::byte> Call::scratch(size_t index) const {
  if (index >= results_.size()) return {};
  const ffi::AnyBuffer buffer = **results_.get<ffi::AnyBuffer>(index);
  require(buffer.element_type() == ffi::DataType::U8, "scratch memory must be uint8");
  return {static_cast<std::byte*>(buffer.untyped_data()), buffer.size_bytes()};
}

std::span<const int64_t> Call::sizes(std::string_view name) const {
  const auto sizes = attribute<ffi::Span<const int64_t>>(name);
  return {sizes.begin(), sizes.size()};
}

int Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const auto value = attribute<std::string_view>(name);
  const auto found = std::ranges::find(choices, value);
  if (found == choices.end()) {
    throw std::invalid_argument("the attribute " + std::string(name) + " cannot be " +
                                std::string(value));
  }
  return found - choices.begin();
}

Fill Call::fill(const Buffer& data) const {
  const auto element = attribute<ffi::Span<const uint8_t>>("fill");
  require(static_cast<int64_t>(element.size()) == data.element_bytes(),
          "the attribute fill must be the bytes of one element");
  Fill fill;
  auto* bytes = reinterpret_cast<uint8_t*>(&fill);
  for (int i = 0; i < kVectorBytes; ++i) bytes[i] = element[i % element.size()];
  return fill;
}

}  // namespace jax_tiles
