# spotweld-run, which uses only the library's public interface.

include(GNUInstallDirs)
find_package(CLI11 2 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(spotweld_run ${sources})
set_target_properties(spotweld_run PROPERTIES
  OUTPUT_NAME spotweld-run RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_include_directories(spotweld_run PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(spotweld_run PRIVATE
  spotweld::spotweld CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(spotweld_run PRIVATE SPOTWELD_VERSION="${PROJECT_VERSION}")
if(NOT MSVC)
  # It only parses and prints, and optimising the parsers would treble its build time.
  set_source_files_properties(command_line.cpp safetensors.cpp PROPERTIES COMPILE_OPTIONS -O0)
endif()

file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(TARGET spotweld_run PROPERTY
  INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/${to_library})
# Someone may have built only the library.
install(TARGETS spotweld_run OPTIONAL)
