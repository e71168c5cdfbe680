# One library for each folder. A folder may include only those that it links, so this is the map.

function(spotweld_folder folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS spotweld/${folder}/*.cpp)
  string(REPLACE / _ name spotweld_${folder})
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  list(TRANSFORM ARGN REPLACE / _)
  list(TRANSFORM ARGN PREPEND spotweld_)
  target_link_libraries(${name} PUBLIC fmt::fmt ${ARGN})
endfunction()

spotweld_folder(support)
spotweld_folder(platform support)
spotweld_folder(runtime platform)
spotweld_folder(text support)
spotweld_folder(ir text)
spotweld_folder(interpreter ir)
spotweld_folder(autodiff ir)
spotweld_folder(ops autodiff)
spotweld_folder(kernel ir runtime)
spotweld_folder(math kernel)
spotweld_folder(passes kernel)
spotweld_folder(compiler ops passes interpreter)
spotweld_folder(frontend ops)
spotweld_folder(torchscript frontend compiler)
spotweld_folder(explain compiler)
spotweld_folder(model compiler)
spotweld_folder(sparse/coo ops)

target_link_libraries(spotweld_platform PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" OR MINGW)
  # The disk cache tells builds apart by it.
  target_link_options(spotweld_platform INTERFACE LINKER:--build-id)
endif()

add_library(spotweld INTERFACE)
target_link_libraries(spotweld INTERFACE spotweld_torchscript spotweld_sparse_coo spotweld_explain)

if(SPOTWELD_CPU)
  spotweld_folder(cpu math)
  spotweld_folder(sparse/cpu sparse/coo compiler cpu)
  target_link_libraries(spotweld INTERFACE spotweld_sparse_cpu spotweld_cpu)
  target_link_libraries(spotweld_cpu PRIVATE spotweld_llvm)

  find_package(hwy 1.0 CONFIG REQUIRED)
  target_link_libraries(spotweld_sparse_cpu PRIVATE hwy::hwy)
  target_link_libraries(spotweld_cpu PRIVATE hwy::hwy_contrib hwy::hwy)
  # Only the baseline, AVX2 and AVX-512 are ever picked: see sparse/cpu/indices/dispatch.h.
  target_compile_definitions(spotweld_sparse_cpu PRIVATE
    "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL)")
  if(NOT MSVC)
    # Here the hot loops are not generated.
    target_compile_options(spotweld_sparse_cpu PRIVATE $<$<CONFIG:Release>:-O3>)
    set_source_files_properties(spotweld/cpu/routines/scan.cpp spotweld/cpu/routines/sort.cpp
      PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
  endif()
endif()

if(SPOTWELD_CPU AND NOT SPOTWELD_LLVM_HEADERS_ONLY)
  spotweld_folder(pt2 model)
  spotweld_folder(export model cpu)
  target_link_libraries(spotweld INTERFACE spotweld_pt2 spotweld_export)

  # The CMake package of Debian's libzip demands programs that come in another package.
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(libzip REQUIRED IMPORTED_TARGET GLOBAL libzip)
  find_package(nlohmann_json 3.10 REQUIRED)
  target_link_libraries(spotweld_pt2 PRIVATE PkgConfig::libzip nlohmann_json::nlohmann_json)
  foreach(folder model pt2)
    # GCC 12 takes each copy of an empty operand for a read of uninitialised memory.
    target_compile_options(spotweld_${folder} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  endforeach()
  target_link_libraries(spotweld_export PRIVATE spotweld_llvm)
  set_source_files_properties(spotweld/export/object.cpp PROPERTIES
    COMPILE_DEFINITIONS "${llvm_target_macros}" SKIP_PRECOMPILE_HEADERS ON)
endif()

if(SPOTWELD_CUDA)
  spotweld_folder(cuda math compiler)
  spotweld_folder(sparse/cuda sparse/coo cuda)
  target_link_libraries(spotweld INTERFACE spotweld_sparse_cuda spotweld_cuda)
endif()
