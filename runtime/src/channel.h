// The pipe to the harness. docs/runner.md describes the messages; targets/runner/wire.py is the
// other end.
#pragma once

#include <cstdio>
#include <stdexcept>
#include <string>

#include "value.h"

namespace etconform {

enum class Message : uint8_t {
  kLoad = 'L',
  kRun = 'R',
  kValues = 'V',
  kDelegateCall = 'D',
  kRefused = 'E',
  kUnequipped = 'U',
};

// The harness closed the pipe.
struct Hangup {};

class Channel {
 public:
  Channel(std::FILE* in, std::FILE* out) : in_(in), out_(out) {}

  Message read_message() { return read<Message>(); }
  Bytes read_bytes() { return read_array<uint8_t>(); }
  std::string read_text() {
    const auto bytes = read_bytes();
    return {bytes.begin(), bytes.end()};
  }
  std::vector<Value> read_values();
  template <typename T>
  T read() {
    T number;
    read_raw(&number, sizeof number);
    return number;
  }

  template <typename T>
  void write(T number) {
    write_raw(&number, sizeof number);
  }
  void write_bytes(const void* data, size_t size);
  void write_text(const std::string& text) { write_bytes(text.data(), text.size()); }
  void write_values(const std::vector<Value>& values);
  void flush();

 private:
  template <typename T>
  std::vector<T> read_array() {
    std::vector<T> items(read<uint64_t>() / sizeof(T));
    read_raw(items.data(), items.size() * sizeof(T));
    return items;
  }
  void read_raw(void* data, size_t size);
  void write_raw(const void* data, size_t size);

  std::FILE* in_;
  std::FILE* out_;
};

}  // namespace etconform
