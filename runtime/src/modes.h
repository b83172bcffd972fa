// The two ways to use the runner. Each returns the exit status.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

namespace etconform {

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Answers requests on standard input until it closes.
int serve();

// Loads one program, makes its calls on input files, and writes output files.
int run_once(const std::vector<std::string>& arguments);

}  // namespace etconform
