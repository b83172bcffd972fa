#include "session.h"

#include <executorch/extension/memory_allocator/malloc_memory_allocator.h>
#include <executorch/runtime/executor/method.h>

#include <algorithm>

#include "inputs.h"
#include "linked.h"
#include "plans.h"
#include "portable.h"

namespace etconform {
namespace {

namespace rt = executorch::runtime;

// Memory starts as this, not as zeros, so that an output nobody wrote looks wrong.
constexpr uint8_t kUnwritten = 0x6B;

std::string joined(const std::vector<std::string>& words) {
  std::string text;
  for (const auto& word : words) text += (text.empty() ? "" : ", ") + word;
  return text;
}

size_t arena_size(const rt::MethodMeta& method, size_t arena) {
  return unwrap(method.memory_planned_buffer_size(arena), "Reading the memory plan");
}

// Remembers running out, which the runtime reports with the same status as a faulty memory plan.
struct Pool final : executorch::extension::MallocMemoryAllocator {
  void* allocate(size_t size, size_t alignment = kDefaultAlignment) override {
    void* memory = MallocMemoryAllocator::allocate(size, alignment);
    ran_out = ran_out || (memory == nullptr && size != 0);
    return memory;
  }
  bool ran_out = false;
};

}  // namespace

struct Session::LoadedMethod {
  explicit LoadedMethod(std::vector<Arena> spans)
      : arenas(std::move(spans)),
        planned({arenas.data(), arenas.size()}),
        memory(&lasting, &planned, &temporary) {}

  void require_memory() const {
    if (lasting.ran_out || temporary.ran_out) throw Unequipped(kOutOfMemory);
  }

  std::vector<Arena> arenas;
  rt::HierarchicalAllocator planned;
  Pool lasting, temporary;
  rt::MemoryManager memory;
  std::optional<rt::Method> method;
};

Session::Session(Bytes program, std::vector<DataFile> data)
    : bytes_(std::move(program)), loader_(bytes_.data(), bytes_.size()), data_(std::move(data)) {
  program_.emplace(
      unwrap(rt::Program::load(&loader_, rt::Program::Verification::InternalConsistency),
             "Loading the program"));
  for (size_t i = 0; i < program_->num_methods(); ++i) {
    method_names_.push_back(unwrap(program_->get_method_name(i), "Reading a method's name"));
  }
  if (method_names_.empty()) throw Refusal("The program has no method");
  try {
    shares_state_ = shares_state(bytes_);
  } catch (const std::out_of_range&) {
    throw Refusal("The program is damaged: its memory plan points outside the file");
  }
}

Session::~Session() = default;

rt::MethodMeta Session::meta(const std::string& method) const {
  auto name =
      std::find(method_names_.begin(), method_names_.end(), method.empty() ? "forward" : method);
  if (name == method_names_.end()) {
    if (!method.empty()) {
      throw Refusal("The program has no method '" + method + "'. It has " + joined(method_names_));
    }
    name = method_names_.begin();
  }
  return unwrap(program_->method_meta(name->c_str()), "Reading the method's metadata");
}

std::vector<Value> Session::input_signature(const std::string& method) const {
  return signature_of(meta(method));
}

Session::Arena Session::allocate(size_t size) {
  if (size > Bytes().max_size() - kOverreadBytes) throw Refusal("The memory plan is damaged");
  return {buffers_.emplace_back(size + kOverreadBytes, kUnwritten).data(), size};
}

void Session::restart() {
  methods_.clear();
  buffers_.clear();
}

// `arenas` are the shared ones. The method gets new memory for each that it needs beyond them.
void Session::load(const std::string& method, std::vector<Arena> arenas) {
  const auto info = meta(method);
  for (size_t i = arenas.size(); i < info.num_memory_planned_buffers(); ++i) {
    arenas.push_back(allocate(arena_size(info, i)));
  }
  auto loaded = std::make_unique<LoadedMethod>(std::move(arenas));
  data_.last_request.clear();
  const auto& kernels = preferred_kernels();
  auto result = program_->load_method(method.c_str(), &loaded->memory, nullptr, &data_, nullptr,
                                      {kernels.data(), kernels.size()});
  if (!result.ok()) {
    loaded->require_memory();
    explain(method, result.error());
  }
  loaded->method.emplace(unwrap(std::move(result), "Loading the method"));
  methods_[method] = std::move(loaded);
}

// Shares both arenas, each at the largest size that any method needs, as ExecuTorch's Module does.
// Loading a method writes its buffers' initial values, so all are loaded before the first call.
void Session::load_with_shared_arenas() {
  std::vector<size_t> sizes;
  for (const auto& name : method_names_) {
    const auto info = meta(name);
    sizes.resize(std::max(sizes.size(), info.num_memory_planned_buffers()));
    for (size_t i = 0; i < info.num_memory_planned_buffers(); ++i) {
      sizes[i] = std::max(sizes[i], arena_size(info, i));
    }
  }
  std::vector<Arena> arenas;
  for (size_t size : sizes) arenas.push_back(allocate(size));
  for (const auto& name : method_names_) load(name, arenas);
}

void Session::explain(const std::string& method, rt::Error load_error) const {
  const std::string key = data_.last_request, holder = data_.holder_of(key);
  const std::string remedy = ". Give the .ptd files that were exported with the program";
  const auto own_data = program_->get_named_data_map();
  if (!key.empty() && holder.empty() && !(own_data.ok() && (*own_data)->get_data(key).ok())) {
    throw Refusal("The program needs '" + key + "' from a data file, but " +
                  (data_.names().empty() ? "none was given" : "it is not in " + data_.names()) +
                  remedy);
  }
  if (!holder.empty() && load_error == rt::Error::InvalidExternalData) {
    throw Refusal("'" + key + "' in " + holder + " is not the tensor that the program needs" +
                  remedy);
  }
  if (load_error != rt::Error::OperatorMissing && load_error != rt::Error::NotFound) return;
  const auto parts = unlinked_parts(bytes_, meta(method));
  if (parts.empty()) return;
  throw Unequipped("etconform's runner was built without " + joined(parts) +
                   ", so the program was not run and may be sound. Use a device whose firmware "
                   "or runner is built with them, or lower the model without them");
}

std::vector<Value> Session::call(const std::string& name, std::vector<Value> inputs) {
  const auto info = meta(name);
  if (shares_state_ && methods_.empty()) load_with_shared_arenas();
  if (!methods_.count(info.name())) load(info.name(), {});
  auto& loaded = *methods_.at(info.name());
  auto& method = *loaded.method;

  const BoundInputs bound(method, std::move(inputs));
  for (size_t i = 0; i < info.num_outputs(); ++i) {
    const auto& output = method.get_output(i);
    if (!output.isTensor() || output.toTensor().const_data_ptr() != nullptr) continue;
    const auto tensor = unwrap(info.output_tensor_meta(i), "Reading an output's shape");
    if (tensor.is_memory_planned() || tensor.nbytes() == 0) continue;
    require(method.set_output_data_ptr(allocate(tensor.nbytes()).data(), tensor.nbytes(), i),
            "Placing output " + std::to_string(i));
  }

  const auto error = method.execute();
  if (error != rt::Error::Ok) loaded.require_memory();
  require(error, "Executing the method");

  std::vector<Value> outputs;
  for (size_t i = 0; i < method.outputs_size(); ++i) {
    outputs.push_back(copy_value(method.get_output(i)));
  }
  return outputs;
}

}  // namespace etconform
