// Checks a call's inputs against its method, and hands them to the runtime.
#pragma once

#include <executorch/runtime/executor/method.h>

#include <deque>

#include "value.h"

namespace etconform {

// What `method` takes, without data. Dynamic sizes are at their upper bounds.
std::vector<Value> signature_of(const executorch::runtime::MethodMeta& method);

// The inputs of one call. The method may point into them, so they must outlive its execution.
class BoundInputs {
 public:
  // Sets the inputs of `method`. Throws Refusal if they do not fit it.
  BoundInputs(executorch::runtime::Method& method, std::vector<Value> inputs);

 private:
  executorch::runtime::EValue view(Value& value, const std::string& name);

  std::vector<Value> inputs_;
  std::deque<std::vector<int32_t>> strides_;
  std::deque<executorch::aten::TensorImpl> tensors_;
};

}  // namespace etconform
