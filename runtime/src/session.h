// One loaded program.
#pragma once

#include <executorch/extension/data_loader/buffer_data_loader.h>
#include <executorch/runtime/executor/program.h>

#include <optional>
#include <stdexcept>
#include <string>

#include "value.h"

namespace etconform {

// The runtime would not load or run the program, or the inputs do not fit it.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The program may be sound, but it needs something that this build of the runner lacks.
struct Unequipped : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline constexpr int kExitUnequipped = 3;
inline constexpr char kOutOfMemory[] =
    "The runner ran out of memory. Free some, or use a device that has more";

class Session {
 public:
  explicit Session(Bytes program);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  // What the first method takes, without data. Dynamic sizes are at their upper bounds.
  std::vector<Value> input_signature() const;

  // Loads the first method afresh, so that no state passes from one run to the next.
  std::vector<Value> run(std::vector<Value> inputs) const;

 private:
  executorch::runtime::MethodMeta meta() const;
  // Throws Unequipped if that explains why the first method did not load.
  void require_linked(executorch::runtime::Error load_error) const;

  Bytes bytes_;
  executorch::extension::BufferDataLoader loader_;
  std::optional<executorch::runtime::Program> program_;
  std::string method_name_;
};

}  // namespace etconform
