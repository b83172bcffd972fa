// The .ptd files that hold a program's weights.
#pragma once

#include <executorch/extension/data_loader/buffer_data_loader.h>
#include <executorch/extension/flat_tensor/flat_tensor_data_map.h>

#include <deque>
#include <map>
#include <string>

#include "value.h"

namespace etconform {

struct DataFile {
  // How messages name it, such as `weights.ptd`.
  std::string name;
  Bytes content;
};

// Serves the entries of any number of files, each through ExecuTorch's own reader.
//
// It is passed to the runtime even when there are no files: XNNPACK crashes on a null map, and
// `last_request` tells which entry a method that did not load was looking for.
class DataFiles final : public executorch::runtime::NamedDataMap {
 public:
  template <typename T>
  using Result = executorch::runtime::Result<T>;

  // Throws Refusal if a file is no .ptd or is damaged, or if two files hold the same key.
  explicit DataFiles(std::vector<DataFile> files);

  Result<const executorch::runtime::TensorLayout> get_tensor_layout(
      std::string_view key) const override;
  Result<executorch::runtime::FreeableBuffer> get_data(std::string_view key) const override;
  executorch::runtime::Error load_data_into(std::string_view key, void* buffer,
                                            size_t size) const override;
  Result<uint32_t> get_num_keys() const override { return static_cast<uint32_t>(keys_.size()); }
  Result<const char*> get_key(uint32_t index) const override { return keys_.at(index).c_str(); }

  // The name of the file that holds `key`, or nothing.
  std::string holder_of(const std::string& key) const;
  // The names of all the files, with commas between.
  std::string names() const;

  mutable std::string last_request;

 private:
  struct Entry {
    size_t file;
    bool has_layout;
  };
  void index(size_t file);
  const Entry* find(std::string_view key) const;

  std::vector<DataFile> files_;
  std::deque<executorch::extension::BufferDataLoader> loaders_;
  std::deque<executorch::extension::FlatTensorDataMap> maps_;
  std::vector<std::string> keys_;
  std::map<std::string, Entry> entries_;
};

}  // namespace etconform
