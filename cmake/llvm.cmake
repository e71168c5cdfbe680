# Defines spotweld_llvm: LLVM's C API and code generators, linked statically.
#
# It asks llvm-config, because LLVM's CMake package demands libraries that we never link.

set(SPOTWELD_LLVM_MINIMUM 19)
set(candidates)
foreach(version RANGE ${SPOTWELD_LLVM_MINIMUM} 30)
  list(APPEND candidates llvm-config-${version})
endforeach()
find_program(LLVM_CONFIG NAMES ${candidates} llvm-config)

function(ask_llvm_config variable)
  execute_process(COMMAND ${LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(answer NATIVE_COMMAND "${answer}")
  set(${variable} ${answer} PARENT_SCOPE)
endfunction()

set(llvm_version 0)
if(LLVM_CONFIG)
  ask_llvm_config(llvm_version --version)
endif()
if(llvm_version VERSION_LESS SPOTWELD_LLVM_MINIMUM)
  unset(LLVM_CONFIG CACHE)
  message(FATAL_ERROR
    "Spotweld needs LLVM ${SPOTWELD_LLVM_MINIMUM} or later with its static libraries "
    "(Debian and Ubuntu: llvm-19-dev). Install it, or set LLVM_CONFIG to its llvm-config. "
    "For CUDA alone, set SPOTWELD_CPU=OFF.")
endif()

ask_llvm_config(llvm_include --includedir)
add_library(spotweld_llvm INTERFACE)
target_include_directories(spotweld_llvm SYSTEM INTERFACE ${llvm_include})
if(SPOTWELD_LLVM_HEADERS_ONLY)
  return()
endif()

# Objects are built for those of these that this LLVM has, whatever the host.
ask_llvm_config(llvm_targets --targets-built)
list(FILTER llvm_targets INCLUDE REGEX "^(X86|AArch64)$")
list(TRANSFORM llvm_targets PREPEND SPOTWELD_LLVM_ OUTPUT_VARIABLE llvm_target_macros)
list(TRANSFORM llvm_targets TOLOWER)
ask_llvm_config(llvm_libraries --link-static --libfiles orcjit native irreader linker ${llvm_targets})
find_package(ZLIB REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)

target_link_libraries(spotweld_llvm INTERFACE
  ${llvm_libraries} ZLIB::ZLIB ${ZSTD_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
