# A project of its own, for an installed Spotweld: see docs/cpp.md. Each example checks its results.
cmake_minimum_required(VERSION 3.22)
project(spotweld_examples LANGUAGES CXX)

find_package(spotweld 0.1 REQUIRED)
add_executable(layer_norm layer_norm.cpp)
target_link_libraries(layer_norm PRIVATE spotweld::spotweld)

enable_testing()
add_test(NAME layer_norm COMMAND layer_norm)
foreach(example train sparse_product custom_target)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE spotweld::spotweld)
  add_test(NAME ${example} COMMAND ${example})
endforeach()
