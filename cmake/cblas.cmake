# Defines spotweld_cblas: a BLAS with the C interface, if there is one. BLA_VENDOR picks which.

include(CheckCSourceCompiles)

function(find_cblas)
  find_package(BLAS QUIET)
  find_path(CBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas)
  if(NOT BLAS_FOUND OR NOT CBLAS_INCLUDE_DIR)
    return()
  endif()
  # Some systems keep the C interface in a library of its own.
  find_library(CBLAS_LIBRARY cblas)
  foreach(extra IN ITEMS "" ${CBLAS_LIBRARY})
    set(CMAKE_REQUIRED_INCLUDES ${CBLAS_INCLUDE_DIR})
    set(CMAKE_REQUIRED_LIBRARIES ${extra} BLAS::BLAS)
    set(CMAKE_REQUIRED_QUIET ON)
    unset(CBLAS_LINKS CACHE)
    check_c_source_compiles(
      "#include <cblas.h>\nint main(void) { void* volatile f = cblas_dgemm; return !f; }" CBLAS_LINKS)
    if(CBLAS_LINKS)
      target_include_directories(spotweld_cblas SYSTEM INTERFACE ${CBLAS_INCLUDE_DIR})
      target_link_libraries(spotweld_cblas INTERFACE ${extra} BLAS::BLAS)
      target_compile_definitions(spotweld_cblas INTERFACE SPOTWELD_HAS_CBLAS)
      set(SPOTWELD_HAS_CBLAS ON PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

add_library(spotweld_cblas INTERFACE)
find_cblas()
if(NOT SPOTWELD_HAS_CBLAS)
  message(WARNING "Found no CBLAS (Debian and Ubuntu: libopenblas-dev). The C++ library will run "
                  "matrix products and convolutions as generated code, which is much slower.")
endif()
