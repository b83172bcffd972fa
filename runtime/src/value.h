// A method's input or output, with its own copy of the data.
#pragma once

#include <executorch/runtime/core/evalue.h>

#include <cstdint>
#include <vector>

namespace etconform {

using Bytes = std::vector<uint8_t>;

// XNNPACK's kernels may read a little past the end of a tensor.
inline constexpr size_t kOverreadBytes = 128;

// kOther is any value without a raw form, such as None or a string. As an input it stands for
// the value that the program was exported with.
enum class ValueKind : uint8_t { kOther = 0, kTensor = 1, kScalar = 2 };

struct Value {
  ValueKind kind = ValueKind::kOther;
  // For a scalar: Long, Double or Bool.
  executorch::aten::ScalarType dtype = executorch::aten::ScalarType::Byte;
  std::vector<int32_t> sizes;
  Bytes dim_order;
  // Raw memory, outermost dimension of dim_order first.
  Bytes data;

  size_t expected_bytes() const;
};

Value copy_value(const executorch::runtime::EValue& source);

}  // namespace etconform
