#include "linked.h"

#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/kernel/operator_registry.h>

#include <set>
#include <stdexcept>

namespace etconform {
namespace {

// Reads the names of a program's operators, for which the runtime has no call. Positions are
// offsets into the FlatBuffer, and 0 stands for an absent field. Throws std::out_of_range.
class OperatorReader {
 public:
  explicit OperatorReader(const Bytes& program) : program_(program) {}

  std::set<std::string> of_first_method() const {
    const size_t plan = element(field(follow(0), kExecutionPlans), 0);
    const size_t operators = field(plan, kOperators);
    std::set<std::string> names;
    for (size_t i = 0; i < length(operators); ++i) {
      const size_t entry = element(operators, i);
      const auto overload = text(field(entry, kOverload));
      names.insert(text(field(entry, kName)) + (overload.empty() ? "" : "." + overload));
    }
    return names;
  }

 private:
  // Field numbers in ExecuTorch's program.fbs, which only ever appends to its tables.
  static constexpr size_t kExecutionPlans = 1, kOperators = 6, kName = 0, kOverload = 1;

  uint32_t number(size_t at, size_t size = 4) const {
    uint32_t value = 0;
    while (size--) value = value << 8 | program_.at(at + size);
    return value;
  }
  size_t follow(size_t at) const { return at + number(at); }
  size_t length(size_t vector) const { return vector ? number(vector) : 0; }
  size_t element(size_t vector, size_t index) const { return follow(vector + 4 + 4 * index); }

  size_t field(size_t table, size_t index) const {
    const size_t vtable = table - static_cast<int32_t>(number(table)), slot = 4 + 2 * index;
    const size_t offset = slot < number(vtable, 2) ? number(vtable + slot, 2) : 0;
    return offset ? follow(table + offset) : 0;
  }

  std::string text(size_t at) const {
    std::string characters;
    for (size_t i = 0; i < length(at); ++i) characters += program_.at(at + 4 + i);
    return characters;
  }

  const Bytes& program_;
};

// Each kernel library has a namespace of its own, such as `aten` or `cortex_m`.
std::string library_of(const std::string& kernel) { return kernel.substr(0, kernel.find("::")); }

}  // namespace

std::vector<std::string> unlinked_parts(const Bytes& program,
                                        const executorch::runtime::MethodMeta& method) {
  std::set<std::string> kernels, libraries, operators, parts;
  for (const auto& kernel : executorch::runtime::get_registered_kernels()) {
    kernels.insert(kernel.name_);
    libraries.insert(library_of(kernel.name_));
  }
  try {
    operators = OperatorReader(program).of_first_method();
  } catch (const std::out_of_range&) {
    return {};
  }
  for (const auto& name : operators) {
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
