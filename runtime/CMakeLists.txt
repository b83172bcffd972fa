# The runner: loads a .pte with the real ExecuTorch runtime and calls its methods.
# Point CMAKE_PREFIX_PATH at the `executorch` folder of a wheel, or at an install from source.
cmake_minimum_required(VERSION 3.28)
project(etconform_runner LANGUAGES CXX)

find_package(executorch CONFIG REQUIRED)

add_executable(
  etconform_runner
  src/channel.cpp
  src/data_files.cpp
  src/forwarding.cpp
  src/inputs.cpp
  src/linked.cpp
  src/main.cpp
  src/plans.cpp
  src/portable.cpp
  src/run_once.cpp
  src/serve.cpp
  src/session.cpp
  src/value.cpp)
target_compile_features(etconform_runner PRIVATE cxx_std_17)
target_compile_options(etconform_runner PRIVATE -Wall -Wextra)
# ExecuTorch's headers are most of the build time, so read them once.
set_target_properties(etconform_runner PROPERTIES UNITY_BUILD ON)

if(TARGET executorch::runtime)
  set(libraries executorch::runtime executorch::kernels_optimized executorch::kernels_quantized
                executorch::backend_xnnpack)
else()
  # An install from source has other names, and only the parts that it was configured with.
  set(libraries executorch extension_flat_tensor)
  if(TARGET optimized_native_cpu_ops_lib)
    list(APPEND libraries optimized_native_cpu_ops_lib)
  else()
    list(APPEND libraries portable_ops_lib)
  endif()
  foreach(part quantized_ops_lib xnnpack_backend enn_backend)
    if(TARGET ${part})
      list(APPEND libraries ${part})
    endif()
  endforeach()
  target_include_directories(etconform_runner SYSTEM PRIVATE ${EXECUTORCH_INCLUDE_DIRS})
  target_compile_definitions(etconform_runner PRIVATE C10_USING_CUSTOM_GENERATED_MACROS)
endif()
if(ANDROID)
  list(APPEND libraries android log)
endif()
target_link_libraries(etconform_runner PRIVATE ${libraries})
