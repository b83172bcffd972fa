#include "value.h"

#include <executorch/runtime/core/exec_aten/util/scalar_type_util.h>

namespace etconform {
namespace {

using executorch::aten::ScalarType;

template <typename T>
Value scalar_value(ScalarType dtype, T number) {
  const auto* first = reinterpret_cast<const uint8_t*>(&number);
  return {ValueKind::kScalar, dtype, {}, {}, Bytes(first, first + sizeof number)};
}

}  // namespace

size_t Value::expected_bytes() const {
  size_t count = executorch::runtime::elementSize(dtype);
  for (int32_t size : sizes) count *= static_cast<size_t>(size);
  return count;
}

Value copy_value(const executorch::runtime::EValue& source) {
  if (source.isInt()) return scalar_value(ScalarType::Long, source.toInt());
  if (source.isDouble()) return scalar_value(ScalarType::Double, source.toDouble());
  if (source.isBool()) return scalar_value(ScalarType::Bool, source.toBool());
  if (!source.isTensor()) return {};

  const auto& tensor = source.toTensor();
  const auto* first = static_cast<const uint8_t*>(tensor.const_data_ptr());
  return {ValueKind::kTensor,
          tensor.scalar_type(),
          {tensor.sizes().begin(), tensor.sizes().end()},
          {tensor.dim_order().begin(), tensor.dim_order().end()},
          first == nullptr ? Bytes() : Bytes(first, first + tensor.nbytes())};
}

}  // namespace etconform
