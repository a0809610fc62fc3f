cmake_minimum_required(VERSION 3.26)
project(jax_tiles LANGUAGES CXX)

option(JAX_TILES_CUDA "Build the CUDA kernels" OFF)
option(JAX_TILES_WERROR "Treat warnings as errors" OFF)
option(JAX_TILES_SANITIZE "Build the host code with ASan and UBSan" OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

# Sets `variable` to the folders of a Python package, without importing it.
function(find_python_package variable name)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "from importlib.util import find_spec
spec = find_spec('${name}')
print(';'.join(spec.submodule_search_locations if spec else []), end='')"
    OUTPUT_VARIABLE folders COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} "${folders}" PARENT_SCOPE)
endfunction()

find_python_package(jaxlib_folders jaxlib)
find_path(XLA_INCLUDE_DIR xla/ffi/api/ffi.h HINTS ${jaxlib_folders} PATH_SUFFIXES include REQUIRED)

if(JAX_TILES_CUDA)
  # An isolated build has the compiler from NVIDIA's wheels. Any other uses the system's.
  find_python_package(nvidia_folders nvidia)
  find_program(wheel_nvcc nvcc PATHS ${nvidia_folders} PATH_SUFFIXES cu13/bin NO_DEFAULT_PATH)
  if(wheel_nvcc)
    set(CMAKE_CUDA_COMPILER "${wheel_nvcc}")
    cmake_path(GET wheel_nvcc PARENT_PATH wheel_bin)
    string(APPEND CMAKE_CUDA_FLAGS " -L\"${wheel_bin}/../lib\"")
  endif()
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90 CACHE STRING "The GPUs to compile for")
  enable_language(CUDA)
endif()

nanobind_add_module(
  _jax_tiles STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  module.cc
  cpu/box_bins.cc cpu/box_clip.cc cpu/box_margins.cc cpu/box_points.cc cpu/box_regions.cc
  cpu/box_walk.cc cpu/boxes.cc cpu/copies.cc cpu/nest.cc cpu/rows.cc cpu/sums.cc cpu/transposes.cc
  handlers/boxes.cc handlers/call.cc handlers/cpu.cc handlers/rows.cc
  paths/box_canvas.cc paths/box_cells.cc paths/box_copy.cc paths/box_crowding.cc
  paths/box_geometry.cc paths/box_panels.cc paths/box_traversal.cc paths/box_words.cc
  paths/boxes.cc paths/rows.cc paths/runs.cc)
target_include_directories(_jax_tiles PRIVATE . include)
target_include_directories(_jax_tiles SYSTEM PRIVATE "${XLA_INCLUDE_DIR}")
target_compile_options(_jax_tiles PRIVATE
                       "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-fno-strict-aliasing>")

if(JAX_TILES_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(_jax_tiles PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${sanitizers}>")
  target_link_options(_jax_tiles PRIVATE ${sanitizers})
endif()

if(JAX_TILES_CUDA)
  target_sources(
    _jax_tiles PRIVATE
    handlers/cuda.cc
    cuda/box_add.cu cuda/box_add_canvas.cu cuda/box_add_few.cu cuda/box_add_piles.cu
    cuda/box_add_words.cu cuda/box_copy.cu cuda/box_copy_flat.cu cuda/box_load_words.cu
    cuda/box_plan.cu cuda/box_plan_short.cu cuda/box_store_canvas.cu cuda/box_store_words.cu
    cuda/box_zero_uncovered.cu cuda/boxes.cu cuda/device.cu
    cuda/row_copy.cu cuda/row_plan.cu cuda/row_store_warp.cu cuda/row_transpose.cu)
  target_compile_definitions(_jax_tiles PRIVATE JAX_TILES_CUDA)
  # Without this, the largest file would hold up a build on many cores, once for each architecture.
  target_compile_options(_jax_tiles PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--threads=3>")
endif()

set_target_properties(
  _jax_tiles PROPERTIES
  CXX_STANDARD 20 CUDA_STANDARD 20 CXX_SCAN_FOR_MODULES OFF
  CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden
  COMPILE_WARNING_AS_ERROR ${JAX_TILES_WERROR})

# The module is outside the package, so that a checkout's own jax_tiles/ finds it too.
install(TARGETS _jax_tiles LIBRARY DESTINATION .)
install(DIRECTORY include DESTINATION jax_tiles)
