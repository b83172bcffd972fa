#include "session.h"

#include <executorch/extension/memory_allocator/malloc_memory_allocator.h>
#include <executorch/runtime/core/exec_aten/util/dim_order_util.h>
#include <executorch/runtime/executor/method.h>

#include <cstdio>
#include <cstring>
#include <deque>

#include "linked.h"

namespace etconform {
namespace {

namespace rt = executorch::runtime;
using executorch::aten::ScalarType;

// Memory starts as this, not as zeros, so that an output nobody wrote looks wrong.
constexpr uint8_t kUnwritten = 0x6B;
// XNNPACK's kernels may read a little past the end of a tensor.
constexpr size_t kOverreadBytes = 128;

void require(rt::Error error, const std::string& action) {
  if (error == rt::Error::Ok) return;
  char code[16];
  std::snprintf(code, sizeof code, "0x%02x", static_cast<unsigned>(error));
  throw Refusal(action + " failed with status " + code + " (" + rt::to_string(error) + ")");
}

template <typename T>
T unwrap(rt::Result<T> result, const std::string& action) {
  require(result.error(), action);
  return std::move(result.get());
}

template <typename T>
rt::EValue scalar_from(const Bytes& data) {
  T number;
  std::memcpy(&number, data.data(), sizeof number);
  return rt::EValue(number);
}

// Lends Values to the runtime, and owns the bookkeeping that tensors point to.
class InputViews {
 public:
  rt::EValue view(Value& value, const std::string& name) {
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
    require(
        rt::dim_order_to_stride(value.sizes.data(), value.dim_order.data(), rank, strides.data()),
        "Reading the dim order of " + name);
    value.data.resize(value.data.size() + kOverreadBytes);
    auto& tensor = tensors_.emplace_back(value.dtype, rank, value.sizes.data(), value.data.data(),
                                         value.dim_order.data(), strides.data());
    return rt::EValue(executorch::aten::Tensor(&tensor));
  }

 private:
  std::deque<std::vector<int32_t>> strides_;
  std::deque<executorch::aten::TensorImpl> tensors_;
};

}  // namespace

Session::Session(Bytes program)
    : bytes_(std::move(program)), loader_(bytes_.data(), bytes_.size()) {
  program_.emplace(
      unwrap(rt::Program::load(&loader_, rt::Program::Verification::InternalConsistency),
             "Loading the program"));
  method_name_ = unwrap(program_->get_method_name(0), "Finding the first method");
}

rt::MethodMeta Session::meta() const {
  return unwrap(program_->method_meta(method_name_.c_str()), "Reading the method's metadata");
}

void Session::require_linked(rt::Error load_error) const {
  if (load_error != rt::Error::OperatorMissing && load_error != rt::Error::NotFound) return;
  std::string parts;
  for (const auto& part : unlinked_parts(bytes_, meta())) {
    parts += (parts.empty() ? "" : ", ") + part;
  }
  if (parts.empty()) return;
  throw Unequipped("etconform's runner was built without " + parts +
                   ", so the program was not run and may be sound. Use a device whose firmware "
                   "or runner is built with them, or lower the model without them");
}

std::vector<Value> Session::input_signature() const {
  const auto method = meta();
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

std::vector<Value> Session::run(std::vector<Value> inputs) const {
  const auto info = meta();
  if (inputs.size() != info.num_inputs()) {
    throw Refusal("The method takes " + std::to_string(info.num_inputs()) + " inputs, but got " +
                  std::to_string(inputs.size()));
  }

  std::deque<Bytes> buffers;
  const auto allocate = [&buffers](size_t size) {
    return rt::Span<uint8_t>(buffers.emplace_back(size + kOverreadBytes, kUnwritten).data(), size);
  };
  std::vector<rt::Span<uint8_t>> arenas;
  for (size_t i = 0; i < info.num_memory_planned_buffers(); ++i) {
    arenas.push_back(allocate(unwrap(info.memory_planned_buffer_size(i), "Reading the plan")));
  }
  rt::HierarchicalAllocator planned({arenas.data(), arenas.size()});
  executorch::extension::MallocMemoryAllocator lasting, temporary;
  rt::MemoryManager memory(&lasting, &planned, &temporary);
  InputViews views;
  auto loaded = program_->load_method(method_name_.c_str(), &memory);
  require_linked(loaded.error());
  auto method = unwrap(std::move(loaded), "Loading the method");

  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string name = "input " + std::to_string(i);
    const rt::EValue input =
        inputs[i].kind == ValueKind::kOther ? method.get_input(i) : views.view(inputs[i], name);
    require(method.set_input(input, i), "Setting " + name);
  }
  for (size_t i = 0; i < info.num_outputs(); ++i) {
    const auto& output = method.get_output(i);
    if (!output.isTensor() || output.toTensor().const_data_ptr() != nullptr) continue;
    const auto tensor = unwrap(info.output_tensor_meta(i), "Reading an output's shape");
    if (tensor.is_memory_planned() || tensor.nbytes() == 0) continue;
    require(method.set_output_data_ptr(allocate(tensor.nbytes()).data(), tensor.nbytes(), i),
            "Placing output " + std::to_string(i));
  }

  require(method.execute(), "Executing the method");

  std::vector<Value> outputs;
  for (size_t i = 0; i < method.outputs_size(); ++i) {
    outputs.push_back(copy_value(method.get_output(i)));
  }
  return outputs;
}

}  // namespace etconform
