# Highway as headers alone. Without its library there is no choice of instruction set at run time.

find_path(HWY_HEADERS hwy/highway.h PATHS /usr/include REQUIRED)
file(COPY ${HWY_HEADERS}/hwy DESTINATION ${CMAKE_BINARY_DIR}/borrowed)
add_library(hwy::hwy INTERFACE IMPORTED)
target_include_directories(hwy::hwy SYSTEM INTERFACE ${CMAKE_BINARY_DIR}/borrowed)
target_compile_definitions(hwy::hwy INTERFACE HWY_COMPILE_ONLY_STATIC HWY_IS_DEBUG_BUILD=0)
add_library(hwy::hwy_contrib INTERFACE IMPORTED)
