# A project of its own, for an installed Spotweld: see docs/deployment.md.
cmake_minimum_required(VERSION 3.22)
project(spotweld_deployment LANGUAGES C CXX)

find_package(spotweld 0.1 REQUIRED)
add_executable(forces_cpp forces.cpp)
target_link_libraries(forces_cpp PRIVATE spotweld::spotweld)
add_executable(forces_c forces.c)
target_link_libraries(forces_c PRIVATE spotweld::spotweld)

include(CheckLanguage)
check_language(Fortran)
if(CMAKE_Fortran_COMPILER)
  enable_language(Fortran)
  add_executable(forces_fortran forces.f90)
  target_link_libraries(forces_fortran PRIVATE spotweld::spotweld)
endif()
