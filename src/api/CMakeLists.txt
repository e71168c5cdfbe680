# The C++ library: include/spotweld over the core, with LLVM inside, and its CMake package.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(spotweld_library SHARED ${sources})
add_library(spotweld::spotweld ALIAS spotweld_library)
set_target_properties(spotweld_library PROPERTIES
  OUTPUT_NAME spotweld EXPORT_NAME spotweld DEFINE_SYMBOL SPOTWELD_BUILDING_LIBRARY
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION}
  INSTALL_RPATH_USE_LINK_PATH ON)
target_compile_features(spotweld_library PUBLIC cxx_std_20)
target_include_directories(spotweld_library PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(spotweld_library PRIVATE spotweld_sparse_cpu spotweld_pt2)

# The host may have an LLVM of its own, so ours must not be visible.
if(APPLE)
  foreach(prefix N NK TIN TSN TVN)
    target_link_options(spotweld_library PRIVATE LINKER:-exported_symbol,__Z${prefix}8spotweld3cxx*)
  endforeach()
  target_link_options(spotweld_library PRIVATE LINKER:-exported_symbol,_spotweld_*)
elseif(UNIX)
  # The default pool's threads outlive a dlclose, so their code must too.
  target_link_options(spotweld_library PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,--gc-sections,-z,nodelete)
endif()

option(SPOTWELD_BUNDLE "Install copies of fmt and Highway beside the C++ library" ON)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/spotweld)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING AND SPOTWELD_BUNDLE)
  # Debian has no static fmt or Highway, so the installation takes copies of the shared ones.
  set_property(TARGET spotweld_library APPEND PROPERTY INSTALL_RPATH $ORIGIN/spotweld)
  set(bundle RUNTIME_DEPENDENCY_SET bundled)
  install(RUNTIME_DEPENDENCY_SET bundled PRE_INCLUDE_REGEXES "^lib(fmt|hwy)" PRE_EXCLUDE_REGEXES .
    LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/spotweld)
endif()
install(TARGETS spotweld_library EXPORT spotweld ${bundle})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/spotweld TYPE INCLUDE)
# It depends on no other package, so its targets are all that a configuration needs.
install(EXPORT spotweld NAMESPACE spotweld:: DESTINATION ${package_dir} FILE spotweld-targets.cmake)
file(CONFIGURE OUTPUT spotweld-config.cmake @ONLY
  CONTENT [[include("${CMAKE_CURRENT_LIST_DIR}/spotweld-targets.cmake")]])
write_basic_package_version_file(spotweld-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/spotweld-config.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/spotweld-config-version.cmake DESTINATION ${package_dir})
