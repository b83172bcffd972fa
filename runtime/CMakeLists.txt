# The runner: loads a .pte with the real ExecuTorch runtime and executes its first method.
# Point CMAKE_PREFIX_PATH at the `executorch` folder of an installed wheel.
cmake_minimum_required(VERSION 3.28)
project(etconform_runner LANGUAGES CXX)

find_package(executorch CONFIG REQUIRED)

add_executable(
  etconform_runner
  src/channel.cpp
  src/forwarding.cpp
  src/main.cpp
  src/run_once.cpp
  src/serve.cpp
  src/session.cpp
  src/value.cpp)
target_compile_features(etconform_runner PRIVATE cxx_std_17)
target_compile_options(etconform_runner PRIVATE -Wall -Wextra)
# ExecuTorch's headers are most of the build time, so read them once.
set_target_properties(etconform_runner PROPERTIES UNITY_BUILD ON)
target_link_libraries(
  etconform_runner
  PRIVATE executorch::runtime
          executorch::kernels_optimized
          executorch::kernels_quantized
          executorch::backend_xnnpack)
