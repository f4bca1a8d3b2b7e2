cmake_minimum_required(VERSION 3.10)
project(kiln VERSION 0.1.0 LANGUAGES C)

option(KILN_BUILDER "Build libkiln-build and the command line, which need the importers' libraries" ON)
option(KILN_TESTS "Build the tests" OFF)
option(KILN_FUZZ "Build the tests' fuzz targets for libFuzzer, which needs clang" OFF)
option(KILN_WERROR "Treat warnings as errors" OFF)
set(KILN_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

include(cmake/Settings.cmake)

# Code with no state of its own. Each library links a hidden copy, so that only kiln_* is exported.
kiln_sources(core_sources src/base src/graph src/lower src/backends/reference src/preprocess src/plan)
list(REMOVE_ITEM core_sources ${PROJECT_SOURCE_DIR}/src/base/exports.c)
kiln_objects(kiln_core ${core_sources})

# Each folder below adds to these.
set(runtime_objects $<TARGET_OBJECTS:kiln_runtime>)
set(runtime_libraries m ${CMAKE_DL_LIBS} Threads::Threads)

kiln_sources(runtime_sources src/engine)
kiln_objects(kiln_runtime src/base/exports.c ${runtime_sources})
include(src/backends/cpu/Backend.cmake)
include(src/backends/cuda/Backend.cmake)
kiln_library(kiln $<TARGET_OBJECTS:kiln_core> ${runtime_objects})
target_link_libraries(kiln PRIVATE ${runtime_libraries})
include(tests/cpu/Sweep.cmake)
include(tests/endurance/Endurance.cmake)

if(KILN_BUILDER)
  include(cmake/Dependencies.cmake)
  kiln_sources(builder_sources src/formats src/ops src/passes src/import src/export src/builder)
  list(FILTER builder_sources EXCLUDE REGEX /src/formats/hdf5_helper/)  # a program of its own
  kiln_objects(kiln_builder ${builder_sources})
  target_include_directories(kiln_builder SYSTEM PRIVATE ${builder_includes})
  kiln_library(kiln-build $<TARGET_OBJECTS:kiln_core> $<TARGET_OBJECTS:kiln_builder>)
  target_link_libraries(kiln-build PUBLIC kiln PRIVATE ${builder_libraries} ${runtime_libraries})

  include(src/formats/hdf5_helper/Helper.cmake)
  include(cli/Cli.cmake)
  include(examples/Examples.cmake)
endif()

include(cmake/Install.cmake)

if(KILN_TESTS)
  enable_testing()
  include(tests/Tests.cmake)
endif()
