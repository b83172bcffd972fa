// The portable kernels that a wheel's library holds, but hides behind optimized ones.
#pragma once

#include <executorch/runtime/kernel/operator_registry.h>

#include <vector>

namespace etconform {

// Makes the methods that are loaded from now on use those kernels.
void prefer_portable_kernels();

// The kernels that take the place of registered ones. There are none until they are preferred.
const std::vector<executorch::runtime::Kernel>& preferred_kernels();

}  // namespace etconform
