#include <executorch/runtime/platform/runtime.h>

#include <filesystem>
#include <iostream>

#include "linked.h"
#include "modes.h"
#include "portable.h"
#include "session.h"

namespace {

constexpr int kExitRefused = 1;
constexpr int kExitUsage = 2;
constexpr char kUsage[] =
    "usage: etconform_runner --program FILE.pte [--data FILE.ptd]... CALL [--then CALL]...\n"
    "       etconform_runner --serve [--portable]\n"
    "       etconform_runner --kernels [--portable]\n"
    "CALL:  [--method NAME] [--input FILE [--shape N,N,...]]... --outputs DIR\n";

int fail(const std::exception& error, int status) {
  std::cerr << "etconform_runner: " << error.what() << '\n' << (status == kExitUsage ? kUsage : "");
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const bool is_portable = arguments.size() == 2 && arguments[1] == "--portable";
  const std::string only = arguments.size() == 1 || is_portable ? arguments[0] : "";
  if (only == "--help") {
    std::cout << kUsage;
    return 0;
  }
  executorch::runtime::runtime_init();
  if (is_portable) etconform::prefer_portable_kernels();
  if (only == "--kernels" && is_portable) {
    for (const auto& kernel : etconform::preferred_kernels()) std::cout << kernel.name_ << '\n';
    return 0;
  }
  if (only == "--kernels") {
    for (const auto& name : etconform::linked_kernels()) std::cout << name << '\n';
    return 0;
  }
  try {
    return only == "--serve" ? etconform::serve() : etconform::run_once(arguments);
  } catch (const etconform::Refusal& refusal) {
    return fail(refusal, kExitRefused);
  } catch (const etconform::Unequipped& error) {
    return fail(error, etconform::kExitUnequipped);
  } catch (const std::bad_alloc&) {
    return fail(etconform::Unequipped(etconform::kOutOfMemory), etconform::kExitUnequipped);
  } catch (const etconform::UsageError& error) {
    return fail(error, kExitUsage);
  } catch (const std::filesystem::filesystem_error& error) {
    return fail(error, kExitUsage);
  }
}
