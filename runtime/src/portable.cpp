#include "portable.h"

// No wheel has a header for its kernels. They are weak, since a build need not have them.
namespace torch::executor::native {

using executorch::aten::IntArrayRef;
using executorch::aten::MemoryFormat;
using executorch::aten::Scalar;
using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using Context = executorch::runtime::KernelRuntimeContext;

[[gnu::weak]] Tensor& div_out(Context&, const Tensor&, const Tensor&, Tensor&);
[[gnu::weak]] Tensor& div_scalar_out(Context&, const Tensor&, const Scalar&, Tensor&);
[[gnu::weak]] Tensor& grid_sampler_2d_out(Context&, const Tensor&, const Tensor&, int64_t, int64_t,
                                          bool, Tensor&);
[[gnu::weak]] Tensor& sum_dim_out(Context&, const Tensor&, std::optional<IntArrayRef>, bool,
                                  std::optional<ScalarType>, Tensor&);
[[gnu::weak]] Tensor& to_copy_out(Context&, const Tensor&, bool, std::optional<MemoryFormat>,
                                  Tensor&);

}  // namespace torch::executor::native

namespace etconform {
namespace {

std::vector<executorch::runtime::Kernel> preferred;

}  // namespace

void prefer_portable_kernels() {
  using namespace torch::executor::native;
  using Stack = executorch::runtime::Span<executorch::runtime::EValue*>;
  if (div_out) {
    preferred.emplace_back("aten::div.out", [](Context& context, Stack stack) {
      div_out(context, stack[0]->toTensor(), stack[1]->toTensor(), stack[2]->toTensor());
    });
  }
  if (div_scalar_out) {
    preferred.emplace_back("aten::div.Scalar_out", [](Context& context, Stack stack) {
      div_scalar_out(context, stack[0]->toTensor(), stack[1]->toScalar(), stack[2]->toTensor());
    });
  }
  if (grid_sampler_2d_out) {
    preferred.emplace_back("aten::grid_sampler_2d.out", [](Context& context, Stack stack) {
      grid_sampler_2d_out(context, stack[0]->toTensor(), stack[1]->toTensor(), stack[2]->toInt(),
                          stack[3]->toInt(), stack[4]->toBool(), stack[5]->toTensor());
    });
  }
  if (sum_dim_out) {
    preferred.emplace_back("aten::sum.IntList_out", [](Context& context, Stack stack) {
      sum_dim_out(context, stack[0]->toTensor(), stack[1]->toOptional<IntArrayRef>(),
                  stack[2]->toBool(), stack[3]->toOptional<ScalarType>(), stack[4]->toTensor());
    });
  }
  if (to_copy_out) {
    preferred.emplace_back("aten::_to_copy.out", [](Context& context, Stack stack) {
      to_copy_out(context, stack[0]->toTensor(), stack[1]->toBool(),
                  stack[2]->toOptional<MemoryFormat>(), stack[3]->toTensor());
    });
  }
}

const std::vector<executorch::runtime::Kernel>& preferred_kernels() { return preferred; }

}  // namespace etconform
