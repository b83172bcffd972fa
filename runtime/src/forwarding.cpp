#include "forwarding.h"

#include <executorch/runtime/backend/interface.h>

#include <cstring>

namespace etconform {
namespace {

namespace rt = executorch::runtime;

class ForwardingBackend final : public rt::BackendInterface {
 public:
  ForwardingBackend(const char* name, Channel& channel) : name_(name), channel_(channel) {
    if (rt::get_backend_class(name) == nullptr) {
      ET_CHECK(rt::register_backend({name, this}) == rt::Error::Ok);
    }
  }

  bool is_available() const override { return true; }

  rt::Result<rt::DelegateHandle*> init(rt::BackendInitContext&, rt::FreeableBuffer* blob,
                                       rt::ArrayRef<rt::CompileSpec>) const override {
    return blob;
  }

  // Only the blob knows where the inputs end, so every argument is sent. The answer holds the
  // bytes of the last few.
  rt::Error execute(rt::BackendExecutionContext&, rt::DelegateHandle* handle,
                    rt::Span<rt::EValue*> args) const override {
    const auto* blob = static_cast<rt::FreeableBuffer*>(handle);
    std::vector<Value> arguments;
    for (const auto* arg : args) arguments.push_back(copy_value(*arg));

    channel_.write(Message::kDelegateCall);
    channel_.write<uint64_t>(reinterpret_cast<uintptr_t>(handle));
    channel_.write_text(name_);
    channel_.write_bytes(blob->data(), blob->size());
    channel_.write_values(arguments);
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
