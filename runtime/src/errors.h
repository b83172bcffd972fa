// The ways in which a run fails, by whose fault it is.
#pragma once

#include <executorch/runtime/core/result.h>

#include <cstdio>
#include <stdexcept>
#include <string>

namespace etconform {

// The runtime would not load or run the program, or the data files or inputs do not fit it.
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

// Throws unless `error` is Ok. `action` starts the message, as in "Loading the program".
inline void require(executorch::runtime::Error error, const std::string& action) {
  using executorch::runtime::Error;
  if (error == Error::Ok) return;
  char code[16];
  std::snprintf(code, sizeof code, "0x%02x", static_cast<unsigned>(error));
  throw Refusal(action + " failed with status " + code + " (" +
                executorch::runtime::to_string(error) + ")");
}

// Returns the value of `result`, or throws as `require` does.
template <typename T>
T unwrap(executorch::runtime::Result<T> result, const std::string& action) {
  require(result.error(), action);
  return std::move(result.get());
}

}  // namespace etconform
