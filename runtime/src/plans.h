// What a program's execution plans say, beyond the runtime's MethodMeta.
#pragma once

#include <set>
#include <string>

#include "value.h"

namespace etconform {

// The kernels that `method` calls, as in `aten::add.out`. Throws std::out_of_range.
std::set<std::string> operators_of(const Bytes& program, const std::string& method);

// Whether the program was planned with `share_mutable_buffers`. Throws std::out_of_range.
//
// No field says so, but that option leaves its mark: there are several methods, each has a second
// arena of the same size and no third, and that arena holds state.
bool shares_state(const Bytes& program);

}  // namespace etconform
