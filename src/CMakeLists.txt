# One library for each folder. A folder may include only those that it links, so this is the map.

function(spotweld_folder name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS spotweld/${name}/*.cpp)
  add_library(spotweld_${name} STATIC ${sources})
  target_include_directories(spotweld_${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  list(TRANSFORM ARGN PREPEND spotweld_)
  target_link_libraries(spotweld_${name} PUBLIC fmt::fmt ${ARGN})
endfunction()

spotweld_folder(support)
spotweld_folder(platform support)
spotweld_folder(text support)
spotweld_folder(ir text)
spotweld_folder(interpreter ir)
spotweld_folder(ops ir)
spotweld_folder(autodiff ir)
spotweld_folder(kernel ir platform)
spotweld_folder(math kernel)
spotweld_folder(passes kernel)
spotweld_folder(runtime ops autodiff passes interpreter)
spotweld_folder(frontend ops)
spotweld_folder(script text)
spotweld_folder(executor script frontend runtime)
spotweld_folder(coo ops)
spotweld_folder(drawing runtime)

target_link_libraries(spotweld_platform PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" OR MINGW)
  # The disk cache tells builds apart by it.
  target_link_options(spotweld_platform INTERFACE LINKER:--build-id)
endif()

add_library(spotweld INTERFACE)
target_link_libraries(spotweld INTERFACE spotweld_executor spotweld_coo spotweld_drawing)

if(SPOTWELD_CPU)
  spotweld_folder(cpu math)
  spotweld_folder(sparse coo runtime cpu)
  target_link_libraries(spotweld INTERFACE spotweld_sparse spotweld_cpu)
  target_link_libraries(spotweld_cpu PRIVATE spotweld_llvm)

  find_package(hwy 1.0 CONFIG REQUIRED)
  target_link_libraries(spotweld_sparse PRIVATE hwy::hwy)
  # Only the baseline, AVX2 and AVX-512 are ever picked: see sparse/indices/dispatch.h.
  target_compile_definitions(spotweld_sparse PRIVATE
    "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL)")
  if(NOT MSVC)
    # Here the hot loops are not generated.
    target_compile_options(spotweld_sparse PRIVATE $<$<CONFIG:Release>:-O3>)
  endif()
endif()

if(SPOTWELD_CUDA)
  spotweld_folder(cuda math runtime)
  spotweld_folder(sparse_cuda coo cuda)
  target_link_libraries(spotweld INTERFACE spotweld_sparse_cuda spotweld_cuda)
endif()
