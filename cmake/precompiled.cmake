# Precompiled headers for builds with tests, and for wheels: reading the standard library takes a
# quarter of the build otherwise. Other builds have none, so they find a missing include.

set(common_headers
  <algorithm> <array> <atomic> <cmath> <functional> <map> <memory> <mutex> <numeric> <optional>
  <set> <span> <string> <unordered_map> <variant> <vector> <fmt/core.h>)

get_directory_property(libraries DIRECTORY src BUILDSYSTEM_TARGETS)
list(FILTER libraries INCLUDE REGEX "^spotweld_")
list(REMOVE_ITEM libraries spotweld_support)
if(TARGET spotweld_library)
  list(APPEND libraries spotweld_library)
endif()
target_precompile_headers(spotweld_support PRIVATE ${common_headers})
foreach(library IN LISTS libraries)
  target_precompile_headers(${library} REUSE_FROM spotweld_support)
endforeach()

if(SPOTWELD_TESTS)
  target_precompile_headers(spotweld_tests PRIVATE
    ${common_headers} <random> <thread> <gmock/gmock.h>)
endif()
if(SPOTWELD_PYTHON)
  target_precompile_headers(_core PRIVATE <nanobind/nanobind.h> ${common_headers})
endif()
