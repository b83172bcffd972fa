// Compares what a program calls with what is linked into this runner.
#pragma once

#include <executorch/runtime/executor/method_meta.h>

#include <set>
#include <string>
#include <vector>

#include "value.h"

namespace etconform {

// The names of the registered kernels, such as `aten::add.out`.
std::set<std::string> linked_kernels();

// The back ends and kernels that `method` needs from libraries that this runner lacks.
//
// Empty if a kernel is missing from a library that it has: no build could run that program.
std::vector<std::string> unlinked_parts(const Bytes& program,
                                        const executorch::runtime::MethodMeta& method);

}  // namespace etconform
