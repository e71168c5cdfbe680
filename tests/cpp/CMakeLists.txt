find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/runtime/plan_test.cpp$")
if(WIN32)
  # These run machine code, or need POSIX.
  list(FILTER sources EXCLUDE REGEX "/cpp/cpu/|/(math|service)_test|/other_machines")
endif()
if(NOT TARGET spotweld_emulator)
  foreach(source IN LISTS sources)
    file(STRINGS ${source} needs_emulator REGEX "^#include \"emulator/|^ .*EMULATOR_LIBRARY")
    if(needs_emulator)
      list(REMOVE_ITEM sources ${source})
    endif()
  endforeach()
endif()
add_executable(spotweld_tests ${sources})
target_include_directories(spotweld_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(spotweld_tests PRIVATE spotweld spotweld_frontend GTest::gmock GTest::gtest_main)
target_link_libraries(spotweld_tests PRIVATE $<TARGET_NAME_IF_EXISTS:spotweld_emulator>)
target_link_libraries(spotweld_tests PRIVATE spotweld_llvm)
# Only to check our own declarations against.
find_path(CUDA_HEADERS nvrtc.h PATHS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_HEADERS)
  set_source_files_properties(cuda/compiler_test.cpp PROPERTIES INCLUDE_DIRECTORIES ${CUDA_HEADERS})
endif()
set_source_files_properties(ir/text_test.cpp PROPERTIES
  COMPILE_DEFINITIONS SPOTWELD_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
if(NOT MSVC)
  # Test bodies are large and run once.
  target_compile_options(spotweld_tests PRIVATE -O0)
endif()

# It links only if the runtime needs nothing of the compiler, since it takes every object file.
add_executable(spotweld_runtime_tests runtime/plan_test.cpp $<TARGET_OBJECTS:spotweld_runtime>)
target_link_libraries(spotweld_runtime_tests PRIVATE spotweld_platform GTest::gmock GTest::gtest_main)
if(NOT MSVC)
  target_compile_options(spotweld_runtime_tests PRIVATE -O0)
endif()
add_test(NAME runtime COMMAND spotweld_runtime_tests --gtest_brief=1)

# Two halves, so that they can run side by side.
foreach(shard 0 1)
  add_test(NAME core_${shard} COMMAND spotweld_tests --gtest_brief=1)
  set_tests_properties(core_${shard} PROPERTIES ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=${shard}")
endforeach()
