#include "linked.h"

#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/kernel/operator_registry.h>

#include "plans.h"

namespace etconform {
namespace {

// Each kernel library has a namespace of its own, such as `aten` or `cortex_m`.
std::string library_of(const std::string& kernel) { return kernel.substr(0, kernel.find("::")); }

}  // namespace

std::set<std::string> linked_kernels() {
  std::set<std::string> names;
  for (const auto& kernel : executorch::runtime::get_registered_kernels()) {
    names.insert(kernel.name_);
  }
  return names;
}

std::vector<std::string> unlinked_parts(const Bytes& program,
                                        const executorch::runtime::MethodMeta& method) {
  const auto kernels = linked_kernels();
  std::set<std::string> libraries, parts;
  for (const auto& name : kernels) libraries.insert(library_of(name));
  for (const auto& name : operators_of(program, method.name())) {
    if (kernels.count(name)) continue;
    if (libraries.count(library_of(name))) return {};
    parts.insert("the kernel " + name);
  }
  for (size_t i = 0; i < method.num_backends(); ++i) {
    const auto name = method.get_backend_name(i);
    if (!name.ok()) return {};
    const auto* backend = executorch::runtime::get_backend_class(*name);
    if (!backend || !backend->is_available()) parts.insert(std::string("the back end ") + *name);
  }
  return {parts.begin(), parts.end()};
}

}  // namespace etconform
