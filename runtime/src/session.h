// One program with its data files, and the state that its calls have left.
#pragma once

#include <executorch/extension/data_loader/buffer_data_loader.h>
#include <executorch/runtime/executor/program.h>

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "data_files.h"
#include "errors.h"
#include "value.h"

namespace etconform {

// Wherever a method is named, an empty name stands for `forward`, or else for the first method.
class Session {
 public:
  Session(Bytes program, std::vector<DataFile> data);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // What the method takes, without data. Dynamic sizes are at their upper bounds.
  std::vector<Value> input_signature(const std::string& method) const;

  // Executes the method, on the state that the calls since the last restart have left.
  std::vector<Value> call(const std::string& method, std::vector<Value> inputs);

  // Unloads every method, so that the next call finds new memory and new delegates.
  void restart();

 private:
  struct LoadedMethod;
  using Arena = executorch::runtime::Span<uint8_t>;

  executorch::runtime::MethodMeta meta(const std::string& method) const;
  Arena allocate(size_t size);
  void load(const std::string& method, std::vector<Arena> arenas);
  void load_with_shared_arenas();
  // Throws if the data files, or what this runner was built without, explain `load_error`.
  void explain(const std::string& method, executorch::runtime::Error load_error) const;

  Bytes bytes_;
  executorch::extension::BufferDataLoader loader_;
  DataFiles data_;
  std::optional<executorch::runtime::Program> program_;
  std::vector<std::string> method_names_;
  bool shares_state_ = false;
  std::deque<Bytes> buffers_;
  std::map<std::string, std::unique_ptr<LoadedMethod>> methods_;
};

}  // namespace etconform
