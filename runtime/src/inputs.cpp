#include "inputs.h"

#include <executorch/runtime/core/exec_aten/util/dim_order_util.h>

#include <cstring>

#include "errors.h"

namespace etconform {
namespace {

namespace rt = executorch::runtime;
using executorch::aten::ScalarType;

template <typename T>
rt::EValue scalar_from(const Bytes& data) {
  T number;
  std::memcpy(&number, data.data(), sizeof number);
  return rt::EValue(number);
}

std::string describe(const Value& value) {
  if (value.kind == ValueKind::kOther) return "a value without data";
  const std::string dtype = rt::toString(value.dtype);
  if (value.kind == ValueKind::kScalar) return "a " + dtype + " scalar";
  std::string sizes;
  for (int32_t size : value.sizes) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return dtype + "[" + sizes + "]";
}

}  // namespace

std::vector<Value> signature_of(const rt::MethodMeta& method) {
  std::vector<Value> inputs(method.num_inputs());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto tag = unwrap(method.input_tag(i), "Reading an input's type");
    if (tag == rt::Tag::Tensor) {
      const auto info = unwrap(method.input_tensor_meta(i), "Reading an input's shape");
      inputs[i] = {ValueKind::kTensor,
                   info.scalar_type(),
                   {info.sizes().begin(), info.sizes().end()},
                   {info.dim_order().begin(), info.dim_order().end()},
                   {}};
    } else if (tag == rt::Tag::Int || tag == rt::Tag::Double || tag == rt::Tag::Bool) {
      inputs[i].kind = ValueKind::kScalar;
      inputs[i].dtype = tag == rt::Tag::Int      ? ScalarType::Long
                        : tag == rt::Tag::Double ? ScalarType::Double
                                                 : ScalarType::Bool;
    }
  }
  return inputs;
}

BoundInputs::BoundInputs(rt::Method& method, std::vector<Value> inputs)
    : inputs_(std::move(inputs)) {
  const auto signature = signature_of(method.method_meta());
  const std::string takes = std::string("the method '") + method.method_meta().name() + "' takes ";
  if (inputs_.size() != signature.size()) {
    throw Refusal("The call has " + std::to_string(inputs_.size()) + " inputs, but " + takes +
                  std::to_string(signature.size()));
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    auto& given = inputs_[i];
    const auto& wanted = signature[i];
    const std::string name = "input " + std::to_string(i);
    if (given.kind == ValueKind::kOther && wanted.kind != ValueKind::kTensor) {
      const rt::EValue exported = method.get_input(i);
      require(method.set_input(exported, i), "Setting " + name);
      continue;
    }
    const Refusal misfit("Input " + std::to_string(i) + " is " + describe(given) + ", but " +
                         takes + describe(wanted));
    if (given.kind != wanted.kind || given.dtype != wanted.dtype ||
        given.sizes.size() != wanted.sizes.size()) {
      throw misfit;
    }
    // Only the runtime knows which sizes are dynamic.
    const auto error = method.set_input(view(given, name), i);
    if (error != rt::Error::Ok && given.sizes != wanted.sizes) throw misfit;
    require(error, "Setting " + name);
  }
}

rt::EValue BoundInputs::view(Value& value, const std::string& name) {
  if (value.data.size() != value.expected_bytes()) {
    throw Refusal(name + " has " + std::to_string(value.data.size()) + " bytes, but needs " +
                  std::to_string(value.expected_bytes()));
  }
  if (value.kind == ValueKind::kScalar) {
    if (value.dtype == ScalarType::Long) return scalar_from<int64_t>(value.data);
    if (value.dtype == ScalarType::Double) return scalar_from<double>(value.data);
    return rt::EValue(value.data.at(0) != 0);
  }
  const size_t rank = value.sizes.size();
  if (value.dim_order.size() != rank) throw Refusal(name + " has the wrong rank");
  auto& strides = strides_.emplace_back(rank);
  require(rt::dim_order_to_stride(value.sizes.data(), value.dim_order.data(), rank, strides.data()),
          "Reading the dim order of " + name);
  value.data.resize(value.data.size() + kOverreadBytes);
  auto& tensor = tensors_.emplace_back(value.dtype, rank, value.sizes.data(), value.data.data(),
                                       value.dim_order.data(), strides.data());
  return rt::EValue(executorch::aten::Tensor(&tensor));
}

}  // namespace etconform
