#include "plans.h"

#include <map>

#include "flatbuffer.h"

namespace etconform {
namespace {

// Field numbers in ExecuTorch's program.fbs, which only ever appends to its tables.
constexpr size_t kPlans = 1;
constexpr size_t kName = 0, kValues = 2, kInputs = 3, kChains = 5, kOperators = 6, kArenaSizes = 8;
constexpr size_t kOverload = 1, kInstructions = 2, kArguments = 1, kAllocation = 6;
constexpr size_t kMemoryId = 0, kOffsetLow = 1, kOffsetHigh = 2;
// A union takes two fields: which member it holds, then the member.
constexpr size_t kMemberType = 0, kMember = 1;
constexpr uint64_t kTensorValue = 5, kKernelCall = 1, kDelegateCall = 2;
constexpr uint64_t kStateArena = 2;

// Whether the method finds a tensor in the second arena that neither it nor its caller put there.
bool reads_state(const FlatTable& plan) {
  // Views of a tensor are values of their own, so tensors are told apart by their offsets.
  std::map<int32_t, uint64_t> offsets;
  const auto values = plan.tables(kValues);
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i].number(kMemberType, 1) != kTensorValue) continue;
    const auto place = values[i].table(kMember).table(kAllocation);
    if (place.number(kMemoryId) == kStateArena) {
      offsets[i] = place.number(kOffsetHigh) << 32 | place.number(kOffsetLow);
    }
  }
  std::set<uint64_t> written;
  const auto write = [&](int32_t value) {
    if (offsets.count(value)) written.insert(offsets[value]);
  };
  const auto is_unwritten = [&](int32_t value) {
    return offsets.count(value) && !written.count(offsets[value]);
  };
  for (int32_t input : plan.numbers<int32_t>(kInputs)) write(input);
  for (const auto& chain : plan.tables(kChains)) {
    for (const auto& instruction : chain.tables(kInstructions)) {
      const auto type = instruction.number(kMemberType, 1);
      if (type != kKernelCall && type != kDelegateCall) continue;
      const auto arguments = instruction.table(kMember).numbers<int32_t>(kArguments);
      if (arguments.empty()) continue;
      // A call reads its first argument and writes its last. Those between may be either.
      if (arguments.size() > 1 && is_unwritten(arguments.front())) return true;
      write(arguments.back());
    }
  }
  for (const auto& entry : offsets) {
    if (is_unwritten(entry.first)) return true;
  }
  return false;
}

}  // namespace

std::set<std::string> operators_of(const Bytes& program, const std::string& method) {
  std::set<std::string> names;
  for (const auto& plan : FlatTable(program).tables(kPlans)) {
    if (plan.text(kName) != method) continue;
    for (const auto& entry : plan.tables(kOperators)) {
      const auto overload = entry.text(kOverload);
      names.insert(entry.text(kName) + (overload.empty() ? "" : "." + overload));
    }
  }
  return names;
}

bool shares_state(const Bytes& program) {
  std::vector<int64_t> state_sizes;
  bool has_state = false;
  for (const auto& plan : FlatTable(program).tables(kPlans)) {
    // The first entry stands for no arena. A method that returns a constant has no other.
    const auto sizes = plan.numbers<int64_t>(kArenaSizes);
    if (sizes.size() <= 1) continue;
    if (sizes.size() != kStateArena + 1) return false;
    state_sizes.push_back(sizes.back());
    if (state_sizes.back() != state_sizes.front()) return false;
    has_state = has_state || reads_state(plan);
  }
  return has_state && state_sizes.size() > 1;
}

}  // namespace etconform
