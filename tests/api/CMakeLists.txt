# These see only what a user sees: the public headers and the shared library.

find_package(GTest REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(spotweld_api_tests ${sources})
target_link_libraries(spotweld_api_tests PRIVATE spotweld::spotweld GTest::gmock GTest::gtest_main)
target_precompile_headers(spotweld_api_tests PRIVATE <cmath> <random> <thread> <gmock/gmock.h>)
if(NOT MSVC)
  target_compile_options(spotweld_api_tests PRIVATE -O0)
endif()
add_test(NAME api COMMAND spotweld_api_tests --gtest_brief=1)

# The examples are never built here. This gives them compile commands, for clang-tidy.
file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/*/*.cpp)
add_library(spotweld_examples OBJECT EXCLUDE_FROM_ALL ${examples})
target_link_libraries(spotweld_examples PRIVATE spotweld::spotweld)

if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT SPOTWELD_SANITIZER)
  add_test(NAME package WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMAND sh tests/api/package.sh ${PROJECT_BINARY_DIR})
endif()
