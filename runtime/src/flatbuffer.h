// Reads the fields of a .pte or .ptd for which the runtime has no call.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "value.h"

namespace etconform {

// A table of a FlatBuffer, whose fields go by their numbers in the schema. An absent field reads as
// zero or empty. A read outside the file throws std::out_of_range.
class FlatTable {
 public:
  explicit FlatTable(const Bytes& file) : file_(&file), at_(follow(0)) {}

  explicit operator bool() const { return at_ != 0; }

  uint64_t number(size_t field, size_t size = 4) const {
    const size_t at = position(field);
    return at ? read(at, size) : 0;
  }
  FlatTable table(size_t field) const { return {file_, target(field)}; }

  std::vector<FlatTable> tables(size_t field) const {
    std::vector<FlatTable> items;
    const size_t at = target(field);
    for (size_t i = 0; i < length(at); ++i) items.push_back({file_, follow(at + 4 + 4 * i)});
    return items;
  }

  template <typename T>
  std::vector<T> numbers(size_t field) const {
    std::vector<T> items;
    const size_t at = target(field);
    for (size_t i = 0; i < length(at); ++i)
      items.push_back(read(at + 4 + sizeof(T) * i, sizeof(T)));
    return items;
  }

  std::string text(size_t field) const {
    const auto characters = numbers<char>(field);
    return {characters.begin(), characters.end()};
  }

 private:
  FlatTable(const Bytes* file, size_t at) : file_(file), at_(at) {}

  uint64_t read(size_t at, size_t size = 4) const {
    uint64_t value = 0;
    while (size--) value = value << 8 | file_->at(at + size);
    return value;
  }
  size_t follow(size_t at) const { return at + read(at); }
  size_t length(size_t vector) const { return vector ? read(vector) : 0; }

  size_t position(size_t field) const {
    if (!at_) return 0;
    const size_t vtable = at_ - static_cast<int32_t>(read(at_)), slot = 4 + 2 * field;
    const size_t offset = slot < read(vtable, 2) ? read(vtable + slot, 2) : 0;
    return offset ? at_ + offset : 0;
  }
  size_t target(size_t field) const {
    const size_t at = position(field);
    return at ? follow(at) : 0;
  }

  const Bytes* file_;
  size_t at_;
};

}  // namespace etconform
