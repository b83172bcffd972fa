#include <executorch/runtime/core/exec_aten/util/scalar_type_util.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>

#include "modes.h"
#include "session.h"

namespace etconform {
namespace {

namespace fs = std::filesystem;

constexpr char kRecord[] = "outputs.json";
constexpr char kRecordStart[] = "{\"format\": 1, \"outputs\": [";

struct InputFile {
  fs::path path;
  std::optional<std::vector<int32_t>> sizes;
};

struct Call {
  std::string method;
  std::vector<InputFile> inputs;
  fs::path outputs;
};

struct Request {
  fs::path program;
  std::vector<fs::path> data;
  std::vector<Call> calls{1};
};

std::vector<int32_t> parse_shape(const std::string& text) {
  std::vector<int32_t> sizes;
  std::istringstream words(text);
  for (std::string word; std::getline(words, word, ',');) {
    if (word.empty() || word.size() > 9 || word.find_first_not_of("0123456789") != word.npos) {
      throw UsageError("--shape takes sizes such as 1,3,8,8, not '" + text + "'");
    }
    sizes.push_back(std::stoi(word));
  }
  return sizes;
}

Request parse_request(const std::vector<std::string>& arguments) {
  Request request;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto& option = arguments[i];
    if (option == "--then") {
      request.calls.emplace_back();
      continue;
    }
    if (++i == arguments.size()) throw UsageError(option + " needs a value");
    const auto& value = arguments[i];
    auto& call = request.calls.back();
    if (option == "--program") {
      request.program = value;
    } else if (option == "--data") {
      request.data.push_back(value);
    } else if (option == "--method") {
      call.method = value;
    } else if (option == "--outputs") {
      call.outputs = value;
    } else if (option == "--input") {
      call.inputs.push_back({value, {}});
    } else if (option == "--shape" && !call.inputs.empty()) {
      call.inputs.back().sizes = parse_shape(value);
    } else {
      throw UsageError("did not expect " + option);
    }
  }
  std::set<fs::path> folders;
  for (const auto& call : request.calls) {
    if (request.program.empty() || call.outputs.empty()) {
      throw UsageError("--program is needed, and so is --outputs for each call");
    }
    if (!folders.insert(fs::weakly_canonical(fs::absolute(call.outputs) / kRecord)).second) {
      throw UsageError("two calls have the outputs " + call.outputs.string());
    }
  }
  return request;
}

Bytes read_file(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || fs::is_directory(path)) throw UsageError("cannot read " + path.string());
  return Bytes(std::istreambuf_iterator<char>(file), {});
}

template <typename Container>
void write_file(const fs::path& path, const Container& content) {
  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(content.data()), content.size());
  file.close();
  if (!file) throw UsageError("cannot write " + path.string());
}

template <typename T>
std::string json_list(const std::vector<T>& numbers) {
  std::string text;
  for (T number : numbers) text += (text.empty() ? "" : ", ") + std::to_string(number);
  return "[" + text + "]";
}

std::string json_record(const std::vector<Value>& outputs) {
  std::string entries;
  for (const auto& output : outputs) {
    entries += entries.empty() ? "" : ", ";
    if (output.kind == ValueKind::kOther) {
      entries += "null";
      continue;
    }
    entries += std::string("{\"scalar\": ") +
               (output.kind == ValueKind::kScalar ? "true" : "false") + ", \"dtype\": \"" +
               executorch::runtime::toString(output.dtype) +
               "\", \"shape\": " + json_list(output.sizes) +
               ", \"dim_order\": " + json_list(output.dim_order) + "}";
  }
  return kRecordStart + entries + "]}\n";
}

// How many outputs an earlier run's record lists. Nothing if the file is no such record.
std::optional<size_t> recorded_outputs(const fs::path& record) {
  if (!fs::is_regular_file(fs::symlink_status(record))) return {};
  std::ifstream file(record);
  std::string start(sizeof kRecordStart - 1, '\0');
  file.read(start.data(), start.size());
  if (start != kRecordStart) return {};
  size_t count = 0;
  for (std::string word; file >> word;)
    count += word == "{\"scalar\":" || word.rfind("null", 0) == 0;
  return count;
}

// Removes an earlier run's outputs. Refuses a folder that has other files under their names.
void clear_outputs(const fs::path& folder) {
  fs::create_directories(folder);
  const auto count = recorded_outputs(folder / kRecord);
  std::vector<fs::path> earlier;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string stem = entry.path().stem();
    const bool is_output = entry.path().extension() == ".bin" && stem.size() <= 9 &&
                           stem.find_first_not_of("0123456789") == stem.npos;
    if (!is_output && entry.path().filename() != kRecord) continue;
    if (!count || !fs::is_regular_file(entry.symlink_status()) ||
        (is_output && std::stoul(stem) >= *count)) {
      throw UsageError(entry.path().string() + " is not from an earlier run. Name another folder");
    }
    earlier.push_back(entry.path());
  }
  for (const auto& path : earlier) fs::remove(path);
}

void make_call(Session& session, const Call& call) {
  auto inputs = session.input_signature(call.method);
  if (inputs.size() != call.inputs.size()) {
    throw UsageError("the method takes " + std::to_string(inputs.size()) + " inputs, but got " +
                     std::to_string(call.inputs.size()));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs[i].data = read_file(call.inputs[i].path);
    if (call.inputs[i].sizes) inputs[i].sizes = *call.inputs[i].sizes;
  }

  const auto outputs = session.call(call.method, std::move(inputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    write_file(call.outputs / (std::to_string(i) + ".bin"), outputs[i].data);
  }
  // The record is written last, so that its presence means this call finished.
  write_file(call.outputs / kRecord, json_record(outputs));
}

}  // namespace

int run_once(const std::vector<std::string>& arguments) {
  const auto request = parse_request(arguments);
  for (const auto& call : request.calls) clear_outputs(call.outputs);

  std::vector<DataFile> files;
  for (const auto& path : request.data) files.push_back({path.filename(), read_file(path)});
  Session session(read_file(request.program), std::move(files));
  for (const auto& call : request.calls) make_call(session, call);
  return 0;
}

}  // namespace etconform
