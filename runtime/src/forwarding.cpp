#include "forwarding.h"

#include <executorch/runtime/backend/interface.h>

#include <cstring>
#include <string_view>

namespace etconform {
namespace {

namespace rt = executorch::runtime;

// One delegate of a loaded method.
struct Delegate {
  rt::FreeableBuffer* blob;
  std::vector<rt::CompileSpec> compile_specs;
  // The entries of the program and its data files whose keys the blob mentions.
  std::vector<std::pair<std::string, rt::FreeableBuffer>> named_data;
};

class ForwardingBackend final : public rt::BackendInterface {
 public:
  ForwardingBackend(const char* name, Channel& channel) : name_(name), channel_(channel) {
    if (rt::get_backend_class(name) == nullptr) {
      ET_CHECK(rt::register_backend({name, this}) == rt::Error::Ok);
    }
  }

  bool is_available() const override { return true; }

  rt::Result<rt::DelegateHandle*> init(rt::BackendInitContext& context, rt::FreeableBuffer* blob,
                                       rt::ArrayRef<rt::CompileSpec> specs) const override {
    Delegate delegate{blob, {specs.begin(), specs.end()}, {}};
    const std::string_view content(static_cast<const char*>(blob->data()), blob->size());
    const auto* entries = context.get_named_data_map();
    for (uint32_t i = 0; entries && i < entries->get_num_keys().get(); ++i) {
      const auto key = entries->get_key(i);
      if (!key.ok()) return key.error();
      if (content.find(*key) == content.npos) continue;
      auto data = entries->get_data(*key);
      if (!data.ok()) return data.error();
      delegate.named_data.emplace_back(*key, std::move(*data));
    }
    return new Delegate(std::move(delegate));
  }

  void destroy(rt::DelegateHandle* handle) const override { delete static_cast<Delegate*>(handle); }

  // Only the blob knows where the inputs end, so every argument is sent. The answer holds the
  // bytes of the last few.
  rt::Error execute(rt::BackendExecutionContext&, rt::DelegateHandle* handle,
                    rt::Span<rt::EValue*> args) const override {
    const auto& [blob, compile_specs, named_data] = *static_cast<Delegate*>(handle);
    std::vector<Value> arguments;
    for (const auto* arg : args) arguments.push_back(copy_value(*arg));

    channel_.write(Message::kDelegateCall);
    channel_.write<uint64_t>(reinterpret_cast<uintptr_t>(handle));
    channel_.write_text(name_);
    channel_.write_bytes(blob->data(), blob->size());
    channel_.write_values(arguments);
    channel_.write<uint32_t>(named_data.size());
    for (const auto& [key, data] : named_data) {
      channel_.write_text(key);
      channel_.write_bytes(data.data(), data.size());
    }
    channel_.write<uint32_t>(compile_specs.size());
    for (const auto& spec : compile_specs) {
      channel_.write_text(spec.key);
      channel_.write_bytes(spec.value.buffer, spec.value.nbytes);
    }
    channel_.flush();

    if (channel_.read_message() != Message::kValues) throw Hangup{};
    const auto results = channel_.read_values();
    ET_CHECK_OR_RETURN_ERROR(results.size() <= args.size(), InvalidProgram,
                             "%s returned %zu outputs for %zu arguments", name_, results.size(),
                             args.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const auto& output = *args[args.size() - results.size() + i];
      const auto& data = results[i].data;
      ET_CHECK_OR_RETURN_ERROR(output.isTensor() && output.toTensor().nbytes() == data.size(),
                               InvalidProgram, "%s output %zu has %zu bytes, unlike its tensor",
                               name_, i, data.size());
      if (!data.empty())
        std::memcpy(output.toTensor().mutable_data_ptr(), data.data(), data.size());
    }
    return rt::Error::Ok;
  }

 private:
  const char* name_;
  Channel& channel_;
};

}  // namespace

void forward_delegates(Channel& channel) {
  static ForwardingBackend tosa("TOSABackend", channel);
  static ForwardingBackend ethos_u("EthosUBackend", channel);
}

}  // namespace etconform
