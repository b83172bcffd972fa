#include "channel.h"

namespace etconform {

void Channel::read_raw(void* data, size_t size) {
  if (size != 0 && std::fread(data, 1, size, in_) != size) throw Hangup{};
}

void Channel::write_raw(const void* data, size_t size) {
  if (size != 0 && std::fwrite(data, 1, size, out_) != size) throw Hangup{};
}

void Channel::flush() {
  if (std::fflush(out_) != 0) throw Hangup{};
}

void Channel::write_bytes(const void* data, size_t size) {
  write<uint64_t>(size);
  write_raw(data, size);
}

std::vector<Value> Channel::read_values() {
  std::vector<Value> values(read<uint32_t>());
  for (auto& value : values) {
    value.kind = read<ValueKind>();
    value.dtype = read<executorch::aten::ScalarType>();
    value.sizes = read_array<int32_t>();
    value.dim_order = read_bytes();
    value.data = read_bytes();
  }
  return values;
}

void Channel::write_values(const std::vector<Value>& values) {
  write<uint32_t>(values.size());
  for (const auto& value : values) {
    write(value.kind);
    write(value.dtype);
    write_bytes(value.sizes.data(), value.sizes.size() * sizeof(int32_t));
    write_bytes(value.dim_order.data(), value.dim_order.size());
    write_bytes(value.data.data(), value.data.size());
  }
}

}  // namespace etconform
