#include "data_files.h"

#include <executorch/runtime/core/exec_aten/util/scalar_type_util.h>

#include <cstring>

#include "errors.h"
#include "flatbuffer.h"

namespace etconform {
namespace {

namespace rt = executorch::runtime;

// Field numbers in ExecuTorch's flat_tensor.fbs.
constexpr size_t kSegments = 1, kNamedData = 2;
constexpr size_t kKey = 0, kSegmentIndex = 1, kLayout = 2;
constexpr size_t kSegmentOffset = 0, kSegmentSize = 1;
constexpr size_t kLayoutType = 0, kLayoutSizes = 1, kLayoutOrder = 2;

// Whether the runtime, which trusts a file's tables, can follow this entry's.
bool is_sound(const FlatTable& entry, const std::vector<FlatTable>& segments, size_t file_size) {
  const auto& segment = segments.at(entry.number(kSegmentIndex));
  const auto stored = segment.number(kSegmentSize, 8);
  if (!entry.table(kKey) || stored > file_size || segment.number(kSegmentOffset, 8) > file_size) {
    return false;
  }
  const auto layout = entry.table(kLayout);
  if (!layout) return true;
  const auto dtype = static_cast<executorch::aten::ScalarType>(layout.number(kLayoutType, 1));
  const Value tensor{ValueKind::kTensor,
                     dtype,
                     layout.numbers<int32_t>(kLayoutSizes),
                     layout.numbers<uint8_t>(kLayoutOrder),
                     {}};
  return layout.table(kLayoutSizes) && layout.table(kLayoutOrder) && rt::isValid(dtype) &&
         tensor.sizes.size() == tensor.dim_order.size() && tensor.expected_bytes() <= stored;
}

}  // namespace

DataFiles::DataFiles(std::vector<DataFile> files) : files_(std::move(files)) {
  for (size_t i = 0; i < files_.size(); ++i) {
    const auto& [name, content] = files_[i];
    if (content.size() < 8 || std::memcmp(&content[4], "FT01", 4) != 0) {
      throw Refusal(name + " is no data file: it lacks the identifier FT01");
    }
    const std::string damaged = name + " is damaged or cut short. Export or copy it again";
    try {
      index(i);
    } catch (const std::out_of_range&) {
      throw Refusal(damaged);
    }
    auto& loader = loaders_.emplace_back(content.data(), content.size());
    auto map = executorch::extension::FlatTensorDataMap::load(&loader);
    if (!map.ok()) throw Refusal(damaged);
    maps_.push_back(std::move(*map));
  }
}

void DataFiles::index(size_t file) {
  const auto& [name, content] = files_[file];
  const FlatTable root(content);
  const auto segments = root.tables(kSegments);
  for (const auto& entry : root.tables(kNamedData)) {
    if (!is_sound(entry, segments, content.size())) throw std::out_of_range(name);
    const auto& key = keys_.emplace_back(entry.text(kKey));
    if (!entries_.insert({key, {file, bool(entry.table(kLayout))}}).second) {
      throw Refusal(holder_of(key) + " and " + name + " both hold '" + key +
                    "'. Give only the data files that were exported with the program");
    }
  }
}

const DataFiles::Entry* DataFiles::find(std::string_view key) const {
  last_request = key;
  const auto found = entries_.find(last_request);
  return found == entries_.end() ? nullptr : &found->second;
}

rt::Result<const rt::TensorLayout> DataFiles::get_tensor_layout(std::string_view key) const {
  const auto* entry = find(key);
  if (!entry) return rt::Error::NotFound;
  if (!entry->has_layout) return rt::Error::InvalidExternalData;
  return maps_[entry->file].get_tensor_layout(key);
}

rt::Result<rt::FreeableBuffer> DataFiles::get_data(std::string_view key) const {
  const auto* entry = find(key);
  if (!entry) return rt::Error::NotFound;
  return maps_[entry->file].get_data(key);
}

rt::Error DataFiles::load_data_into(std::string_view key, void* buffer, size_t size) const {
  const auto* entry = find(key);
  if (!entry) return rt::Error::NotFound;
  if (!entry->has_layout) return rt::Error::InvalidExternalData;
  return maps_[entry->file].load_data_into(key, buffer, size);
}

std::string DataFiles::holder_of(const std::string& key) const {
  const auto found = entries_.find(key);
  return found == entries_.end() ? "" : files_[found->second.file].name;
}

std::string DataFiles::names() const {
  std::string text;
  for (const auto& file : files_) text += (text.empty() ? "" : ", ") + file.name;
  return text;
}

}  // namespace etconform
